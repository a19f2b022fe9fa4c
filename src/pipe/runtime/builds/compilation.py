"""One variant of a pipeline, scheduled and lowered for a machine. It needs no driver."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property

from pipe.analysis.analysis import Analysis
from pipe.analysis.bounds import whole_pipeline
from pipe.analysis.checks import Check, entry_checks
from pipe.autoschedule.automatic import Scheduled, schedule
from pipe.autoschedule.iteration import with_invariants_stored
from pipe.autoschedule.loop_tests import with_tests_fused
from pipe.backends.base import Renderer
from pipe.errors import LimitError
from pipe.graph.pipeline import Pipeline
from pipe.ir.node import ONE, TRUE
from pipe.limits import STORED_POINTS
from pipe.lower.passes import lower
from pipe.lower.printer import show_loops
from pipe.lower.program import Program
from pipe.lower.variant import Variant
from pipe.lower.verify import verify_arguments
from pipe.runtime.builds.collector import collector_paused
from pipe.runtime.builds.request import Request
from pipe.schedule.branches import with_branches_taken
from pipe.schedule.explain import explain
from pipe.schedule.machine import Cpu, Machine
from pipe.schedule.plan import Plan
from pipe.schedule.shaders import UnsupportedInShader
from pipe.schedule.steps import with_steps
from pipe.schedule.unsized import unsized_dimensions


def _with_estimates(pipeline: Pipeline, estimates: Mapping[str, float]) -> Pipeline:
    if estimates:
        pipeline = pipeline.copy()
        for parameter in pipeline.parameters:
            parameter.estimate = estimates.get(parameter.name, parameter.estimate)
    return pipeline


class Compilation:
    def __init__(self, request: Request, variant: Variant, cpu: Cpu, renderer: Renderer | None) -> None:
        """Schedules the pipeline, and again without each stage that the renderer turns out to refuse."""
        self._request, self.variant = request, variant
        while True:
            self.renderer, self.machine = renderer, renderer.machine(cpu) if renderer else Machine(cpu)
            self._schedule()
            try:
                if renderer:
                    renderer.check(lambda: self.program)
            except UnsupportedInShader as error:
                renderer = renderer and renderer.avoiding(error)
                vars(self).pop("program", None)
            else:
                return

    @collector_paused()
    def _schedule(self) -> None:
        request, variant = self._request, self.variant
        pipeline = with_branches_taken(request.pipeline, variant.arguments)
        if request.steps is not None or not request.automatic:
            given = pipeline if request.steps is None else with_steps(pipeline, request.steps)
            given, reasons = with_invariants_stored(given, variant.arguments)
            self._scheduled = Scheduled(with_tests_fused(given, self.machine), reasons)
        else:
            pipeline = _with_estimates(pipeline, dict(variant.estimates))
            self._scheduled = schedule(
                pipeline, variant.arguments, variant.side, self.machine, request.strict
            )
        self.final = Analysis(self._scheduled.pipeline, variant.arguments)
        unsized = unsized_dimensions(self.final, request.pipeline, self.machine.gpu is not None)
        self.plan = Plan(self.final.pipeline, self.machine, request.strict, unsized)

    @collector_paused()
    def _lower(self, checking: bool) -> Program:
        parts = self.final, self.plan, self.variant, self.machine, self._request.runtime_params
        program = lower(
            *parts, strict=self._request.strict, checking=checking, shares_code=self._request.shares_code
        )
        verify_arguments(program, self._request.pipeline)
        return program

    def validate(self) -> None:
        """Raises a ScheduleError if the schedule cannot be obeyed."""
        self.__dict__.setdefault("program", self._lower(checking=True))

    @cached_property
    def program(self) -> Program:
        return self._lower(checking=False)

    @cached_property
    def checks(self) -> list[Check]:
        """What a call must pass beside the entry checks, which know nothing of the schedule."""
        has_grown = len(self._scheduled.pipeline.stages) > len(self._request.pipeline.stages)
        may_differ = has_grown or self.variant.arguments.settings
        checks = entry_checks(self.final, whole_pipeline(self.final)) if may_differ else []
        for stage, region in whole_pipeline(self.final).computed.items() if self.variant.wide else ():
            if self.placement[stage.name] != "inline":
                points = math.prod((span.extent for span in region.spans), start=ONE)
                message = (
                    f"{stage.name!r} is needed at ",
                    points,
                    f" {STORED_POINTS.unit}; {STORED_POINTS.way_out}",
                )
                checks.insert(0, Check(~region.used | (points <= STORED_POINTS.most), LimitError, message))
        return [check for check in checks if check.holds is not TRUE]

    @cached_property
    def placement(self) -> Mapping[str, str]:
        placed = {stage.name: self.plan.placement(stage) for stage in self.final.pipeline.stages}
        return {stage.name: placed.get(stage.name, "inline") for stage in self._scheduled.pipeline.stages}

    def fallbacks(self) -> list[tuple[str, str]]:
        """A warning, and its line, for each stage that was marked for the GPU by hand but runs on the CPU."""
        by_hand = {stage.name: stage for stage in self._request.pipeline.stages if stage.is_for_gpu}
        found = []
        for stage in (by_hand[each.name] for each in self.plan.fallen_back if each.name in by_hand):
            marks = [
                d.location for d in stage.directives if d.method == "glsl" or d.method.startswith("gpu_")
            ]
            message = f"{stage.name!r} is marked for the GPU, but {self.plan.notes[stage.name]}"
            found.append((message, (marks or [stage.definitions[0].location])[-1]))
        return found

    def explain(self) -> str:
        return explain(self._scheduled.pipeline, self.placement, self._scheduled.reasons | self.plan.notes)

    def drawing(self) -> str:
        from pipe.schedule.drawing import draw

        return draw(self._request.pipeline, self.plan)

    def loop_nest(self) -> str:
        return show_loops(self.program.loops)
