"""How much local memory a kernel's stages take, once the lowering has padded them and shared it out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from pipe.autoschedule.gpu.search.phases import Phase, Tile
from pipe.graph.stage import Stage
from pipe.ir.types import Type
from pipe.schedule.machine import WIDEST_ACCESS
from pipe.schedule.storage import share_memory, stored_types

_SLACK = 128
"""The extra elements in each array, for the reads of tiles that run past its end."""


def _bytes(extents: Iterable[int], type: Type) -> int:
    unit, size, is_padded = WIDEST_ACCESS // type.bytes(), 1, False
    for extent in extents:
        size *= extent
        if not is_padded and size >= 2 * unit:
            size, is_padded = -(-size // unit) * unit, True
    return (size + _SLACK) * type.bytes()


class LocalMemory:
    """Predicts a kernel's use of local memory, where stages that are never live together share it."""

    def __init__(self, host: Phase, members: Sequence[Phase]) -> None:
        """`members` lists consumers first."""
        in_order = [*reversed(members), host]
        last_reader = {
            source: i
            for i, phase in enumerate(in_order)
            for stage in (phase.stage, *phase.inline)
            for source in stage.sources()
        }
        self._arrays = [(member, type) for member in in_order[:-1] for type in stored_types(member.stage)]
        self._homes = share_memory(
            [(type, in_order.index(m), last_reader[m.stage]) for m, type in self._arrays]
        )

    def bytes(self, extents: Mapping[Stage, Sequence[int]], tiles: Mapping[Phase, Tile]) -> int:
        largest: dict[int, int] = {}
        for (member, type), home in zip(self._arrays, self._homes):
            stage, multiples = member.stage, dict(zip(member.vars, tiles[member].sizes))
            padded = [
                -(-n // multiples[name]) * multiples[name] for name, n in zip(stage.vars, extents[stage])
            ]
            size = _bytes((padded[d] for d in stage.storage_order or range(stage.dimensions)), type)
            largest[home] = max(largest.get(home, 0), size)
        return sum(largest.values())
