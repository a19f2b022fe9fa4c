"""Finds the stage whose kernel holds a reduction that its work-groups compute in local memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipe.autoschedule.builder import Draft
from pipe.graph.stage import Definition, Stage
from pipe.lang.func import Func
from pipe.lang.update import Update


class Host(NamedTuple):
    func: Func
    """A pure stage at the root, which reads the reduction point by point."""
    reduction: Func
    names: Mapping[str, str]
    """The host's Var for each of the reduction's."""


def _pointwise_reader(draft: Draft, stage: Stage) -> Stage | None:
    """Gives the one stage that reads a reduction, if it can be the last step of the same kernel."""
    model = draft.model
    if not draft.is_free(stage) or len(model.pipeline.consumers[stage]) > 1:
        return None
    (reader,) = model.pipeline.consumers[stage]
    if reader.updates or reader.is_opaque or not (draft.is_free(reader) or reader in model.pipeline.outputs):
        return None
    own = reader.definitions[0]
    places = {read.args for read in own.calls if read.ref is stage}
    is_pointwise = len(places) == 1 and sorted(map(id, places.pop())) == sorted(map(id, own.coords))
    return reader if is_pointwise and not draft.is_kept(reader) and not draft.has_own_loops(reader) else None


def host_of(
    draft: Draft, stage: Stage, update: Definition, parts: Sequence[tuple[str, str]], why: str
) -> Host:
    """With `parts`, which are RVars that tell work-groups apart, it is a new stage of partial results."""
    reader, merge = None if parts else _pointwise_reader(draft, stage), draft.loops(stage, update)
    names = {name: name for name in (*map(str, update.pure), *(part for _, part in parts))}
    assert isinstance(merge, Update)
    if reader:
        read = next(each for each in reader.definitions[0].calls if each.ref is stage)
        host = Host(draft.func(reader), draft.func(stage), dict(zip(names, (c.attr for c in read.args))))
    else:
        func = merge.rfactor(parts) if parts else draft.func(stage)
        host = Host(func, func.staged(), dict(zip(names, func._stage.vars)))
        draft.reasons[stage.name] = "an associative reduction, merged from partial results"
    if host.func._stage not in draft.pipeline.outputs:
        host.func.compute_root()
    draft.settle(host.func, why)
    return host
