"""Applies the search of `orientation` to a draft, and tells the later steps what it chose."""

from __future__ import annotations

from collections.abc import Set

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.cpu.orientation import Orientation
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Stage
from pipe.schedule.machine import Cpu

_TRIVIAL = 3
"""The cost of a stage that only forwards its loads, such as an edge rule or a cast."""


class Layout:
    """Leaves the draft's model with each stage's vector dimension first, whatever order the user wrote."""

    def __init__(self, draft: Draft, cpu: Cpu, strict: bool) -> None:
        self._draft, self._cpu, self._strict = draft, cpu, strict
        orientation = Orientation(draft, cpu, strict, {})
        self._choices = {source.name: choice for source, choice in orientation.choices.items()}
        self.copies = {draft.copy_for(*pair).name() for pair in orientation.wanted_copies()}
        """The names of the stages that pack an operand."""
        if self.copies:
            self.refresh()
        else:
            self._apply(orientation)

    def refresh(self) -> None:
        """Takes in the stages that directives have made. Only those have a choice left."""
        self._draft.refresh()
        for stage in self._draft.pipeline.stages:
            for made in (each.result for each in stage.directives if each.method == "staged"):
                assert isinstance(made, Stage)
                self._choices.setdefault(made.name, self._choices[stage.name])
        self._apply(Orientation(self._draft, self._cpu, self._strict, self._choices))

    def _apply(self, orientation: Orientation) -> None:
        self._choices = {source.name: choice for source, choice in orientation.choices.items()}
        self.rvars = {
            source.name: choice.rvar for source, choice in orientation.choices.items() if choice.rvar
        }
        """The RVar that each of some stages' updates is vectorized along."""
        turned = {stage: orientation.transposes(stage) for stage in self._draft.model.pipeline.stages}
        self._transposing = {stage.name for stage, sources in turned.items() if sources}
        self._transposed = {source.name for sources in turned.values() for source in sources}
        self._draft.reorder_dimensions(orientation.orders())

    def transposes(self, stage: Stage, inline: Set[Stage]) -> bool:
        """Whether a stage, or one inlined into it, reads a source across its rows."""
        own = producers_first([stage], lambda each: [source for source in each.sources() if source in inline])
        return any(each.name in self._transposing and not each.updates for each in own)

    def must_be_stored(self, stage: Stage, cost: float, repeats: float) -> bool:
        """Whether inlining a stage would undo its layout, given a point's cost and how often one is read."""
        return (
            stage.name in self.rvars
            or stage.name in self.copies
            or (stage.name in self._transposed and cost > _TRIVIAL)
            or (stage.name in self._transposing and repeats > 2)
        )
