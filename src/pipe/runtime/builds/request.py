"""What is asked of the compiler, whatever the variant and the machine."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pipe.analysis.arguments import Key
from pipe.graph.digest import whole_digest
from pipe.graph.pipeline import Pipeline

if TYPE_CHECKING:
    from pipe.schedule.steps import ScheduleStep


@dataclass(frozen=True)
class Request:
    pipeline: Pipeline
    runtime_params: Set[Key]
    """The Params that no bound depends on, which may differ between calls of one shape."""
    automatic: bool
    strict: bool
    steps: Sequence[ScheduleStep] | None = None
    """A tuned schedule, which stands in for the scheduler's."""
    shares_code: bool = True
    """Whether CPU stages that are alike may call one function. An export's C has no such calls."""
    warned: dict[Any, Any] = field(default_factory=dict)
    """The registry of the warnings that have been given, so that each is given once."""

    @cached_property
    def digest(self) -> str:
        return whole_digest(self.pipeline, self.runtime_params)
