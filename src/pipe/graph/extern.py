"""Extern stages: those that a hand-written kernel computes.

The stage's definition is never evaluated. It is a Tuple of a zero of the result's type, two opposite corners
of the region that is read of each input, and the kernel's scalar arguments. So bounds inference, Params and
copying need no special case. The stage and its inputs are `packed`, and other stages read only a copy of its
first value.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipe.errors import InputError
from pipe.ir.node import Node

if TYPE_CHECKING:
    from pipe.graph.stage import Stage


@dataclass(frozen=True)
class Extern:
    """The source and the signature of a hand-written kernel."""

    name: str
    label: str
    text: str
    headers: tuple[tuple[str, str], ...]
    options: str
    group: tuple[int, ...]
    """The local size that the kernel requires, if any."""
    parameters: tuple[str, ...]
    """The names of all of the kernel's parameters, in order."""
    pointers: tuple[str, ...]
    """The names of its buffers: the result's, then each input's."""
    values: tuple[str, ...]
    """The names of the scalars whose values the stage's definition holds."""

    def inputs(self, stage: Stage) -> list[Stage]:
        return [read.ref for read in stage.definitions[0].values[1 : 2 * len(self.pointers) - 1 : 2]]

    def arguments(self, stage: Stage) -> dict[str, Node]:
        return dict(zip(self.values, stage.definitions[0].values[2 * len(self.pointers) - 1 :]))


def geometry_names(pointer: str, dimensions: int) -> Iterator[str]:
    """Yields the names of the parameters that receive a pointer's min and extent in each dimension."""
    return (f"{pointer}_{part}{d}" for d in range(dimensions) for part in ("min", "extent"))


def refuse_externs(stages: Sequence[Stage], what: str) -> None:
    """Raises an InputError if any stage is extern.

    `what` names the target or the feature that cannot run it.
    """
    for stage in stages:
        if stage.extern:
            raise InputError(
                f"the hand-written kernel {stage.extern.name!r} is a stage of this pipeline, and {what} "
                'cannot run it; use pipe.compile(..., "opencl"), or write that stage as a Func'
            )
