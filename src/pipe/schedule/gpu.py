"""Decides, for a GPU, which stages are kernels. Each work-item computes a small tile, with the rest inline.

Written out, the points of a tile share their common values, so a stencil costs little to inline.
"""

from __future__ import annotations

import math

from pipe.graph.reduction import as_reduction
from pipe.graph.stage import Definition, Stage
from pipe.schedule.draft import Draft
from pipe.schedule.factoring import may_regroup
from pipe.schedule.gpu_kernels import write_fallback, write_kernel
from pipe.schedule.groups import Group
from pipe.schedule.inlining import Inliner
from pipe.schedule.machine import Gpu
from pipe.schedule.model import bytes_per_point, is_linear

_LAUNCH = 1e8
_LARGEST_UNSHARED = 600
"""Of code that the points of a tile do not share, which makes a kernel long and slow to build."""


class _Scheduler(Inliner):
    def __init__(self, draft: Draft, gpu: Gpu, strict: bool) -> None:
        super().__init__(draft)
        self._gpu, self._strict = gpu, strict

    def _objection(self, stage: Stage, definition: Definition) -> str | None:
        """Why a definition is better off on the CPU, if it is."""
        is_serial = bool(definition.domain) and all(loop.ordered for loop in definition.nest.loops)
        if is_serial and as_reduction(stage, definition) is None:
            return "its update has no pure Var to run in parallel over, and is not associative"
        if is_serial and may_regroup(stage, definition, self._strict) is None:
            return "strict=True keeps the steps of its update in order"
        return self._gpu.objection(definition, self._strict)

    def _inline(self, stage: Stage, groups: list[Group]) -> None:
        self._draft.inline(stage)

    def _pays(self, stage: Stage, counts: dict[Group, float], cost: float, size: float) -> bool:
        model, gpu = self._model, self._gpu
        if not stage.updates and cost <= 1:
            return True
        if any(gpu.objection(each, self._strict) for each in stage.definitions):
            return not any(group.is_open for group in counts)
        for group, count in counts.items():
            is_unshared = (stage, group) in self._unshared and model.is_straight(group.stage)
            if self._size[group] + count * size > gpu.largest_work_item or (
                is_unshared and count * size > _LARGEST_UNSHARED
            ):
                return False
        # A kernel with too few work-items to fill the device takes as long as a full one.
        inline = sum(
            count * cost * max(model.tiles(g.definition, g.sizes), gpu.busy_work_items)
            for g, count in counts.items()
        )
        return inline <= model.points(stage) * (cost + 2 * gpu.byte_cost * bytes_per_point(stage)) + _LAUNCH

    def _tile(self, stage: Stage, definition: Definition) -> dict[str, int]:
        """The points of one work-item: enough for wide loads and shared rows, while the device stays busy."""
        model, gpu = self._model, self._gpu
        long, extents = model.long_vars(definition), model.extents(definition)
        sizes = dict.fromkeys(long, 1)
        near = [
            source
            for source in stage.sources()
            if isinstance(source, Stage) and self._draft.may_inline(source)
        ]
        if stage.updates or self._draft.is_kept(stage) or not all(map(model.is_straight, near)):
            return sizes
        channels = math.prod(extents[name] for name in model.channels(definition))
        points = min(
            math.prod(extents[name] for name in long) / gpu.busy_work_items,
            gpu.largest_work_item / 2 / channels / (model.costs[definition] + 1),
        )
        width = gpu.item_columns * (2 if bytes_per_point(stage) * channels <= 2 else 1)
        for name, most in zip(long, (width, gpu.item_rows if self._is_tall(stage) else 1)):
            while sizes[name] < most and 2 * math.prod(sizes.values()) <= points:
                sizes[name] *= 2
        return sizes

    def _is_tall(self, stage: Stage) -> bool:
        """Whether a stage, or what may be inline in it, reads several rows at fixed distances."""
        pending, seen = [stage], {stage}
        while pending:
            reads = [
                read for read in pending.pop().definitions[0].calls if is_linear(read) and len(read.args) > 1
            ]
            if len({(read.ref, read.args[1]) for read in reads}) > len({read.ref for read in reads}):
                return True
            new = {r.ref for r in reads if isinstance(r.ref, Stage) and self._draft.may_inline(r.ref)} - seen
            pending += new
            seen |= new
        return False

    def _store(self, stage: Stage) -> None:
        draft = self._draft
        objection = next(filter(None, (self._objection(stage, each) for each in stage.definitions)), None)
        if draft.is_kept(stage):
            draft.keep(stage)
        else:
            draft.store_at_root(stage, "a kernel of its own, since its readers would repeat too much of it")
            if objection:
                draft.reasons[stage.name] = f"falls back to the CPU, because {objection}"
        for definition in stage.definitions:
            group = Group(stage, definition, self._tile(stage, definition), is_open=not objection)
            self._start(group)
            if draft.is_kept(stage):
                continue
            if objection:
                write_fallback(draft, group)
            else:
                write_kernel(draft, group, self._gpu)


def schedule_for_gpu(draft: Draft, gpu: Gpu, strict: bool) -> None:
    _Scheduler(draft, gpu, strict).run()
