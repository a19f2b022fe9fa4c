"""Proves upper bounds on what a tile needs of each stage, which hold at every image size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pipe.analysis.bounds import infer
from pipe.analysis.inequalities import plain_upper_bound, upper_bound
from pipe.analysis.regions import Interval, Region
from pipe.autoschedule.model import Model
from pipe.graph.stage import Stage
from pipe.ir.node import TRUE, is_const, var
from pipe.ir.simplify import minimum
from pipe.ir.types import I32, INDEX


def longest_extents(
    model: Model,
    host: Stage,
    sizes: Mapping[str, int],
    stages: Sequence[Stage],
    limits: Mapping[Stage, Region],
) -> dict[Stage, list[int]]:
    """Gives the largest extents that any tile of `host` needs of `stages`, which end with it.

    It leaves out the stages that only some tiles need, since their regions are known only at run time.
    """

    def part(name: str, span: Interval) -> Interval:
        size = sizes.get(name)
        if size is None or (is_const(span.extent) and span.extent.attr <= size):
            return span
        count = -(-min(upper_bound(span.extent), I32.high) // size)
        start = var(f"{name}.tile", INDEX, (0, max(count - 1, 0))) * size
        return Interval(
            span.low + start, span.low + (minimum(start + size - 1, span.extent - 1) if size > 1 else start)
        )

    tile = Region(tuple(map(part, host.vars, model.bounds.needed[host].spans)))
    computed = infer(model.analysis, [(host, tile)], stages, limits=limits).computed
    return {
        stage: [max(plain_upper_bound(span.extent), 1) for span in region.spans]
        for stage, region in computed.items()
        if region.used is TRUE
    }
