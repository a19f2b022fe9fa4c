"""The automatic scheduler. It only gives directives, so what it decides can be printed and pasted."""

from __future__ import annotations

import math
from typing import NamedTuple

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Arguments
from pipe.analysis.bounds import Bounds
from pipe.graph.pipeline import Pipeline
from pipe.ir.evaluate import Evaluator
from pipe.schedule.cpu import schedule_for_cpu
from pipe.schedule.draft import Draft
from pipe.schedule.factoring import factor_reductions
from pipe.schedule.gpu import schedule_for_gpu
from pipe.schedule.machine import Machine
from pipe.schedule.model import bytes_per_point, own_cost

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
    draft = Draft(pipeline, arguments, side)
    factor_reductions(draft, machine, strict)
    if machine.gpu:
        schedule_for_gpu(draft, machine.gpu, strict)
    else:
        schedule_for_cpu(draft, machine.cpu)
    return Scheduled(draft.pipeline, draft.reasons)


def pays_on_gpu(analysis: Analysis, bounds: Bounds, evaluate: Evaluator, cores: int) -> bool:
    """Whether a call on host arrays has enough work to be worth copying them to a GPU and back."""
    pipeline = analysis.pipeline
    work = sum(
        own_cost(definition) * math.prod(max(evaluate(span.extent), 0) for span in scope.spans.values())
        for definition, scope in bounds.scopes.items()
    )
    copied = sum(
        bytes_per_point(each)
        * math.prod(evaluate.known["held", each.name, d] for d in range(each.dimensions))
        for each in (*pipeline.images, *pipeline.outputs)
    )
    return bool(
        work / _OPS_PER_CORE_SECOND / cores > 1.5 * (copied / _BUS_BYTES_PER_SECOND + _GPU_CALL_SECONDS)
    )
