"""The values of nodes that read no memory, as Python numbers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pipe.ir.node import Node, walk
from pipe.ir.ops import Op
from pipe.ir.semantics import apply_to_numbers


class Evaluator:
    """Evaluates nodes, given their args and vars by name. Shared operands are evaluated once."""

    def __init__(self, known: Mapping[Any, Any]) -> None:
        self.known = known
        self._values: dict[Node, Any] = {}

    def __call__(self, root: Node) -> Any:
        values = self._values
        if root not in values:
            for node in walk([root], lambda n: n not in values):
                operands = [values[arg] for arg in node.args]
                if node.op == Op.CONST:
                    value = node.attr
                elif node.op in (Op.ARG, Op.VAR):
                    value = self.known[node.attr]
                elif node.op == Op.SUM:
                    value = sum(map(int.__mul__, node.attr[0], operands)) + node.attr[1]
                else:
                    value = apply_to_numbers(node.op, node.type, [arg.type for arg in node.args], operands)
                values[node] = value
        return values[root]
