"""The op table: every operation that a Node can hold, and all that the compiler knows about each.

A new op needs a row here and a spelling in each renderer. The reference backend, constant folding, range
analysis, bounds inference, gradients, the verifier, the printer and the cost models all work from its row.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from pipe.ir import derivative_rules, range_rules, semantics, type_rules
from pipe.ir.derivative_rules import DerivativeRule
from pipe.ir.range_rules import Range, RangeRule
from pipe.ir.type_rules import TypeRule
from pipe.ir.types import Type


@dataclass(frozen=True, slots=True)
class OpInfo:
    """One row of the op table. The defaults claim nothing, so leaving a column out is always safe."""

    name: str
    """How the op is printed. Export manifests and the keys of tuned schedules hold it, so it must stay."""
    type_rule: TypeRule
    """How many operands the op takes, and which operand and result types are valid."""
    meaning: Callable[..., Any] | None = None
    """The NumPy function that defines an elementwise op. Leaves, reads and vector ops have none."""
    index_meaning: Callable[..., Any] | None = None
    """The same function on Python integers, which is faster, and right for indices since they never wrap."""
    converts: bool = False
    """Whether the op is a conversion, whose `meaning` takes the result type as its last argument."""

    range: RangeRule | None = None
    """Computes constant bounds of the result, before wrapping or rounding, from those of the operands."""
    float_range: RangeRule | None = None
    """Replaces `range` when the result is a float."""
    selects: bool = False
    """Whether the result is always one of the operands' values, so that nothing is rounded."""
    counts_bits: bool = False
    """Whether the result lies between 0 and the width of its type."""
    increasing: bool = False
    """Whether the result never falls when an operand rises. Bounds inference then needs no rule for it."""
    domain_min: float | None = None
    """For an increasing op, the operand below which the result is NaN."""
    codomain: Range | None = None
    """Bounds that hold for the result at any finite operand, such as -1 and 1 for the sine."""

    derivative: DerivativeRule | None = None
    """Lists the partial derivatives of a float result. Without it, no gradient passes through the op."""

    commutative: bool = False
    identity: Callable[[Type], float] | None = None
    """For an associative op, gives the value of a type that leaves the other operand unchanged."""
    comparison: bool = False
    transcendental: bool = False
    """Whether the op comes from a math library, so that its last bits may differ between devices."""

    infix: str | None = None
    """The operator that Python, C and GLSL write between the operands."""
    cpu_cost: float = 1
    """The time that the op takes on a CPU, where an addition takes 1."""
    gpu_cost: float = 1
    """The number of instructions that the op takes on a GPU."""


def _comparison(name: str, infix: str, function: Callable[..., Any], **more: Any) -> OpInfo:
    return OpInfo(name, type_rules.COMPARISON, function, function, comparison=True, infix=infix, **more)


def _rounding(name: str, meaning: Callable[..., Any]) -> OpInfo:
    return OpInfo(
        name,
        type_rules.floats(1),
        meaning,
        range=range_rules.whole,
        increasing=True,
        derivative=derivative_rules.flat,
    )


def _transcendental(
    name: str, ufunc: np.ufunc, derivative: DerivativeRule, cpu: float, gpu: float = 40, **more: Any
) -> OpInfo:
    """Makes the row of a math function. Its cost on a CPU is that of its polynomial."""
    type_rule, meaning = type_rules.floats(ufunc.nin), semantics.in_double(ufunc)
    return OpInfo(
        name,
        type_rule,
        meaning,
        derivative=derivative,
        transcendental=True,
        cpu_cost=cpu,
        gpu_cost=gpu,
        **more,
    )


