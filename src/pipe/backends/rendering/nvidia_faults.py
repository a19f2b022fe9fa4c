"""Finds the operands that NVIDIA's compiler, for OpenCL and CUDA alike, must not see through."""

from __future__ import annotations

from pipe.backends.rendering.c_writer import argument_type
from pipe.ir.linear import terms_of
from pipe.ir.node import Node, walk
from pipe.ir.ops import Op
from pipe.ir.types import I8, I16, INDEX
from pipe.lower.program import Block, For, If, Let, nodes_in, own_nodes, statements

_SIGN_BLIND = {Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.SHL, Op.AND, Op.OR, Op.XOR, Op.NOT, Op.SELECT, Op.SHUFFLE}


def _reads_sign(value: Node) -> bool:
    """Whether an op needs more of a narrow operand than its own bits."""
    if value.op == Op.CAST:
        return value.type.is_float() or value.type.width > value.args[0].type.width
    return value.op not in _SIGN_BLIND


def _may_be_negated_minimum(value: Node) -> bool:
    """Whether a value is a narrow integer that the kernel may have computed by negating the least one."""
    source = value.args[0] if value.op == Op.SHUFFLE and len(value.args) == 1 else value
    is_computed = (
        source.ref.memory == "private" if source.op == Op.LOAD else source.op not in (Op.CONST, Op.ARG)
    )
    return value.type in (I8, I16) and value.range[0] == value.type.low and is_computed


def _may_be_negation(value: Node) -> bool:
    """Whether a driver may reduce a value to `-a`, if only by unrolling a loop."""
    match value.op:
        case Op.CAST:
            return _may_be_negation(value.args[0])
        case Op.SUM:
            rests = [value + atom for atom, factor in terms_of(value)[0].items() if factor == -1]
            return any(_is_small_counter(rest) for rest in rests)
        case Op.SUB:
            return _is_small_counter(value.args[0])
        case Op.MUL:
            return any(map(_may_become_minus_one, value.args))
    return value.op == Op.NEG


def _may_become_minus_one(factor: Node) -> bool:
    """Whether a factor is -1, or is made from nothing but the counters of short loops and may be so."""
    leaves = (part for part in walk([factor]) if part.op in (Op.VAR, Op.ARG, Op.LOAD))
    is_known = all(part.op == Op.VAR and _is_small_counter(part) for part in leaves)
    minus_one = factor.type.high if factor.type.is_uint() else -1
    return is_known and not factor.type.is_float() and factor.range[0] <= minus_one <= factor.range[1]


def _is_small_counter(value: Node) -> bool:
    return not value.type.is_float() and -128 < value.range[0] <= 0 <= value.range[1] < 128


def _widens_a_byte(value: Node) -> bool:
    return value.op == Op.CAST and not value.type.is_float() and value.args[0].type.width == 8


def _is_third_byte(value: Node) -> bool:
    """Whether a value is the third byte in a word of a vector."""
    is_lane = value.op == Op.SHUFFLE and value.type.lanes == 1
    return is_lane and value.type.width == 8 and value.attr[0] % 4 == 2


def multiplies_bytes(body: Block) -> bool:
    return any(_widens_a_byte(arg) for each in nodes_in(body) if each.op == Op.MUL for arg in each.args)


def loop_indices(body: Block) -> set[Node]:
    """Gives the indices that the compiler may work out afresh, for a loop's count or its pointers."""
    everything = list(statements(body))
    looped = statements(tuple(each for each in everything if isinstance(each, For) and each.kind == "serial"))
    uses = (*(each for each in everything if isinstance(each, For | Let)), *looped)
    parts = walk(root for each in uses if not isinstance(each, If) for root in own_nodes(each))
    return {part for part in parts if part.type is INDEX}


def is_miscompiled(value: Node, operand: Node, wide: bool, has_byte_products: bool, in_loop: bool) -> bool:
    """Whether the compiler may get an op wrong, unless this operand is made opaque to it.

    `in_loop` says that the op is among the `loop_indices`.
    """
    if value.type.is_float() and value.op != Op.CAST:
        return False
    is_narrow = not value.type.is_bool() and argument_type(value.type, wide).width <= 32
    return (
        # It moves a narrow negation past a sign extension, so -(-32768) does not wrap.
        (_reads_sign(value) and _may_be_negated_minimum(operand))
        # It drops a negation from the minimum or maximum of three.
        or (value.op in (Op.MIN, Op.MAX) and is_narrow and _may_be_negation(operand))
        # In a loop's indices, it first makes the minimum of three a maximum of their negations.
        or (value.op == operand.op == Op.MIN and is_narrow and in_loop)
        # It takes a whole word for its first and third bytes in a dot product.
        or (has_byte_products and _widens_a_byte(value) and _is_third_byte(operand))
    )
