"""Remembers which nodes a renderer has already computed, so that it computes each only once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Set
from contextlib import contextmanager
from typing import Generic, TypeVar

from pipe.ir.node import Node, walk

Code = TypeVar("Code")


class Values(Generic[Code]):
    """Maps each node to the code that stands for its result, for as long as that result is valid."""

    def __init__(self, write: Callable[[Node, list[Code]], Code]) -> None:
        """`write` computes one node from the code for its operands, and returns the code for its result."""
        self._write = write
        self._known: dict[Node, Code] = {}
        self._blocks: list[list[Node]] = [[]]
        self._depended_on: set[Hashable] = set()

    def __call__(self, root: Node) -> Code:
        known = self._known
        for value in walk([root], lambda n: n not in known):
            if value not in known:  # `write` may have asked for it since the walk.
                known[value] = self._write(value, [known[arg] for arg in value.args])
                self._blocks[-1].append(value)
                self._depended_on |= value.free
        return known[root]

    def forget(self, changed: Set[Hashable]) -> None:
        """Forgets the results that depend on these vars and buffers."""
        if not self._depended_on.isdisjoint(changed):
            self._depended_on -= changed
            for value in [value for value in self._known if not changed.isdisjoint(value.free)]:
                del self._known[value]

    @contextmanager
    def block(self) -> Iterator[None]:
        """A scope, at whose end the results that were computed in it are forgotten."""
        self._blocks.append([])
        yield
        for value in self._blocks.pop():
            self._known.pop(value, None)
