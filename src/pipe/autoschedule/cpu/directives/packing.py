"""Gives a product's tiles a copy of the narrow part of an image that they reuse, with its rows adjacent."""

from __future__ import annotations

from pipe.autoschedule.cpu.cost.memory import NEAREST_CACHE
from pipe.autoschedule.cpu.cost.nests import Nest
from pipe.autoschedule.cpu.search.estimates import Estimates
from pipe.autoschedule.cpu.search.groups import Group
from pipe.autoschedule.footprints import extents_of
from pipe.autoschedule.model import bytes_per_point
from pipe.graph.inputs import Image
from pipe.ir.node import is_const

_FEWEST_USES = 64
_NARROW = 1 / 4


def pack_operands(estimates: Estimates, group: Group, nest: Nest, tile: str) -> None:
    """`nest` is that of the group's own stage, and `tile` is its loop over tiles."""
    draft, footprints, stage = estimates.draft, estimates.footprints, group.stage
    if nest.body.steps == 1 or group.tiling.sizes.get(str(nest.across), 0) < _FEWEST_USES:
        return
    across, along = (nest.definition.pure.index(name) for name in (nest.across, nest.along))
    inline, definition = (
        group.members[stage].fused.inline,
        stage.definitions[-1] if nest.in_registers else nest.definition,
    )
    for source, footprint in footprints.through(definition, inline).items():
        if not isinstance(source, Image) or not source.dimensions:
            continue
        reader, *others = (each for each in (stage, *inline) if source in each.sources())
        extents = extents_of(group.demands[source].boxes[0, group.best])
        is_reused = footprint.slopes[along, 0] == 1 and not footprint.slopes[across].any()
        is_narrow = extents[0] <= _NARROW * extents_of(footprints.region(source))[0]
        is_large = extents.prod() * bytes_per_point(source) > NEAREST_CACHE
        is_dense = is_const(draft.arguments("stride", source.name, 0, 0), 1)
        is_own = (
            nest.in_registers if reader is stage else estimates.model.pipeline.consumers[reader] == [stage]
        )
        if is_reused and is_narrow and is_large and is_dense and is_own and not others:
            copy = draft.copy_for(source, reader)
            copy.compute_at(draft.func(stage), tile).vectorize(copy.args()[0], nest.lanes)
            draft.reasons[copy.name()] = f"packed for each tile of {stage.name}, which reads it many times"
