"""The kinds of read that the schedulers tell apart."""

from __future__ import annotations

from pipe.ir.linear import terms_of
from pipe.ir.node import Node, depends_on_data
from pipe.ir.ops import Op


def is_gather(read: Node) -> bool:
    return any(map(depends_on_data, read.args))


def has_edge_rule(read: Node) -> bool:
    """Whether a read's first coordinate is clamped, mirrored or wrapped."""
    return any(coord.op in (Op.MIN, Op.MAX, Op.SELECT, Op.MOD) for coord in read.args[:1])


def is_linear(read: Node) -> bool:
    """Whether a read's coordinates are sums of variables, so that neighbouring points' reads coincide."""
    return all(atom.op == Op.VAR or not atom.free for coord in read.args for atom in terms_of(coord)[0])
