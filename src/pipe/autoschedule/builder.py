"""A schedule while it is being written. The scheduler gives directives as a user would, on a copy."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from itertools import compress

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Arguments
from pipe.autoschedule.canonical import Orders, reordered_arguments, reordered_pipeline
from pipe.autoschedule.model import Model
from pipe.graph.pipeline import Pipeline, producers_first
from pipe.graph.stage import Definition, Level, Source, Stage
from pipe.lang.func import Func, wrapper_of
from pipe.lang.loop_directives import LoopDirectives
from pipe.schedule.directives import Effect, has_effect
from pipe.schedule.plan import has_own_loops

INLINE = "cheaper to compute where it is read than to store"


def _scheduled_by_hand(pipeline: Pipeline) -> Iterator[Stage]:
    """Yields the stages whose loops the user has scheduled, and those that such a schedule constrains."""
    for stage in pipeline.stages:
        if (
            stage.extern
            or stage.iteration
            or not all(has_effect(d.method, Effect.LEAVES_LOOPS) for d in stage.directives)
        ):
            yield stage
        if any(
            d.nest.steps or any(loop.kind != "serial" for loop in d.nest.loops) for d in stage.definitions
        ):
            yield stage  # It took its loops from the update that was factored.
        for level in (stage.compute, stage.store):
            if isinstance(level, Level):
                # What lies between a stage and its host has to stay inside the host's loop.
                between = {stage}
                for other in producers_first([level.stage], Stage.sources):
                    if not between.isdisjoint(other.sources()):
                        between.add(other)
                yield from between


class Draft:
    """A copy of a pipeline that the scheduler adds directives to, with its reasons and a Model of it."""

    def __init__(self, pipeline: Pipeline, arguments: Arguments, side: int) -> None:
        self.arguments, self._side = arguments, side
        self.pipeline = pipeline
        self.reasons: dict[str, str] = {}
        self._kept = {stage.name for stage in _scheduled_by_hand(pipeline)}
        self._pinned = self._kept | {stage.name for stage in pipeline.stages if stage.compute is not None}
        self.refresh()

    def refresh(self) -> None:
        """Analyses the pipeline again, to include the stages that directives have made."""
        self.pipeline = self.pipeline.copy()
        self._stages = {stage.name: stage for stage in self.pipeline.stages}
        self._moved: dict[str, Func] = {}
        self.model = Model(Analysis(self.pipeline, self.arguments), self._side)

    def fork(self) -> Draft:
        """Gives a draft with the same model, whose directives touch neither that nor this draft."""
        new = copy.copy(self)
        new.pipeline, new.reasons, new._moved = self.pipeline.copy(), dict(self.reasons), {}
        new._stages = {stage.name: stage for stage in new.pipeline.stages}
        return new

    def reorder_dimensions(self, orders: Orders) -> None:
        """Until the next `refresh`, makes the model see the dimensions of some sources in another order."""
        if orders:
            arguments = reordered_arguments(self.model, orders)
            self.model = Model(Analysis(reordered_pipeline(self.pipeline, orders), arguments), self._side)

    def copy_for(self, source: Source, reader: Stage) -> Func:
        """Gives a new stage that copies a source, and that one stage reads in its place."""
        return wrapper_of(self.source(source), self.reader(reader))

    def source(self, source: Source) -> Source:
        """Gives the stage or the image that takes the directives for one of the model's."""
        images: dict[str, Source] = {image.name: image for image in self.pipeline.images}
        return (images | self._stages)[source.name]

    def reader(self, stage: Stage) -> Func:
        """Gives the Func that has a stage's reads, which `accumulate_in_registers` moves."""
        return self._moved.get(stage.name, self.func(stage))

    def accumulate_in_registers(self, stage: Stage) -> None:
        """Moves a reduction's definitions to an inline stage, so that only its results are stored."""
        inner = self._moved[stage.name] = self.func(stage).staged().compute_inline()
        self.reasons[inner.name()] = "a reduction, kept in registers"
        self._unroll_windows(stage, inner)

    def func(self, stage: Stage) -> Func:
        """Gives the Func that takes the directives for one of the model's stages."""
        return Func._of(self._stages[stage.name])

    def loops(self, stage: Stage, definition: Definition) -> LoopDirectives:
        number = stage.definitions.index(definition)
        return self.func(stage).update(number - 1) if number else self.func(stage)

    @staticmethod
    def new_var(stage: Stage, name: str) -> str:
        """Gives a loop name that none of a stage's loops has had."""
        while any(definition.nest.new_id(name) != name for definition in stage.definitions):
            name += "_"
        return name

    def settle(self, func: Func, reason: str) -> None:
        """Marks a stage as fully scheduled, so that later steps leave it alone."""
        taken = {image.name for image in self.pipeline.images} | self._stages.keys()
        while func.name() in taken and self._stages.get(func.name()) is not func._stage:
            func._stage.name += "_"
        self._kept.add(func.name())
        self.reasons[func.name()] = reason

    def is_kept(self, stage: Stage) -> bool:
        """Whether a stage is already fully scheduled, by the user or by `settle`."""
        return stage.name in self._kept

    def is_pinned(self, stage: Stage) -> bool:
        """Whether the user has chosen where a stage is computed."""
        return stage.name in self._pinned

    def is_free(self, stage: Stage) -> bool:
        """Whether the scheduler may put a stage wherever it likes."""
        return not self.is_kept(stage) and stage.compute is None and stage not in self.model.pipeline.outputs

    def has_own_loops(self, stage: Stage) -> bool:
        """Whether a stage has loop directives, as the partial results of a reduction inherit them."""
        return has_own_loops(self._stages[stage.name])

    def may_inline(self, stage: Stage) -> bool:
        is_local = stage.kind == "map" or (stage.kind == "reduce" and stage.dimensions > 0)
        is_asked = (
            stage.compute == "inline" and not self.is_kept(stage) and stage not in self.model.pipeline.outputs
        )
        return is_local and (is_asked or (self.is_free(stage) and not stage.is_costly))

    def inline(self, stage: Stage) -> None:
        if stage.compute is None:
            self.reasons[stage.name] = INLINE
        self._unroll_windows(stage, self.func(stage))

    def _unroll_windows(self, stage: Stage, func: Func) -> None:
        """Unrolls the short loops of the inline Func that has a stage's updates."""
        for number, update in enumerate(stage.updates):
            names = {loop.id: loop.name for loop in update.nest.loops}
            for axis in compress(update.domain, self.model.unrolled_axes(stage, update)):
                func.update(number).unroll(names[axis.name])

    def store_at_root(self, stage: Stage, reason: str) -> None:
        if stage in self.model.pipeline.outputs:
            self.reasons.setdefault(stage.name, "an output")
        elif stage.compute != "root":
            self.func(stage).compute_root()
            self.reasons.setdefault(stage.name, reason)

    def keep(self, stage: Stage) -> None:
        """Leaves a stage as the user scheduled it, but stores it if others are computed in its loops."""
        hosts = {s.compute.stage for s in self.model.pipeline.stages if isinstance(s.compute, Level)}
        if stage in hosts and stage.compute is None and stage not in self.model.pipeline.outputs:
            self.func(stage).compute_root()
            self.reasons[stage.name] = "at the root, since other stages are computed in its loops"
