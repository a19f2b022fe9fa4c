"""Writes the directives of a kernel."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set

from pipe.autoschedule.gpu.features.stages import PipelineFeatures
from pipe.autoschedule.gpu.parallelism.domains import fused
from pipe.autoschedule.gpu.search.kernels import KernelCandidate, LaunchShape
from pipe.autoschedule.gpu.search.phases import Phase, Tile
from pipe.graph.stage import Definition, Stage
from pipe.ir.node import is_const
from pipe.lang.func import Func
from pipe.lang.loop_directives import LoopDirectives


def _loop_names(definition: Definition) -> dict[str, str]:
    return {loop.id: loop.name for loop in definition.nest.loops}


class DirectiveWriter:
    """Turns the kernels that the search chose into directives."""

    def __init__(self, features: PipelineFeatures) -> None:
        self._features, self._draft = features, features.draft
        self.private: set[Stage] = set()
        """The stages that it has placed in a work-item's private memory."""

    def kernel(self, kernel: KernelCandidate, shape: LaunchShape) -> None:
        host, draft = kernel.host, self._draft
        inner = self._staged(host)
        loops = draft.loops(host.stage, host.definitions[0])
        names = [_loop_names(host.definitions[0])[id] for id in host.vars]
        if host.is_atomic:
            loops.atomic()
        if shape.is_single_group or not host.axes:
            level = self._one_group(host, loops, names, shape)
        else:
            level = self._many_groups(kernel, loops, names, shape)
        self._private_stages(host, inner, shape.tile, level)
        limits = kernel.limits() if kernel.members else None
        for member, tile in kernel.estimate(shape).tiles.items():
            assert limits is not None
            # A loose limit would leave most work-items idle. An unusually long region takes two parts.
            usual = kernel.estimate(shape).extents[member.stage]
            lengths = [
                most if most <= 1.25 * n + 2 else n + 2 for most, n in zip(limits[member.stage], usual)
            ]
            self._member(member, tile, dict(zip(member.stage.vars, lengths)))
            draft.func(member.stage).compute_at(draft.func(host.stage), names[0])
            draft.reasons[member.stage.name] = f"in local memory, for each work-group of {host.stage.name}"

    def _staged(self, phase: Phase) -> Func | None:
        """Moves a stage's updates to a Func of their own, so that they run in registers."""
        if phase.definition or not phase.stage.updates:
            return None
        inner = self._draft.func(phase.stage).staged()
        reason = f"the steps of {phase.stage.name}, which a work-item takes in registers"
        self._draft.reasons[inner.name()] = reason
        return inner

    def _points(
        self, phase: Phase, loops: LoopDirectives, names: Sequence[str], tile: Tile
    ) -> tuple[list[str], list[str]]:
        """Splits off and unrolls the loops of one work-item's tile. Gives those loops, and the outer ones."""
        inner, outer = list[str](), list[str]()
        for i, (name, size) in enumerate(zip(names, tile.sizes)):
            if i >= phase.axes and phase.is_fixed[i] and size == phase.extents[i]:
                inner.insert(0, name)
                continue
            outer.append(name)
            if size > 1:
                inner.append(self._draft.new_var(phase.stage, f"{phase.vars[i]}_point"))
                loops.split(name, name, inner[-1], size)
        inner.sort(key=lambda name: name not in names)
        for name in inner:
            loops.unroll(name)
        if phase.definition and not phase.is_atomic:
            inner += self._steps(phase.stage, phase.definition, loops, tile.steps, set(phase.vars))
        return inner, outer

    def _steps(
        self,
        stage: Stage,
        update: Definition,
        loops: LoopDirectives,
        most: int,
        parallel: Set[str] = frozenset(),
    ) -> list[str]:
        """Unrolls up to `most` steps of an update. Gives the loops over its RVars, innermost first."""
        unrolled = self._features.unrolled_steps(stage, update, most)
        spans = self._features.model.bounds.scopes[update].spans
        names = []
        for loop in (loop for loop in update.nest.loops if loop.reduces and loop.id not in parallel):
            count = unrolled.get(loop.id)
            if count and is_const(spans[loop.id].extent) and spans[loop.id].extent.attr <= count:
                loops.unroll(loop.name)
            elif count:
                names.append(self._draft.new_var(stage, "step"))
                loops.split(loop.name, loop.name, names[-1], count).unroll(names[-1])
            names.append(loop.name)
        return names

    def _one_group(
        self, host: Phase, loops: LoopDirectives, names: Sequence[str], shape: LaunchShape
    ) -> str | None:
        inner, outer = self._points(host, loops, names, shape.tile)
        if not outer:
            loops.gpu_single_thread()
            if len(inner) > 1:
                loops.reorder(*inner)
            return None
        thread = self._draft.new_var(host.stage, "thread")
        whole = fused(loops.reorder(*inner, *outer), outer)
        loops.split(whole, whole, thread, math.prod(shape.threads)).gpu_threads(thread)
        return thread

    def _many_groups(
        self, kernel: KernelCandidate, loops: LoopDirectives, names: Sequence[str], shape: LaunchShape
    ) -> str:
        host, within, threads = kernel.host, list(names), []
        for i, (name, count, size) in enumerate(
            zip(names[: host.axes], shape.threads, kernel.group_sizes(shape))
        ):
            if count > 1 or not i:
                within[i] = self._draft.new_var(host.stage, f"{host.vars[i]}_thread")
                loops.split(name, name, within[i], size)
                threads.append(within[i])
        inner, outer = self._points(host, loops, within, shape.tile)
        blocks = [*names[: host.axes], *outer[host.axes :]]
        loops.reorder(*inner, *threads, *blocks)
        if kernel.members:  # Their tiles have other shapes, so the work-items are in one row.
            threads = [fused(loops, threads)]
        if len(blocks) > 3:
            fused(loops, blocks[2:])
        loops.gpu_threads(*threads).gpu_blocks(*blocks[:3])
        return threads[0]

    def _member(self, member: Phase, tile: Tile, lengths: Mapping[str, int]) -> None:
        """Schedules a stage in local memory, which all of a group's work-items compute together."""
        draft, staged = self._draft, self._staged(member)
        loops, spare = draft.func(member.stage), []
        inner, outer = self._points(member, loops, member.vars, tile)
        sizes = dict(zip(member.vars, tile.sizes))
        for name in outer[:-1]:
            # With a constant length, work-items find their places cheaply.
            spare.append(draft.new_var(member.stage, f"{name}_rest"))
            loops.split(name, spare[-1], name, -(-lengths[name] // sizes[name]))
        loops.reorder(*inner, *outer, *spare).gpu_threads(fused(loops, outer))
        self._private_stages(member, staged, tile, outer[0])

    def _private_stages(self, phase: Phase, staged: Func | None, tile: Tile, level: str | None) -> None:
        draft, private = self._draft, phase.item(tile).private
        if staged and phase.stage not in private:
            self.inline(phase.stage, staged)
        self.private.update(private)
        for stage in private:
            assert level is not None
            func = staged if staged and stage is phase.stage else draft.func(stage)
            func.compute_at(draft.func(phase.stage), level)
            draft.reasons.setdefault(func.name(), f"in registers, for each work-item of {phase.stage.name}")
            for number, definition in enumerate(stage.definitions):
                loops = func.update(number - 1) if number else func
                points = [name for name in definition.pure if name]
                order = [*points, *self._steps(stage, definition, loops, tile.steps)]
                for name in points:
                    loops.unroll(name)
                if definition.domain:
                    loops.reorder(*order)

    def inline(self, stage: Stage, func: Func) -> None:
        for number, update in enumerate(stage.updates):
            loops = func.update(number)
            self._steps(stage, update, loops, 1)
            if [loop.id for loop in update.nest.loops if not loop.reduces] != list(update.pure):
                # rfactor left them in an order that only a stored stage can have.
                loops.reorder(*update.pure)

    def fallback(self, stage: Stage) -> None:
        """Gives simple vector and parallel loops to a stage that is left to the CPU."""
        for definition in stage.definitions:
            long, loops = self._features.model.long_vars(definition), self._draft.loops(stage, definition)
            if len(long) > 1:
                loops.parallel(long[1])
            if long and long[0] == definition.pure[0] and None not in definition.pure:
                loops.vectorize(long[0], 8)
