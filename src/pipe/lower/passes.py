"""The lowering, pass by pass. Backends finish with `legalize`, each giving its own expansions."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key
from pipe.lower.gpu.barriers import lift_barriers
from pipe.lower.gpu.kernel_memory import check_memory, move_scatters_to_local_memory, reuse_local_memory
from pipe.lower.gpu.work_items import optimize_work_items
from pipe.lower.gpu.workgroups import map_to_work_groups, merge_single_group_kernels, work_item_number
from pipe.lower.host.hoisting import capture
from pipe.lower.host.steps import join_cpu_kernels
from pipe.lower.loops.builder import LoopBuilder
from pipe.lower.loops.unroll import unroll
from pipe.lower.program import Kernel, Program, map_nodes
from pipe.lower.simd.narrow import narrowing
from pipe.lower.simd.vectorize import vectorize
from pipe.lower.size_limits import check_size
from pipe.lower.variant import Variant
from pipe.schedule.machine import Machine
from pipe.schedule.plan import Plan
from pipe.transforms.reassociate import Reassociator


def lower(
    analysis: Analysis,
    plan: Plan,
    variant: Variant,
    machine: Machine,
    runtime_params: Set[Key],
    *,
    strict: bool,
    checking: bool,
) -> Program:
    """`runtime_params` are those that no bound depends on.

    `checking` refuses directives that cannot apply."""

    def for_cpu(kernel: Kernel) -> Kernel:
        body = map_nodes(kernel.body, narrowing())
        body = unroll(body, checking, "cpu")
        body = vectorize(body, machine.cpu.vector_bytes if machine.cpu.has_vectors else 0)
        return replace(kernel, body=body)

    def for_gpu(kernel: Kernel) -> Kernel:
        assert machine.gpu is not None
        kernel = map_to_work_groups(kernel, machine.gpu)
        body = unroll(kernel.body, checking, "gpu")
        body = optimize_work_items(body)
        body = lift_barriers(body)
        kernel = replace(kernel, body=reuse_local_memory(body))
        kernel = move_scatters_to_local_memory(kernel, work_item_number(kernel.threads), machine.gpu)
        check_memory(kernel, machine.gpu)
        return kernel

    reassociator = Reassociator(analysis, strict)
    builder = LoopBuilder(analysis, plan, reassociator, machine.cpu.has_fma)
    kernels = builder.root_kernels(variant.spilled)
    for kernel in kernels:
        check_size(kernel)
    kernels = list(join_cpu_kernels(kernels))
    kernels = merge_single_group_kernels(kernels, machine.gpu) if machine.gpu else kernels
    loops = tuple(statement for kernel in kernels for statement in kernel.body)
    finish = {"cpu": for_cpu} | ({machine.gpu.target: for_gpu} if machine.gpu else {})
    kernels = [
        capture(finish[k.device](k), runtime_params) if k.device in finish and not k.extern else k
        for k in kernels
    ]
    externals = tuple(buffer for storage in builder.externals.values() for buffer in storage.buffers)
    return Program(tuple(kernels), externals, loops, variant.wide, reassociator.exact_division)
