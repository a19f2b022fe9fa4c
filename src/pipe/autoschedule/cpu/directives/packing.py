"""Gives a product's tiles a copy of the narrow part of an image that they reuse, with its rows adjacent."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.cpu.cost.memory import NEAREST_CACHE
from pipe.autoschedule.cpu.cost.nests import Nest
from pipe.autoschedule.cpu.search.estimates import Estimates
from pipe.autoschedule.cpu.search.groups import Group
from pipe.autoschedule.cpu.search.tilings import Tiling
from pipe.autoschedule.footprints import extents_of
from pipe.autoschedule.model import bytes_per_point
from pipe.graph.inputs import Image
from pipe.graph.stage import Stage
from pipe.ir.node import is_const
from pipe.schedule.machine import Cpu

_FEWEST_USES = 32
_NARROW = 1 / 4
_PANEL_BYTES, _TILES_PER_CORE = 256, 4


def _only_serves(estimates: Estimates, reader: Stage, host: Stage, inline: Sequence[Stage]) -> bool:
    """Whether an inline stage is computed nowhere but in its host. `inline` lists consumers first."""
    own = {host}
    for stage in inline:
        own.update([stage] * own.issuperset(estimates.model.pipeline.consumers[stage]))
    return reader in own


def operands_to_pack(
    estimates: Estimates, group: Group, nest: Nest, tiling: Tiling
) -> Iterator[tuple[Image, Stage]]:
    """Yields each image with the stage that reads it. `nest` is that of the group's own stage."""
    draft, footprints, stage = estimates.draft, estimates.footprints, group.stage
    is_a_product = nest.body.steps > 1 and nest.along in nest.definition.pure
    if not is_a_product or tiling.sizes.get(str(nest.across), 0) < _FEWEST_USES:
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
        extents[0] = tiling.sizes.get(str(nest.along), extents[0])
        is_reused = footprint.slopes[along, 0] == 1 and not footprint.slopes[across].any()
        is_narrow = extents[0] <= _NARROW * extents_of(footprints.region(source))[0]
        is_large = extents.prod() * bytes_per_point(source) > NEAREST_CACHE
        is_dense = is_const(draft.arguments("stride", source.name, 0, 0), 1)
        is_own = nest.in_registers if reader is stage else _only_serves(estimates, reader, stage, inline)
        if is_reused and is_narrow and is_large and is_dense and is_own and not others:
            yield source, reader


def panels(cpu: Cpu, group: Group, nest: Nest) -> Tiling:
    """Makes a group's tiles narrow, and as long as still gives every core several.

    The copy then fits the cache even if the sum is longer than was guessed, and is made fewer times. The
    other operand is read more often, but so slowly that the hardware fetches it in time.
    """
    tiling, along, across = group.tiling, str(nest.along), str(nest.across)
    if len(group.members) > 1 or not tiling.sizes.keys() >= {along, across}:
        return tiling
    sizes = tiling.sizes | {
        along: max(nest.lanes, _PANEL_BYTES // nest.body.widest),
        across: nest.extents[across],
    }
    tiles = math.prod(nest.extents[name] / size for name, size in sizes.items())
    parts = math.ceil(_TILES_PER_CORE * cpu.cores / tiles) if group.is_parallel else 1
    sizes[across] = max(sizes[across] // parts, tiling.sizes[across], min(_FEWEST_USES, sizes[across]))
    return tiling._replace(sizes=sizes)


def pack(draft: Draft, image: Image, reader: Stage, host: Stage, tile: str, lanes: int) -> None:
    copy = draft.copy_for(image, reader)
    copy.compute_at(draft.func(host), tile).vectorize(copy.args()[0], lanes)
    draft.reasons[copy.name()] = f"packed for each tile of {host.name}, which reads it many times"
