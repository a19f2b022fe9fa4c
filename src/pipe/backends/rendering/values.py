"""Remembers which nodes an emitter has already written, so that each is computed once where it can be."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Set
from contextlib import contextmanager

from pipe.ir.node import Node, walk


class Values:
    """Maps nodes to the text that names them in the code, within nested blocks."""

    def __init__(self, write: Callable[[Node, list[str]], str]) -> None:
        """`write` emits one node, given the names of its operands, and gives its own."""
        self._write = write
        self._known: dict[Node, str] = {}
        self._blocks: list[list[Node]] = [[]]
        self._depended_on: set[Hashable] = set()

    def __call__(self, root: Node) -> str:
        known = self._known
        for value in walk([root], lambda n: n not in known):
            known[value] = self._write(value, [known[arg] for arg in value.args])
            self._blocks[-1].append(value)
            self._depended_on |= value.free
        return known[root]

    def forget(self, changed: Set[Hashable]) -> None:
        """Drops what depends on these vars and buffers."""
        if not self._depended_on.isdisjoint(changed):
            self._depended_on -= changed
            for value in [value for value in self._known if not changed.isdisjoint(value.free)]:
                del self._known[value]

    @contextmanager
    def block(self) -> Iterator[None]:
        self._blocks.append([])
        yield
        for value in self._blocks.pop():
            self._known.pop(value, None)
