"""The automatic scheduler. It only gives directives, so what it decides can be printed and pasted."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Arguments
from pipe.analysis.bounds import Bounds, window
from pipe.analysis.regions import Interval
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Source
from pipe.ir.evaluate import Evaluator
from pipe.schedule.cpu import schedule_for_cpu
from pipe.schedule.draft import Draft
from pipe.schedule.factoring import factor_reductions
from pipe.schedule.gpu import schedule_for_gpu
from pipe.schedule.machine import Machine
from pipe.schedule.model import bytes_per_point, own_cost
from pipe.schedule.shader_passes import mark_shader_passes

_OPS_PER_CORE_SECOND = 3e10
_BUS_BYTES_PER_SECOND = 6e9
_GPU_CALL_SECONDS = 2e-4


class Scheduled(NamedTuple):
    pipeline: Pipeline
    reasons: dict[str, str]
    """Why each stage is where it is, by name."""


def schedule(
    pipeline: Pipeline, arguments: Arguments, side: int, machine: Machine, strict: bool
) -> Scheduled:
    """A copy of the pipeline with directives added, for images of about `side` by `side`."""
    draft, reasons = Draft(pipeline, arguments, side), {}
    if machine.shaders:
        mark_shader_passes(draft, machine.shaders, strict)
        reasons, draft = draft.reasons, Draft(draft.pipeline, arguments, side)
    factor_reductions(draft, machine, strict)
    if machine.gpu:
        schedule_for_gpu(draft, machine.gpu, strict)
    else:
        schedule_for_cpu(draft, machine.cpu)
    return Scheduled(draft.pipeline, draft.reasons | reasons)


def pays_on_gpu(analysis: Analysis, bounds: Bounds, evaluate: Evaluator, cores: int) -> bool:
    """Whether a call on host arrays has enough work to be worth copying them to a GPU and back."""

    def points(spans: Iterable[Interval]) -> int:
        return math.prod(max(int(evaluate(span.extent)), 0) for span in spans)

    work = sum(own_cost(each) * points(scope.spans.values()) for each, scope in bounds.scopes.items())
    arrays: list[Source] = [*analysis.pipeline.images, *analysis.pipeline.outputs]
    copied = sum(bytes_per_point(array) * points(window(analysis, array)) for array in arrays)
    return bool(
        work / _OPS_PER_CORE_SECOND / cores > 1.5 * (copied / _BUS_BYTES_PER_SECOND + _GPU_CALL_SECONDS)
    )
