"""The most that any tile needs of each stage, at every size of image."""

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
    """Of the stages, which have producers first and end with the host, for any tile of it.

    It leaves out those that some tiles do not need, since even their first points are then found only as
    they run.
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
