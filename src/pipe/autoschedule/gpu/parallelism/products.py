"""Prepares sums of products, such as matrix products and convolution layers, for register tiles."""

from __future__ import annotations

import math

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.factoring import MOST_PARTIAL_POINTS, factor, may_factor, open_to_factoring
from pipe.autoschedule.gpu.features.coalescing import MemoryLayout
from pipe.autoschedule.model import Model
from pipe.graph.stage import Stage
from pipe.ir.node import Node
from pipe.ir.ops import Op
from pipe.schedule.machine import Gpu

ENOUGH_POINTS = 8192
"""With fewer, a device is far from full."""
_FEWEST_STEPS = 64
_LEAST_REUSE = 32
"""How often each point of an operand must be read to repay a copy of it."""
_SHORT_RUN = 8
_POINTS_PER_UNIT = 8192
"""The points that keep a compute unit busy, once each work-item has a tile of them."""


def operands_of(model: Model, stage: Stage) -> list[Node]:
    """Gives the reads of a long reduction that a tile can reuse, if there are two or more, or else none."""
    if stage.kind != "reduce" or len(stage.updates) != 1 or stage.updates[0].nest.steps:
        return []
    (update,) = stage.updates
    long, rvars = set(model.long_vars(update)), {axis.name for axis in update.domain}
    reads = [read for read in update.calls if rvars & read.free and set() < long & read.free < long]
    return reads if len(reads) > 1 and model.steps(update) >= _FEWEST_STEPS else []


def across_var(model: Model, stage: Stage) -> str:
    """Gives the Var along the rows of a stage's first reader, since a `sum` has its Vars in any order."""
    for reader in model.pipeline.consumers[stage][:1]:
        reads = [read for read in reader.definitions[0].calls if read.ref is stage]
        for name, coord in zip(stage.updates[0].pure, reads[0].args if reads else ()):
            if name and coord.free & set(reader.vars[:1]):
                return name
    return model.long_vars(stage.updates[0])[0]


def _pack(draft: Draft, stage: Stage, read: Node) -> bool:
    """Gives a stage a transposed copy of an operand that its work-items could not load in wide pieces."""
    model, (update,), source = draft.model, stage.updates, read.ref
    extents, across = model.extents(update), across_var(model, stage)
    is_alone = sum(other.ref is source for other in update.calls) == 1
    is_plain = all(coord.op == Op.VAR for coord in read.args)
    if not is_plain or not is_alone or (isinstance(source, Stage) and draft.is_pinned(source)):
        return False
    names, strides = [coord.attr for coord in read.args], (layout := MemoryLayout.of(model, source)).strides
    dense = names[min(strides, key=strides.__getitem__)]
    is_slow = dense not in update.pure and (across in names or extents[dense] < _SHORT_RUN)
    if not is_slow or math.prod(extents.values()) < _LEAST_REUSE * math.prod(layout.extents):
        return False
    first = names.index(next(name for name in (across, *model.long_vars(update)) if name in names))
    copy = draft.copy_for(source, stage).compute_root()
    dimensions = list(copy._stage.vars)
    copy.reorder_storage(dimensions.pop(first), *dimensions)
    draft.reasons[copy.name()] = f"a transposed copy, which {stage.name} loads in wide pieces"
    return True


def _split(draft: Draft, stage: Stage, gpu: Gpu, strict: bool) -> bool:
    """Splits a sum among work-groups, if its points are too few to fill the device with large tiles.

    It needs a second RVar, or the test for the end of a part would be in the innermost loop.
    """
    model, (update,) = draft.model, stage.updates
    reduction, points = may_factor(draft, stage, update, strict), model.points(stage)
    *inner, outer = [loop for loop in update.nest.loops if loop.reduces]
    wanted = min(gpu.units * _POINTS_PER_UNIT, MOST_PARTIAL_POINTS) / points
    parts = min(wanted, model.steps(update) / _FEWEST_STEPS, model.extents(update)[outer.id])
    if parts < 2 or not inner or not reduction or not reduction.ops or points < ENOUGH_POINTS:
        return False
    part, r_part = (draft.new_var(stage, name) for name in ("part", "r_part"))
    draft.loops(stage, update).split(outer.name, outer.name, r_part, 1 << int(math.log2(parts)))
    return factor(draft, stage, update, [(r_part, part)])


def pack_operands(draft: Draft) -> None:
    if [s for s in open_to_factoring(draft) for read in operands_of(draft.model, s) if _pack(draft, s, read)]:
        draft.refresh()


def split_products(draft: Draft, gpu: Gpu, strict: bool) -> None:
    if [s for s in open_to_factoring(draft) if operands_of(draft.model, s) and _split(draft, s, gpu, strict)]:
        draft.refresh()
