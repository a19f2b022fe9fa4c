"""Runs a scan on a CPU in strips, each of which takes all of its steps while it is in the cache.

A scan along x is kept transposed, so that its vectors run down the rows.
"""

from __future__ import annotations

import math

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.groups import Group
from pipe.autoschedule.model import Model, bytes_per_point, depends_on_data
from pipe.graph.stage import Stage
from pipe.schedule.machine import Cpu

_THINNEST, _THICKEST = (32, 64), (64, 256)
"""The limits on a strip's thickness, for a scan along x and for one along y."""
_MOST_TRANSPOSED = 16


def _scanned(stage: Stage) -> set[int]:
    return {d for update in stage.updates for d, name in enumerate(update.pure) if name is None}


def scan_direction(model: Model, stage: Stage) -> int | None:
    """Gives 0 for a scan along x and 1 for one along y, or None if the stage cannot be cut into strips."""
    along = _scanned(stage) & {0, 1}
    is_plain = not any(depends_on_data(coord) for update in stage.updates for coord in update.coords)
    has_plane = stage.dimensions > 1 and model.long_vars(stage.definitions[0])[:2] == list(stage.vars[:2])
    return along.pop() if stage.kind == "scan" and len(along) == 1 and is_plain and has_plane else None


def strip_sizes(model: Model, cpu: Cpu, scan: Stage, group: Group, thickening: int) -> dict[str, int] | None:
    """Gives tile sizes for a group such that each tile holds the whole length of a scan."""
    direction, host, pure = scan_direction(model, scan), group.stage, group.definition.pure
    assert direction is not None
    if model.long_vars(group.definition)[:2] != list(pure[:2]) or len(pure) < 2:
        return None
    extents = [model.extent(span) for span in model.bounds.computed[scan].spans]
    cut = [d for d in range(2, min(len(pure), len(extents))) if d not in _scanned(scan)]
    if model.is_interleaved(host) or any(map(model.is_interleaved, model.pipeline.images)):
        cut = [d for d in cut if d != 2]
    line = bytes_per_point(scan) * math.prod(
        n for d, n in enumerate(extents) if d != 1 - direction and d not in cut
    )
    fits = 1 << int(math.log2(max(cpu.cache_bytes * 3 // 4 // line, 1)))
    thickness = min(max(fits, _THINNEST[direction]), _THICKEST[direction]) * thickening
    return {str(pure[1 - direction]): thickness} | {str(pure[d]): 1 for d in cut}


def transposed_block(cpu: Cpu, scan: Stage) -> tuple[int, int]:
    """Gives the lanes and the rows of the blocks that are transposed into and out of a scan along x."""
    lanes = max(cpu.vector_bytes // max(type.bytes() for type in scan.types), 1)
    return lanes, min(lanes, _MOST_TRANSPOSED)


def write_transposed(draft: Draft, cpu: Cpu, scan: Stage, thickness: int) -> None:
    """Schedules a scan along x with y innermost in memory, so that it is vectorized across rows."""
    func, (x, y, *_), (lanes, rows) = draft.func(scan), scan.vars, transposed_block(cpu, scan)
    func.reorder_storage(y, x)
    for definition in scan.definitions:
        loops, y = draft.loops(scan, definition), str(definition.pure[1])
        rvars = [loop.name for loop in definition.nest.loops if loop.reduces]
        part = draft.new_var(scan, "row" if definition.pure[0] else "step")
        if x := definition.pure[0] or "":
            channels = draft.model.channels(definition)
            loops.split(y, y, part, rows).reorder(*channels, part, x, y).unroll(part).vectorize(x, lanes)
            for name in channels:
                loops.unroll(name)
        elif rvars and any(read.ref is not scan for read in definition.calls):
            # Steps that are written out read runs along x, which can be transposed.
            loops.split(rvars[0], rvars[0], part, rows).reorder(part, y, *rvars).unroll(part)
            loops.vectorize(y, min(2 * lanes, thickness))
        else:
            loops.reorder(y, *rvars).vectorize(y, min(4 * lanes, thickness))
