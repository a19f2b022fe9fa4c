"""Gives a draft the stages and the orders of dimensions that the CPU's search starts from."""

from __future__ import annotations

from pipe.analysis.overwritten import overwritten_box
from pipe.autoschedule.builder import Draft
from pipe.autoschedule.cpu.layout.orientation import Orientation
from pipe.autoschedule.model import bytes_per_point
from pipe.graph.stage import Stage
from pipe.schedule.machine import Cpu


def stage_scans(draft: Draft, cpu: Cpu) -> None:
    """Has each large scan read through a copy, in whose tiles it can take all of its steps at once."""
    model = draft.model

    def gains(stage: Stage) -> bool:
        long = [stage.vars.index(name) for name in model.long_vars(stage.definitions[0])]
        free = [d for d in long if all(update.pure[d] for update in stage.updates)]
        is_in_place = free[:1] == long[:1] and len(stage.updates) == 1 and overwritten_box(stage) is not None
        return (
            bool(free)
            and not is_in_place
            and model.points(stage) * bytes_per_point(stage) > cpu.cache_bytes / 8
        )

    scans = [s for s in model.pipeline.stages if s.kind == "scan" and not draft.is_kept(s) and gains(s)]
    for stage in scans:
        draft.func(stage).staged()
    if scans:
        draft.refresh()


def lay_out(draft: Draft, cpu: Cpu, strict: bool, orientation: Orientation) -> dict[str, str]:
    """Leaves the draft's model with each stage's vector dimension first, whatever order the user wrote.

    Gives the RVar that each of some stages' updates is vectorized along, by the stage's name.
    """
    if [draft.copy_for(*pair) for pair in orientation.wanted_copies()]:
        draft.refresh()
        settled = {source.name: choice for source, choice in orientation.choices.items()}
        orientation = Orientation(draft, cpu, strict, settled)
    draft.reorder_dimensions(orientation.orders())
    return {source.name: choice.rvar for source, choice in orientation.choices.items() if choice.rvar}
