"""A schedule while it is being written. The scheduler gives directives as a user would, on a copy of the pipeline."""

from __future__ import annotations

from collections.abc import Iterator

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Arguments
from pipe.graph.pipeline import Pipeline, producers_first, snapshot
from pipe.graph.stage import Definition, Level, Stage
from pipe.lang.func import Func
from pipe.lang.loop_directives import LoopDirectives
from pipe.schedule.model import Model

_PLACING = {"compute_root", "compute_inline", "in_", "rfactor"}


class Draft:
    def __init__(self, pipeline: Pipeline, arguments: Arguments, side: int) -> None:
        self._arguments, self._side = arguments, side
        self.reasons: dict[str, str] = {}
        self.pipeline = pipeline
        self.kept = set(self._users_own(pipeline))
        """The names of the stages whose loops and place are the user's."""
        self.refresh()

    @staticmethod
    def _users_own(pipeline: Pipeline) -> Iterator[str]:
        for stage in pipeline.stages:
            if any(directive.method not in _PLACING for directive in stage.directives):
                yield stage.name
            for level in (stage.compute, stage.store):
                if isinstance(level, Level):
                    # What lies between a stage and its host has to stay inside the host's loop.
                    between = {stage}
                    for other in producers_first([level.stage], Stage.sources):
                        between |= {other} if not between.isdisjoint(other.sources()) else set()
                    yield from (other.name for other in between)

    def refresh(self) -> None:
        """Takes in the stages that directives have made."""
        self.pipeline = snapshot(self.pipeline.outputs, self.pipeline.axes)
        self._stages = {stage.name: stage for stage in self.pipeline.stages}
        self.model = Model(Analysis(self.pipeline, self._arguments), self._side)

    def func(self, stage: Stage) -> Func:
        """The Func to schedule for one of the model's stages."""
        return Func._of(self._stages[stage.name])

    def loops(self, stage: Stage, definition: Definition) -> LoopDirectives:
        number = stage.definitions.index(definition)
        return self.func(stage).update(number - 1) if number else self.func(stage)

    @staticmethod
    def new_var(definition: Definition, name: str) -> str:
        """A name for a loop that none of a definition's has had."""
        while definition.nest.new_id(name) != name:
            name += "_"
        return name

    def may_inline(self, stage: Stage) -> bool:
        is_local = stage.kind == "map" or (stage.kind == "reduce" and stage.dimensions > 0)
        is_split = any(definition.nest.steps for definition in stage.definitions)
        return (
            is_local and not is_split and stage.compute != "root" and stage not in self.model.pipeline.outputs
        )

    def store_at_root(self, stage: Stage, reason: str) -> None:
        if stage in self.model.pipeline.outputs:
            reason = "an output"
        elif stage.compute == "root":
            reason = "at the root, as scheduled"
        else:
            self.func(stage).compute_root()
        self.reasons.setdefault(stage.name, reason)

    def keep(self, stage: Stage) -> None:
        """Leaves a stage as the user has it, but for storing one that hosts others."""
        hosts = {s.compute.stage for s in self.model.pipeline.stages if isinstance(s.compute, Level)}
        if stage in hosts and stage.compute is None:
            self.store_at_root(stage, "at the root, since other stages are computed in its loops")
