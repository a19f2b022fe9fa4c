"""Writes the directives that make one definition a kernel."""

from __future__ import annotations

import math

from pipe.graph.reduction import as_reduction
from pipe.schedule.draft import Draft
from pipe.schedule.groups import Group
from pipe.schedule.machine import Gpu
from pipe.schedule.model import depends_on_data

_WARP = 32


def _scatters_atomically(draft: Draft, group: Group) -> bool:
    """Whether a scatter takes its innermost RVar in parallel. Floats would differ from run to run."""
    stage, update = group.stage, group.definition
    is_scatter = update.domain and any(map(depends_on_data, update.coords))
    reduction = as_reduction(stage, update) if is_scatter else None
    if reduction is None or reduction.ops is None or update.nest.steps or not update.nest.loops[0].ordered:
        return False
    has_atomics = all(type.width == 32 and not type.is_float() for type in stage.types)
    return has_atomics and draft.model.extents(update)[update.nest.loops[0].id] >= 2 * _WARP


def write_kernel(draft: Draft, group: Group, gpu: Gpu) -> None:
    model, stage, definition = draft.model, group.stage, group.definition
    loops, extents = draft.loops(stage, definition), model.extents(definition)
    rvars = [loop for loop in definition.nest.loops if loop.reduces]
    serial = [loop.name for loop in rvars if loop.ordered]
    parallel = [loop.name for loop in rvars if not loop.ordered] + model.long_vars(definition)
    unrolled = model.channels(definition)
    parallelism = math.prod(extents.get(name, 1) for name in parallel)
    is_short = parallelism < gpu.busy_work_items // 8
    if definition.domain and unrolled and is_short:
        parallel, unrolled = parallel + unrolled, []
    is_tall = len(parallel) > 1 and extents.get(parallel[1], 1) >= 4 * gpu.group_rows
    most_columns, most_rows = gpu.most_threads_by_axis[:2]
    height = min(gpu.group_rows, most_rows, gpu.most_threads) if is_tall else 1
    if is_short and _scatters_atomically(draft, group):
        loops.atomic()
        parallel, serial, height, is_short = [serial[0], *parallel], serial[1:], 1, False
    if not parallel:
        loops.gpu_single_thread()
        return
    for name in parallel[:2]:
        if group.sizes.get(name, 1) > 1:
            unrolled.append(draft.new_var(stage, f"{name}_point"))
            loops.split(name, name, unrolled[-1], group.sizes[name])
    # Small groups spread a short kernel over more of the device.
    width = min(_WARP * height if is_short else gpu.group_threads, gpu.most_threads) // height
    threads = [draft.new_var(stage, f"{name}_thread") for name in parallel[: 1 + (height > 1)]]
    for name, thread, size in zip(parallel, threads, (max(min(width, most_columns), 1), height)):
        loops.split(name, name, thread, size)
    loops.reorder(*unrolled, *serial, *threads, *parallel)
    for name in unrolled:
        loops.unroll(name)
    for name in parallel[3:]:
        loops.fuse(parallel[2], name, parallel[2])
    loops.gpu_threads(*threads).gpu_blocks(*parallel[:3])


def write_fallback(draft: Draft, group: Group) -> None:
    """Plain vectors and threads, for a definition that is left to the CPU."""
    definition = group.definition
    long, loops = draft.model.long_vars(definition), draft.loops(group.stage, definition)
    if len(long) > 1:
        loops.parallel(long[1])
    if long and long[0] == definition.pure[0] and None not in definition.pure:
        loops.vectorize(long[0], 8)
