"""Writes the directives for a GPU. Each work-item computes a small tile, with as many stages inline as pays.

Written out, the points of a tile share the values that they have in common, so a stencil costs little to inline.
"""

from __future__ import annotations

import math
from collections import defaultdict

from pipe.analysis.bounds import Bounds
from pipe.graph.reduction import as_reduction
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.node import is_const
from pipe.schedule.cpu import unroll_small_domains
from pipe.schedule.draft import Draft
from pipe.schedule.groups import Demands, Group
from pipe.schedule.machine import Gpu
from pipe.schedule.model import bytes_per_point, depends_on_data, is_translation

_BYTE = 8
"""The cost of a byte of the device's memory, in simple ops."""
_LAUNCH = 1e8
_LARGEST_WORK_ITEM = 2500
_FULL = 200_000
"""Work-items enough to keep a large GPU busy."""


class _Scheduler:
    def __init__(self, draft: Draft, gpu: Gpu, strict: bool) -> None:
        self._draft, self._model, self._gpu, self._strict = draft, draft.model, gpu, strict
        self._demands = Demands(draft.model)
        self._reads: dict[Source, dict[Group, float]] = defaultdict(lambda: defaultdict(float))
        """How often each work-item of a group would read a source, if none of the reads were shared."""
        self._scattered: set[tuple[Source, Group]] = set()
        self._size: dict[Group, float] = {}

    def _is_straight(self, stage: Stage) -> bool:
        model = self._model
        return all(
            all(is_const(axis.extent) for axis in u.domain) and model.steps(u) <= 25 for u in stage.updates
        )

    def _objection(self, stage: Stage, definition: Definition) -> str | None:
        if objection := self._gpu.objection(definition, self._strict):
            return objection
        is_parallel = any(not loop.ordered for loop in definition.nest.loops) or not definition.domain
        if is_parallel:
            return None
        if as_reduction(stage, definition) is None:
            return "its update has no pure Var to run in parallel over, and is not associative"
        return (
            "strict=True keeps its sum in order"
            if self._strict and any(t.is_float() for t in stage.types)
            else None
        )

    def _count_reads(self, stage: Stage, definition: Definition, group: Group, evaluations: float) -> None:
        may_share = self._is_straight(stage) and (stage, group) not in self._scattered
        for read in definition.calls:
            self._reads[read.ref][group] += evaluations / len(read.ref.types)
            if not may_share or not is_translation([read]):
                self._scattered.add((read.ref, group))

    def _evaluations(self, stage: Stage, group: Group, bounds: Bounds) -> float:
        reads = self._reads[stage][group]
        return (
            reads
            if (stage, group) in self._scattered
            else min(reads, self._model.count(bounds.computed[stage].spans))
        )

    def _try_inlining(self, stage: Stage) -> bool:
        model, draft, wanted = self._model, self._draft, self._demands.of(stage)
        if stage.name in draft.kept or not draft.may_inline(stage):
            return False
        cost = model.work(stage) / model.points(stage)
        counts = {group: self._evaluations(stage, group, bounds) for group, bounds in wanted.items()}
        inline = sum(
            count * cost * model.tiles(group.definition, group.sizes) for group, count in counts.items()
        )
        stored = model.points(stage) * (cost + 2 * _BYTE * bytes_per_point(stage)) + _LAUNCH
        # A kernel with few work-items takes as long as one of them does.
        slowest = max((count * cost for count in counts.values()), default=0) * _FULL
        size = cost if self._is_straight(stage) else sum(model.costs[d] for d in stage.definitions)
        fits = all(self._size[group] + count * size <= _LARGEST_WORK_ITEM for group, count in counts.items())
        is_trivial = cost <= 1 and not stage.updates
        objects = any(self._gpu.objection(d, self._strict) for d in stage.definitions)
        if (
            stage.compute != "inline"
            and not is_trivial
            and (max(inline, slowest) > stored or not fits or (objects and any(g.is_open for g in wanted)))
        ):
            return False
        for group, bounds in wanted.items():
            self._size[group] += counts[group] * size
            self._demands.pass_on(stage, group, bounds)
            for definition in stage.definitions:
                self._count_reads(stage, definition, group, counts[group] * model.steps(definition))
        unroll_small_domains(draft, stage, _LARGEST_WORK_ITEM)
        draft.reasons[stage.name] = "cheaper to compute where it is read than to store"
        return True

    def _tile(self, stage: Stage, definition: Definition) -> dict[str, int]:
        """The points of one work-item."""
        model = self._model
        long, extents = model.long_vars(definition), model.extents(definition)
        sizes = dict.fromkeys(long, 1)
        near = [s for s in (stage, *stage.sources()) if isinstance(s, Stage) and self._draft.may_inline(s)]
        if (
            stage.updates
            or stage.name in self._draft.kept
            or not long
            or not all(map(self._is_straight, near))
        ):
            return sizes
        channels = math.prod(extents[name] for name in model.channels(definition))
        widest = 8 if bytes_per_point(stage) * channels <= 2 else 4
        items = math.prod(extents[name] for name in long)
        for name, most in zip(long, (widest, 4)):
            while (
                sizes[name] < most
                and items >= 2 * _FULL
                and 4 * math.prod(sizes.values()) * channels * model.costs[definition] <= _LARGEST_WORK_ITEM
            ):
                sizes[name], items = sizes[name] * 2, items // 2
        return sizes

    def _write_kernel(self, group: Group) -> None:
        draft, model, stage, definition = self._draft, self._model, group.stage, group.definition
        loops, extents = draft.loops(stage, definition), model.extents(definition)
        channels, long = model.channels(definition), model.long_vars(definition)
        rvars = [loop for loop in definition.nest.loops if loop.reduces]
        serial, unrolled = [loop.name for loop in rvars if loop.ordered], list(channels)
        long = [loop.name for loop in rvars if not loop.ordered] + long
        reduction = as_reduction(stage, definition)
        takes_atomics = (
            reduction and reduction.ops and all(t.width == 32 and not t.is_float() for t in stage.types)
        )
        is_wide = serial and serial[0] in extents and extents[serial[0]] >= 64
        if (
            takes_atomics
            and is_wide
            and any(map(depends_on_data, definition.coords))
            and math.prod(extents.get(v, 1) for v in long) < _FULL // 16
        ):
            loops.atomic()
            long, serial = [serial[0], *long], serial[1:]
        if not long:
            loops.gpu_single_thread()
            return
        for name in long[:2]:
            if group.sizes.get(name, 1) > 1:
                unrolled.append(draft.new_var(definition, f"{name}_point"))
                loops.split(name, name, unrolled[-1], group.sizes[name])
        rows = (
            1
            if len(long) < 2 or extents.get(long[1], 1) < 16 or definition.nest.steps or loops._nest.atomic
            else 4
        )
        width = min(
            128 // rows if math.prod(extents.get(v, 1) for v in long) > 8192 else 32,
            self._gpu.most_threads // rows,
        )
        threads = [draft.new_var(definition, f"{name}_thread") for name in long[:2]]
        for name, thread, size in zip(long, threads, (width, rows)):
            loops.split(name, name, thread, size)
        loops.reorder(*unrolled, *serial, *threads, *long)
        for name in unrolled:
            loops.unroll(name)
        for name in long[3:]:
            loops.fuse(long[2], name, long[2])
        loops.gpu_threads(*threads).gpu_blocks(*long[:3])

    def _write_fallback(self, stage: Stage, definition: Definition) -> None:
        """Plain vectors and threads, for a stage that the device cannot compute."""
        long, loops = self._model.long_vars(definition), self._draft.loops(stage, definition)
        if len(long) > 1:
            loops.parallel(long[1])
        if long and long[0] == definition.pure[0] and None not in definition.pure:
            loops.vectorize(long[0], 8)

    def run(self) -> None:
        draft, model = self._draft, self._model
        for stage in reversed(model.pipeline.stages):
            if self._try_inlining(stage):
                continue
            is_kept = stage.name in draft.kept
            objection = next(filter(None, (self._objection(stage, d) for d in stage.definitions)), None)
            if objection and not is_kept:
                draft.reasons[stage.name] = f"falls back to the CPU, because {objection}"
            if is_kept:
                draft.keep(stage)
            else:
                draft.store_at_root(
                    stage, "a kernel of its own, since computing it where it is read would repeat too much"
                )
            for definition in stage.definitions:
                group = Group(stage, definition, self._tile(stage, definition), is_open=not objection)
                evaluations = model.count(model.tile(definition, group.sizes).spans.values())
                self._size[group] = evaluations / model.steps(definition) * model.costs[definition]
                self._demands.start(group)
                self._count_reads(stage, definition, group, evaluations)
                if not is_kept and objection:
                    self._write_fallback(stage, definition)
                elif not is_kept:
                    self._write_kernel(group)


def schedule_for_gpu(draft: Draft, gpu: Gpu, strict: bool) -> None:
    _Scheduler(draft, gpu, strict).run()
