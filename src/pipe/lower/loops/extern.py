"""Builds the launch of a hand-written kernel, with one work-item for each point of its stage."""

from __future__ import annotations

from collections.abc import Mapping

from pipe.analysis.regions import Region
from pipe.graph.extern import geometry_names
from pipe.graph.stage import Source, Stage
from pipe.ir.node import var
from pipe.ir.ops import Op
from pipe.ir.simplify import cast, select
from pipe.ir.types import I32
from pipe.lower.loops.storage import Storage
from pipe.lower.program import Kernel, Produce


def extern_kernel(stage: Stage, device: str, region: Region, storage: Mapping[Source, Storage]) -> Kernel:
    """Makes the Kernel that computes `region` of an extern stage, with its arguments and its grid."""
    extern = stage.extern
    assert extern is not None
    stages, scalars = [stage, *extern.inputs(stage)], extern.arguments(stage)
    for pointer, each in zip(extern.pointers, stages):
        ends = (cast(I32, end) for span in storage[each].spans for end in (span.low, span.extent))
        region_of = zip(geometry_names(pointer, each.dimensions), ends)
        scalars = {name: end for name, end in region_of if name in extern.parameters} | scalars
    params = {
        name: value for name, value in scalars.items() if value.op == Op.ARG and value.attr[0] == "param"
    }
    fixed = {name: value for name, value in scalars.items() if name not in params}
    buffers = tuple(storage[each].buffers[0] for each in stages)
    extents = [select(region.used, span.extent, 0) for span in region.spans]
    return Kernel(
        stage.name,
        device,
        (Produce(stage.name, ()),),
        buffers,
        frozenset(buffers[:1]),
        tuple((var(name, value.type), value) for name, value in fixed.items()),
        tuple(params.values()),
        tuple((extent + size - 1) // size for extent, size in zip(extents, extern.group or (1, 1, 1))),
        extern.group[: len(extents)],
        extern=extern,
        positions=tuple(map(extern.parameters.index, (*extern.pointers, *params, *fixed))),
    )
