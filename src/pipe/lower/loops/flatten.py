"""Storage flattening: turns the coordinates of each load and store into one index into its buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pipe.ir.linear import combine
from pipe.ir.node import Node, Rewriter, with_args
from pipe.ir.ops import Op
from pipe.ir.simplify import remake
from pipe.lower.program import Block, Buffer, Statement, Store, rewrite, with_nodes


def _index(buffer: Buffer, coords: Sequence[Node]) -> Node:
    wrapped = [coord % buffer.folds[d] if d in buffer.folds else coord for d, coord in enumerate(coords)]
    return combine(
        [(buffer.offset, 1), *((coord * stride, 1) for coord, stride in zip(wrapped, buffer.strides))]
    )


def _loads() -> Rewriter:
    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        return with_args(old, [_index(old.ref, args)]) if old.op == Op.LOAD else remake(old, args)

    return Rewriter(rule, lambda value: any(isinstance(name, Buffer) for name in value.free))


def flattened(value: Node) -> Node:
    return _loads()(value)


def flatten_own(statement: Statement, loads: Rewriter | None = None) -> Block:
    """Flattens the loads and stores of a statement itself, but not those in its nested blocks."""
    if isinstance(statement, Store):
        statement = replace(statement, coords=(_index(statement.buffer, statement.coords),))
    return with_nodes(statement, loads or _loads())


def flatten(block: Block) -> Block:
    loads = _loads()
    return rewrite(block, lambda statement: flatten_own(statement, loads))
