"""Orders expressions by their structure alone, so that stages that are written alike come out alike."""

from __future__ import annotations

from collections.abc import Mapping

from pipe.ir.node import Node, stable_hash
from pipe.ir.ops import Op


def ordered_operands(value: Node, shapes: Mapping[Node, int]) -> list[tuple[Node, int]]:
    """Pairs each operand with its factor, which is 1 outside a sum. If they commute, shapes order them."""
    if value.op == Op.SUM:
        return sorted(zip(value.args, value.attr[0]), key=lambda term: (shapes[term[0]], term[1]))
    operands = list(value.args)
    keeps_nan_order = value.op in (Op.MIN, Op.MAX) and value.type.is_float()
    if value.op == Op.FMA or (value.op.info.commutative and not keeps_nan_order):
        operands[:2] = sorted(operands[:2], key=shapes.__getitem__)
    return [(operand, 1) for operand in operands]


def shape_of(value: Node, shapes: Mapping[Node, int]) -> int:
    """Hashes a node's op and the shapes of its operands, but not the name of what it reads."""
    operands = [(shapes[operand], factor) for operand, factor in ordered_operands(value, shapes)]
    return hash((stable_hash(value.op), value.attr[1] if value.op == Op.SUM else 0, *operands))
