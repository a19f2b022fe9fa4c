"""The lowering: builds loop nests from a schedule, and runs each kernel through a list of passes.

A pass is a function from a Kernel and a PassContext to a Kernel. To add one, put it in a list below; the
verifier and the dump then cover it. Renderers finish with `legalize`, each giving its own expansions.
"""

from __future__ import annotations

from collections.abc import Callable, Set
from functools import partial

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key, step_number
from pipe.lower.context import PassContext
from pipe.lower.dump import PassLog
from pipe.lower.gpu.barriers import lift_barriers
from pipe.lower.gpu.edges import separate_edges
from pipe.lower.gpu.kernel_memory import check_memory, move_scatters_to_local_memory, reuse_local_memory
from pipe.lower.gpu.work_items import optimize_work_items
from pipe.lower.gpu.workgroups import map_to_work_groups, merge_single_group_kernels
from pipe.lower.host.hoisting import capture
from pipe.lower.host.joining import join_cpu_kernels
from pipe.lower.loops.builder import LoopBuilder
from pipe.lower.loops.fusion import fuse_loops, jam_reductions
from pipe.lower.loops.outer_interiors import partition_outer_loops
from pipe.lower.loops.periods import split_periods
from pipe.lower.loops.registers import forward_registers
from pipe.lower.loops.sharing import share_code
from pipe.lower.loops.strip_mining import strip_mine
from pipe.lower.loops.unroll import expand_math, unroll
from pipe.lower.printer import outline
from pipe.lower.program import Kernel, Program, kernels_in, map_runs
from pipe.lower.simd.accumulators import accumulate_in_registers
from pipe.lower.simd.jam import jam_tiles
from pipe.lower.simd.multiply_adds import pair_products
from pipe.lower.simd.narrow import narrow_types, narrow_unrolled
from pipe.lower.simd.prefix_sums import vectorize_prefix_sums
from pipe.lower.simd.register_tiles import tile_in_registers
from pipe.lower.simd.vectorize import vectorize
from pipe.lower.simd.wavefronts import vectorize_wavefronts
from pipe.lower.size_limits import check_size
from pipe.lower.variant import Variant
from pipe.lower.verify import verify_finished
from pipe.schedule.machine import Machine
from pipe.schedule.plan import Plan
from pipe.transforms.reassociate import Reassociator


def hoist_invariants(kernel: Kernel, context: PassContext) -> Kernel:
    return capture(kernel, context.runtime_params)


PASSES: dict[str, list[Callable[[Kernel, PassContext], Kernel]]] = {
    "cpu": [
        narrow_types,
        vectorize_prefix_sums,
        tile_in_registers,
        expand_math,
        jam_tiles,
        unroll,
        jam_reductions,
        narrow_unrolled,
        vectorize_wavefronts,
        partition_outer_loops,
        split_periods,
        vectorize,
        strip_mine,
        accumulate_in_registers,
        pair_products,
        hoist_invariants,
    ],
    "gpu": [
        map_to_work_groups,
        separate_edges,
        unroll,
        optimize_work_items,
        lift_barriers,
        reuse_local_memory,
        move_scatters_to_local_memory,
        check_memory,
        hoist_invariants,
    ],
    "shader": [
        unroll,
        forward_registers,
        fuse_loops,
    ],
}
"""The passes for each kind of device, in order. Those for shaders run on each fragment as it is built."""


def lower(
    analysis: Analysis,
    plan: Plan,
    variant: Variant,
    machine: Machine,
    runtime_params: Set[Key],
    *,
    strict: bool,
    checking: bool,
    shares_code: bool = False,
) -> Program:
    """Turns a scheduled pipeline into a Program. PassContext explains `runtime_params` and `checking`.

    `shares_code` allows Calls in CPU kernels, which only the LLVM renderer takes.
    """
    counters = (stage.name for stage in analysis.pipeline.stages if stage.role == "counter")
    runtime_params = {*runtime_params, *(step_number(name).attr for name in counters)}
    context, log = PassContext(machine, runtime_params, checking, strict), PassLog(analysis.pipeline)

    def run_passes(kind: str, kernel: Kernel, is_function: bool = False) -> Kernel:
        # A shared function's invariants come from its caller's loops, so the host cannot compute them.
        for each in (each for each in PASSES[kind] if not (is_function and each is hoist_invariants)):
            kernel = each(kernel, context)
            log.after(f"{kind}.{each.__name__}", [kernel])
        return kernel

    def optimize_fragment(fragment: Kernel) -> Kernel:
        log.after("shader.build_fragment", [fragment])
        return run_passes("shader", fragment)

    def finish(kernel: Kernel) -> Kernel:
        if kernel.extern or (machine.shaders and kernel.device != "cpu"):
            return kernel  # It is hand-written, or its fragments have had their passes.
        if shares_code and kernel.device == "cpu":
            kernel = share_code(kernel, lambda function: run_passes("cpu", function, is_function=True))
            log.after("share_code", [kernel])
        kernel = run_passes("cpu" if kernel.device == "cpu" else "gpu", kernel)
        verify_finished(kernel)
        return kernel

    reassociator = Reassociator(analysis, strict)
    builder = LoopBuilder(analysis, plan, reassociator, machine.cpu.has_fma, optimize_fragment)
    work = builder.root_kernels(variant.spilled)
    for kernel in kernels_in(work):
        check_size(kernel)
    log.after("build_loops", kernels_in(work))

    work = join_cpu_kernels(work)
    work = map_runs(work, partial(merge_single_group_kernels, gpu=machine.gpu)) if machine.gpu else work
    log.after("merge_kernels", kernels_in(work))

    externals = tuple(buffer for storage in builder.externals.values() for buffer in storage.buffers)
    settings = variant.wide, reassociator.exact_division, strict, frozenset(runtime_params)
    return Program(map_runs(work, partial(map, finish)), externals, outline(work), *settings)