class Op(StrEnum):
    """The operation of a Node. It prints as its name, and `op.info` is its row of the table."""

    info: OpInfo

    def __new__(cls, info: OpInfo) -> Op:
        op = str.__new__(cls, info.name)
        op._value_, op.info = info.name, info
        return op

    # Leaves and reads. Each type rule says what the node's `attr` and `ref` hold.
    CONST = OpInfo("const", type_rules.CONSTANT)
    VAR = OpInfo("var", type_rules.VARIABLE, gpu_cost=0)
    """A coordinate, a loop variable or a local."""
    ARG = OpInfo("arg", type_rules.ARGUMENT)
    """A number that the host knows before anything runs."""
    CALL = OpInfo("call", type_rules.CALL, gpu_cost=0)
    """A read of a stage or an image, at the coordinates that are its operands."""
    LOAD = OpInfo("load", type_rules.LOAD)
    """A read of a buffer. Lowering turns calls into loads."""
    SUM = OpInfo("sum", type_rules.LINEAR_FORM)
    """An index in canonical form: a constant plus whole multiples of the operands."""

    # What only the user's own expressions hold. Each is replaced before the pipeline is scheduled.
    RVAR = OpInfo("rvar", type_rules.REDUCTION_VARIABLE)
    PARAM = OpInfo("param", type_rules.PARAMETER)
    SIZE = OpInfo("size", type_rules.IMAGE_SIZE)
    RANDOM = OpInfo("random", type_rules.RANDOM_DRAW)
    AXES_ARE_REVERSED = OpInfo("axes_are_reversed", type_rules.FLAG)
    PROBE = OpInfo("probe", type_rules.PROBE)
    """A value, with something to print or to require where it is used."""
    STRICT_FLOAT = OpInfo("strict_float", type_rules.any_type(1))
    UNDEF = OpInfo("undef", type_rules.any_type(0))
    INITIAL = OpInfo("initial", type_rules.INITIAL_VALUE)
    """What a stage's memory holds before a pure definition that leaves it undefined."""

    # Conversions.
    CAST = OpInfo(
        "cast",
        type_rules.CAST,
        semantics.cast,
        converts=True,
        range=range_rules.same,
        derivative=derivative_rules.same,
    )
    REINTERPRET = OpInfo(
        "reinterpret", type_rules.REINTERPRET, semantics.reinterpret, converts=True, cpu_cost=0, gpu_cost=0
    )

    # Arithmetic. Integers wrap, and their division is Euclidean.
    ADD = OpInfo(
        "add",
        type_rules.numbers(2),
        np.add,
        operator.add,
        range=range_rules.add,
        derivative=derivative_rules.add,
        increasing=True,
        commutative=True,
        identity=lambda _: 0,
        infix="+",
    )
    SUB = OpInfo(
        "sub",
        type_rules.numbers(2),
        np.subtract,
        operator.sub,
        range=range_rules.subtract,
        derivative=derivative_rules.subtract,
        infix="-",
    )
    MUL = OpInfo(
        "mul",
        type_rules.numbers(2),
        np.multiply,
        operator.mul,
        range=range_rules.multiply,
        derivative=derivative_rules.multiply,
        commutative=True,
        identity=lambda _: 1,
        infix="*",
        cpu_cost=0.5,
    )
    DIV = OpInfo(
        "div",
        type_rules.numbers(2),
        semantics.quotient,
        semantics.index_quotient,
        range=range_rules.quotient,
        float_range=range_rules.float_quotient,
        derivative=derivative_rules.quotient,
        infix="/",
        cpu_cost=6,
        gpu_cost=8,
    )
    MOD = OpInfo(
        "mod",
        type_rules.numbers(2),
        semantics.remainder,
        semantics.index_remainder,
        range=range_rules.remainder,
        float_range=range_rules.unknown,
        derivative=derivative_rules.remainder,
        infix="%",
        cpu_cost=8,
        gpu_cost=12,
    )
    NEG = OpInfo(
        "neg",
        type_rules.numbers(1),
        np.negative,
        range=range_rules.negate,
        derivative=derivative_rules.negate,
    )
    ABS = OpInfo(
        "abs", type_rules.MAGNITUDE, np.abs, range=range_rules.absolute, derivative=derivative_rules.absolute
    )
    MIN = OpInfo(
        "min",
        type_rules.any_type(2),
        np.fmin,
        min,
        range=range_rules.minimum,
        derivative=derivative_rules.minimum,
        selects=True,
        increasing=True,
        commutative=True,
        identity=lambda type: type.high,
    )
    MAX = OpInfo(
        "max",
        type_rules.any_type(2),
        np.fmax,
        max,
        range=range_rules.maximum,
        derivative=derivative_rules.maximum,
        selects=True,
        increasing=True,
        commutative=True,
        identity=lambda type: type.low,
    )

    # Comparisons and choice. `a > b` is stored as `b < a`.
    LT = _comparison("lt", "<", operator.lt)
    LE = _comparison("le", "<=", operator.le)
    EQ = _comparison("eq", "==", operator.eq, commutative=True)
    NE = _comparison("ne", "!=", operator.ne, commutative=True)
    SELECT = OpInfo(
        "select",
        type_rules.SELECT,
        np.where,
        range=range_rules.select,
        derivative=derivative_rules.select,
        selects=True,
    )

    # Bits, and the logic of Bools.
    AND = OpInfo(
        "and",
        type_rules.bits(2),
        np.bitwise_and,
        range=range_rules.bitwise_and,
        commutative=True,
        identity=lambda _: -1,
        infix="&",
    )
    OR = OpInfo(
        "or",
        type_rules.bits(2),
        np.bitwise_or,
        range=range_rules.bitwise_or,
        commutative=True,
        identity=lambda _: 0,
        infix="|",
    )
    XOR = OpInfo(
        "xor",
        type_rules.bits(2),
        np.bitwise_xor,
        range=range_rules.bitwise_or,
        commutative=True,
        identity=lambda _: 0,
        infix="^",
    )
    NOT = OpInfo("not", type_rules.bits(1), np.invert)
    SHL = OpInfo("shl", type_rules.SHIFT, semantics.shift_left, range=range_rules.shift_left, infix="<<")
    SHR = OpInfo("shr", type_rules.SHIFT, semantics.shift_right, range=range_rules.shift_right, infix=">>")
    POPCOUNT = OpInfo("popcount", type_rules.bits(1), semantics.popcount, counts_bits=True)
    CLZ = OpInfo("clz", type_rules.bits(1), semantics.leading_zeros, counts_bits=True)

    # Functions of floats.
    FLOOR = _rounding("floor", np.floor)
    CEIL = _rounding("ceil", np.ceil)
    ROUND = _rounding("round", np.rint)
    TRUNC = _rounding("trunc", np.trunc)
    SQRT = OpInfo(
        "sqrt",
        type_rules.floats(1),
        np.sqrt,
        increasing=True,
        domain_min=0,
        derivative=derivative_rules.sqrt,
        cpu_cost=6,
        gpu_cost=6,
    )
    FMA = OpInfo(
        "fma",
        type_rules.floats(3),
        semantics.multiply_add,
        range=range_rules.multiply_add,
        derivative=derivative_rules.multiply_add,
    )
    EXP = _transcendental("exp", np.exp, derivative_rules.exp, cpu=18, gpu=10, increasing=True)
    LOG = _transcendental("log", np.log, derivative_rules.log, cpu=22, gpu=25)
    EXP2 = _transcendental("exp2", np.exp2, derivative_rules.exp2, cpu=16, gpu=10, increasing=True)
    LOG2 = _transcendental("log2", np.log2, derivative_rules.log2, cpu=22, gpu=25)
    CBRT = _transcendental("cbrt", np.cbrt, derivative_rules.cbrt, cpu=55, increasing=True)
    POW = _transcendental("pow", np.pow, derivative_rules.power, cpu=80, gpu=70)
    SIN = _transcendental("sin", np.sin, derivative_rules.sin, cpu=75, codomain=(-1, 1))
    COS = _transcendental("cos", np.cos, derivative_rules.cos, cpu=75, codomain=(-1, 1))
    TAN = _transcendental("tan", np.tan, derivative_rules.tan, cpu=85)
    ASIN = _transcendental("asin", np.asin, derivative_rules.asin, cpu=28)
    ACOS = _transcendental("acos", np.acos, derivative_rules.acos, cpu=28)
    ATAN = _transcendental("atan", np.atan, derivative_rules.atan, cpu=30, increasing=True)
    ATAN2 = _transcendental("atan2", np.atan2, derivative_rules.atan2, cpu=34)
    SINH = _transcendental("sinh", np.sinh, derivative_rules.sinh, cpu=38, increasing=True)
    COSH = _transcendental("cosh", np.cosh, derivative_rules.cosh, cpu=30)
    TANH = _transcendental("tanh", np.tanh, derivative_rules.tanh, cpu=34, increasing=True)
    HYPOT = _transcendental("hypot", np.hypot, derivative_rules.hypot, cpu=30)
    FAST_EXP = _transcendental("fast_exp", np.exp, derivative_rules.exp, cpu=11, gpu=3, increasing=True)
    FAST_LOG = _transcendental("fast_log", np.log, derivative_rules.log, cpu=14, gpu=25)
    FAST_POW = _transcendental("fast_pow", np.pow, derivative_rules.power, cpu=26, gpu=70)

    # What only lowered code holds.
    BROADCAST = OpInfo("broadcast", type_rules.BROADCAST, range=range_rules.same, selects=True)
    """A vector with its one operand in every lane."""
    SHUFFLE = OpInfo("shuffle", type_rules.SHUFFLE, range=range_rules.union, selects=True)
    """A choice among the lanes of its operands, which are numbered end to end."""
    PERMUTE = OpInfo("permute", type_rules.PERMUTE)
    """The lanes of one vector that the lanes of another give the numbers of."""
    IOTA = OpInfo("iota", type_rules.IOTA)
    """The vector 0, 1, 2 and so on."""
    LANE = OpInfo("lane", type_rules.LANE)
    """One lane of a vector."""
    ALL = OpInfo("all", type_rules.ALL_LANES)
    """Whether a condition holds in every lane."""
    SAD = OpInfo("sad", type_rules.ADJACENT_LANES)
    """The sum of the absolute differences of two vectors, over each group of adjacent lanes."""
    DOT = OpInfo("dot", type_rules.ADJACENT_LANES)
    """The sum of the products of two vectors, over each group of adjacent lanes."""
    TOGETHER = OpInfo("together", type_rules.any_type(None))
    """The values that one store writes side by side. It exists only while a loop is being vectorised."""
    SATURATE = OpInfo("saturate", type_rules.CAST)
    """A device's own saturating conversion to an integer."""
    GLSL = OpInfo("glsl", type_rules.FUNCTION_CALL)
    """A call of a GLSL function."""


COMPARISONS = tuple(op for op in Op if op.info.comparison)
TRANSCENDENTALS = tuple(op for op in Op if op.info.transcendental)
