"""The automatic scheduler. It only gives directives, so what it decides can be printed and pasted."""

from __future__ import annotations

from typing import NamedTuple

from pipe.analysis.arguments import Arguments
from pipe.autoschedule.builder import Draft
from pipe.autoschedule.cpu.hoisting import hoist_shared_work
from pipe.autoschedule.cpu.schedule import schedule_for_cpu
from pipe.autoschedule.cpu.tables import tabulate_curves
from pipe.autoschedule.factoring import factor_for_cpu
from pipe.autoschedule.gpu.schedule import schedule_for_gpu
from pipe.autoschedule.iteration import unroll_loops, with_invariants_stored
from pipe.autoschedule.loop_tests import with_tests_fused
from pipe.autoschedule.shader_passes import mark_shader_passes
from pipe.autoschedule.siblings import merge_sibling_reductions
from pipe.autoschedule.windows import separate_windows
from pipe.graph.pipeline import Pipeline
from pipe.schedule.machine import Machine


class Scheduled(NamedTuple):
    pipeline: Pipeline
    reasons: dict[str, str]
    """Why each stage is where it is, by name."""


def schedule(
    pipeline: Pipeline, arguments: Arguments, side: int, machine: Machine, strict: bool, rank: int = 0
) -> Scheduled:
    """Gives a copy of the pipeline with directives added, for images of about `side` by `side`.

    On a CPU, `rank` picks a runner-up of the search in place of its best schedule.
    """
    pipeline, stored = with_invariants_stored(pipeline, arguments)
    draft, reasons = Draft(pipeline, arguments, side), {}
    if machine.shaders:
        mark_shader_passes(draft, machine.shaders, strict)
        reasons, draft = draft.reasons, Draft(draft.pipeline, arguments, side)
    else:
        separate_windows(draft, machine, strict)
        merge_sibling_reductions(draft, strict)
        unroll_loops(draft, machine, side)
        if (fused := with_tests_fused(draft.pipeline, machine)) is not draft.pipeline:
            draft.pipeline = fused
            draft.refresh()
    if machine.gpu:
        schedule_for_gpu(draft, machine.gpu, strict)
    else:
        if not machine.shaders:
            tabulate_curves(draft, machine.cpu)
            hoist_shared_work(draft)
        factor_for_cpu(draft, machine.cpu, strict)
        draft = schedule_for_cpu(draft, machine.cpu, strict, rank)
    return Scheduled(draft.pipeline, draft.reasons | reasons | stored)
