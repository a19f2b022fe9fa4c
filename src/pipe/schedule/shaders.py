"""The capabilities of a device that runs fragment shaders."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from pipe.analysis.inequalities import upper_bound
from pipe.graph.stage import Definition, Stage
from pipe.ir.node import walk

MOST_STEPS = 4096
"""The most steps of one update that a fragment may run."""


class UnsupportedInShader(Exception):
    """Raised when a shader cannot do what a stage needs. It is caught, and the stage goes to the CPU."""

    def __init__(self, reason: str, stage: str | None = None) -> None:
        super().__init__(reason)
        self.reason, self.stage = reason, stage


@dataclass(frozen=True)
class Shaders(ABC):
    """A device that runs fragment shaders.

    Its renderer subclasses this, to say what its dialect can compute.
    """

    dialect: str
    samplers: int
    table_row: int
    """The length of the rows into which a stage with one long dimension is folded."""
    refused: tuple[tuple[str, str], ...] = ()
    """The names of the stages that proved unsupported once lowered or tiled, each with the reason."""
    target: str = field(kw_only=True)
    """The name that kernels and placements give this device. The compiler only passes it on."""
    most_iterations: int = field(default=1 << 15, kw_only=True)
    """The most loop iterations in one fragment. Some drivers end its loops at twice this, with no error."""

    @property
    @abstractmethod
    def has_only_bytes(self) -> bool:
        """Whether every texture is RGBA8, so that wider values are packed."""

    @abstractmethod
    def unsupported_arithmetic(self, definition: Definition) -> str | None: ...

    def unsupported_reason(self, stage: Stage, strict: bool) -> str | None:
        """Says why a stage cannot be in a shader, or gives None if it can."""
        if reason := dict(self.refused).get(stage.name) or _unsupported_updates(stage):
            return reason
        roots = [root for definition in stage.definitions for root in definition.roots]
        if strict and any(part.type.is_float() for part in walk(roots, lambda part: bool(part.free))):
            return "shaders do not round floats as strict=True asks"
        return next(filter(None, map(self.unsupported_arithmetic, stage.definitions)), None)


def _unsupported_updates(stage: Stage) -> str | None:
    if stage.kind == "scatter":
        return "it is a scatter, and a fragment writes only its own pixel"
    if stage.kind == "scan":
        return "it is a scan, and a fragment cannot read what other fragments write"
    for update in stage.updates:
        steps = math.prod(max(upper_bound(axis.extent), 0) for axis in update.domain)
        if update.domain and not stage.dimensions:
            return "it is a reduction to one value, which leaves a single fragment to do all the work"
        if steps > MOST_STEPS:
            return (
                f"it is a reduction over what may be more than {MOST_STEPS} points "
                "(if a Param sets the window, limit it with set_range)"
            )
    return None
