"""One variant of a pipeline, scheduled and lowered for a machine. It needs no driver."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from functools import cached_property

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key
from pipe.analysis.bounds import Bounds, whole_pipeline
from pipe.analysis.checks import Check, entry_checks
from pipe.autoschedule.automatic import Scheduled, schedule
from pipe.graph.pipeline import Pipeline
from pipe.ir.evaluate import Evaluator
from pipe.lower.passes import lower
from pipe.lower.printer import show_loops
from pipe.lower.program import Program
from pipe.lower.variant import Variant
from pipe.lower.verify import verify_arguments
from pipe.runtime.code import check_call
from pipe.runtime.collector import collector_paused
from pipe.schedule.explain import explain
from pipe.schedule.machine import Machine
from pipe.schedule.plan import Plan
from pipe.schedule.steps import ScheduleStep, with_steps


class Compilation:
    @collector_paused()
    def __init__(
        self,
        pipeline: Pipeline,
        variant: Variant,
        machine: Machine,
        runtime_params: Set[Key],
        *,
        automatic: bool,
        strict: bool,
        steps: Sequence[ScheduleStep] | None = None,
    ) -> None:
        """`runtime_params` are those that no bound depends on. `steps` stand in for the scheduler's."""
        self.original, self.variant, self.machine, self.runtime_params, self.strict = (
            pipeline,
            variant,
            machine,
            runtime_params,
            strict,
        )
        self._scheduled = Scheduled(pipeline, {})
        if steps is not None:
            self._scheduled = Scheduled(with_steps(pipeline, steps), {})
        elif automatic:
            self._scheduled = schedule(pipeline, variant.arguments, variant.side, machine, strict)
        self.final = Analysis(self._scheduled.pipeline, variant.arguments)
        self.plan = Plan(self.final.pipeline, machine, strict)

    @collector_paused()
    def _lower(self, checking: bool) -> Program:
        parts = self.final, self.plan, self.variant, self.machine, self.runtime_params
        program = lower(*parts, strict=self.strict, checking=checking)
        verify_arguments(program, self.original)
        return program

    def validate(self) -> None:
        """Raises a ScheduleError if the schedule cannot be obeyed."""
        self.__dict__.setdefault("program", self._lower(checking=True))

    @cached_property
    def program(self) -> Program:
        return self._lower(checking=False)

    @cached_property
    def own_checks(self) -> list[Check]:
        """The caller checks the pipeline as it was written, which says nothing of stages that were added."""
        has_grown = len(self._scheduled.pipeline.stages) > len(self.original.stages)
        return entry_checks(self.final, whole_pipeline(self.final)) if has_grown else []

    def check(self, bounds: Bounds, evaluate: Evaluator) -> None:
        check_call(self.placement, self.own_checks, bounds, evaluate)

    @cached_property
    def placement(self) -> Mapping[str, str]:
        placed = {stage.name: self.plan.placement(stage) for stage in self.final.pipeline.stages}
        return {stage.name: placed.get(stage.name, "inline") for stage in self._scheduled.pipeline.stages}

    def explain(self) -> str:
        return explain(self._scheduled.pipeline, self.placement, self._scheduled.reasons | self.plan.notes)

    def drawing(self) -> str:
        from pipe.schedule.drawing import draw

        return draw(self.original, self.plan)

    def loop_nest(self) -> str:
        return show_loops(self.program.loops)
