"""Computes the values of ops, for the reference backend, constant folding and the host's arithmetic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipe.ir.node import Node, walk
from pipe.ir.ops import Op
from pipe.ir.semantics import Array
from pipe.ir.types import Type


def apply(op: Op, type: Type, args: Sequence[Array]) -> Array:
    """Computes one elementwise op on arrays. The caller silences NumPy's floating-point warnings."""
    meaning = op.info.meaning
    assert meaning is not None, f"{op} is not an elementwise op"
    result = meaning(*args, type) if op.info.converts else meaning(*args)
    return np.asarray(result).astype(type.dtype, copy=False)


def apply_to_numbers(op: Op, type: Type, types: Sequence[Type], values: Sequence[Any]) -> Any:
    """Computes one elementwise op on Python numbers, whose types in the language are `types`."""
    if types[0].kind in ("index", "bool") and (index_meaning := op.info.index_meaning):
        return int(index_meaning(*values))
    if op == Op.SELECT:
        return values[1] if values[0] else values[2]
    if op == Op.CAST and types[0].kind != "float" and type.kind not in ("float", "bool"):
        return values[0] if type.kind == "index" else (values[0] - type.low) % (1 << type.width) + type.low
    with np.errstate(all="ignore"):
        result = apply(op, type, [np.array([value], t.dtype) for t, value in zip(types, values)]).item()
    return int(result) if type.kind == "bool" else result


class Evaluator:
    """Computes nodes that read no memory, as Python numbers, and remembers what it has computed.

    `known` maps the `attr` of each arg and var to its value.
    """

    def __init__(self, known: Mapping[Any, Any]) -> None:
        self.known = known
        self._values: dict[Node, Any] = {}

    def __call__(self, root: Node) -> Any:
        values = self._values
        if root not in values:
            for node in walk([root], lambda n: n not in values):
                operands = [values[arg] for arg in node.args]
                if node.op.info.meaning:
                    value = apply_to_numbers(node.op, node.type, [arg.type for arg in node.args], operands)
                elif node.op == Op.SUM:
                    value = sum(map(int.__mul__, node.attr[0], operands)) + node.attr[1]
                elif node.op == Op.CONST:
                    value = node.attr
                else:
                    assert node.op in (Op.ARG, Op.VAR), f"the host cannot compute {node!r}"
                    value = self.known[node.attr]
                values[node] = value
        return values[root]
