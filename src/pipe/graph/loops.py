"""The loops that compute one definition."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from pipe.ir.node import Node

LoopKind = Literal["serial", "parallel", "vectorized", "unrolled", "gpu_block", "gpu_thread"]
CONCURRENT: tuple[LoopKind, ...] = ("parallel", "vectorized", "gpu_block", "gpu_thread")


@dataclass(frozen=True)
class Loop:
    name: str
    """The name that directives use. A split may reuse the name that it splits."""
    id: str
    """A name that is unique among all the loops that the definition ever had."""
    kind: LoopKind = "serial"
    reduces: bool = False
    """Whether it comes from an RVar."""
    ordered: bool = False
    """Whether its iterations may touch the same point, so that their order matters."""


@dataclass(frozen=True)
class Split:
    old: str
    outer: str
    inner: str
    factor: Node


@dataclass(frozen=True)
class Fuse:
    inner: str
    outer: str
    fused: str


@dataclass(frozen=True)
class LoopNest:
    loops: tuple[Loop, ...]
    """The loops, innermost first."""
    steps: tuple[Split | Fuse, ...] = ()
    """The splits and fuses that turned the definition's variables into these loops, which they name by id."""
    atomic: bool = False
    races: Literal["refused", "allowed", "avoided"] = "refused"
    """What comes of a directive that would make an ordered loop concurrent. To avoid, it is passed over."""
    single_thread: bool = False
    branches: tuple[tuple[Node, LoopNest], ...] = ()
    """From `specialize`: the loops to use instead, for the first of these conditions that a call meets."""

    def conditions(self) -> Iterator[Node]:
        """Yields the condition of each branch, and of the branches within those."""
        for condition, branch in self.branches:
            yield from (condition, *branch.conditions())

    def nodes(self) -> Iterator[Node]:
        yield from (step.factor for step in self.steps if isinstance(step, Split))
        for condition, branch in self.branches:
            yield from (condition, *branch.nodes())

    def find(self, name: str) -> Loop | None:
        return next((loop for loop in self.loops if loop.name == name), None)

    def has(self, *kinds: LoopKind) -> bool:
        return any(loop.kind in kinds for loop in self.loops)

    @property
    def on_gpu(self) -> bool:
        return self.single_thread or self.has("gpu_block", "gpu_thread")

    @property
    def needs_atomics(self) -> bool:
        return any(
            loop.ordered and loop.kind in ("parallel", "gpu_block", "gpu_thread") for loop in self.loops
        )

    def new_id(self, name: str) -> str:
        taken = {loop.id for loop in self.loops}
        for step in self.steps:
            taken |= {step.old} if isinstance(step, Split) else {step.inner, step.outer}
        while name in taken:
            name += "'"
        return name

    def map_nodes(self, change: Callable[[Node], Node]) -> LoopNest:
        steps = (
            replace(step, factor=change(step.factor)) if isinstance(step, Split) else step
            for step in self.steps
        )
        branches = ((change(condition), branch.map_nodes(change)) for condition, branch in self.branches)
        return replace(self, steps=tuple(steps), branches=tuple(branches))
