"""Finds the operands that NVIDIA's compiler, for OpenCL and CUDA alike, must not see through."""

from __future__ import annotations

from pipe.backends.rendering.c_writer import argument_type
from pipe.ir.linear import terms_of
from pipe.ir.node import Node, is_const
from pipe.ir.ops import Op
from pipe.ir.types import I8, I16
from pipe.lower.program import Block, nodes_in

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
    return value.op == Op.NEG or (value.op == Op.MUL and is_const(value.args[1], -1))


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


def is_miscompiled(value: Node, operand: Node, wide: bool, has_byte_products: bool) -> bool:
    """Whether the compiler may get an op wrong, unless this operand is made opaque to it."""
    if value.type.is_float() and value.op != Op.CAST:
        return False
    is_narrow = not value.type.is_bool() and argument_type(value.type, wide).width <= 32
    return (
        # It moves a narrow negation past a sign extension, so -(-32768) does not wrap.
        (_reads_sign(value) and _may_be_negated_minimum(operand))
        # It drops a negation from the minimum or maximum of three.
        or (value.op in (Op.MIN, Op.MAX) and is_narrow and _may_be_negation(operand))
        # It takes a whole word for its first and third bytes in a dot product.
        or (has_byte_products and _widens_a_byte(value) and _is_third_byte(operand))
    )
