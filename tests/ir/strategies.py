"""Random nodes, built with no simplification, and their values by the op table's meanings alone."""

import itertools
import math
import os

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from pipe.ir import types
from pipe.ir.evaluate import apply
from pipe.ir.node import Rewriter, const, node, var, walk
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.simplify import remake
from pipe.ir.types import BOOL, F16, F32, F64, INDEX

INTEGERS = (types.U8, types.I8, types.U16, types.I16, types.U32, types.I32, types.U64, types.I64)
FLOATS = (F32, F16, F64)
TYPES = (*INTEGERS, *FLOATS, BOOL)
POINTS = 96

thorough = settings(
    max_examples=int(os.environ.get("PROPERTY_EXAMPLES", 300)),
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

# Drawing one seed is far quicker than drawing each choice, and gives deeper expressions.
rngs = st.randoms(use_true_random=True)


def number(rng, type):
    if type.is_float():
        info = np.finfo(type.dtype)
        rare = [-0.0, math.inf, -math.inf, math.nan, float(info.max), float(info.smallest_subnormal)]
        usual = [0.0, 1.0, -1.0, rng.randint(-20, 20) / 2, rng.uniform(-3, 3), rng.uniform(-300, 300)]
        return float(type.dtype.type(rng.choice(usual * 3 + rare)))
    power = 1 << rng.randrange(type.width)
    options = [0, 1, -1, rng.randint(-9, 9), rng.randint(0, 70), power, power - 1, type.low, type.high]
    return min(max(rng.choice([*options, rng.randint(type.low, type.high)]), type.low), type.high)


class Values:
    """Makes nodes of the language's own types, over vars that may promise a range."""

    def __init__(self, rng, functions=()):
        self.rng, self.made, self.functions = rng, {type: [] for type in TYPES}, functions
        self.favourites = rng.sample(TYPES, 3)

    def variable(self, type):
        ends = sorted(number(self.rng, type) for _ in range(2))
        limits = tuple(ends) if all(map(math.isfinite, ends)) and self.rng.random() < 0.7 else None
        return var(f"{types.short_name(type)}_{len(self.made[type])}", type, limits)

    def __call__(self, type, depth):
        rng, made = self.rng, self.made[type]
        if made and rng.random() < 0.15:
            return rng.choice(made)
        if depth <= 0:
            made.append(const(number(rng, type), type) if rng.random() < 0.4 else self.variable(type))
        else:
            op, operands = rng.choice(self.shapes(type))
            args = [self(of, depth - rng.choice([1, 1, 2, 9])) for of in operands]
            if len(operands) == 2 and operands[0] is type and rng.random() < 0.2:
                args = [node(op, type, args), const(number(rng, type), type)]
            made.append(node(op, type, args))
        return made[-1]

    def shapes(self, type):
        other = self.rng.choice(self.favourites)
        shapes = [(Op.SELECT, [BOOL, type, type]), (Op.MIN, [type] * 2), (Op.MAX, [type] * 2)]
        shapes += [(Op.CAST, [other]), (Op.CAST, [self.rng.choice(TYPES)])] * 2
        binary, unary = [Op.AND, Op.OR, Op.XOR], [Op.NOT, Op.NOT]
        if type is BOOL:
            shapes += [(op, [other] * 2) for op in COMPARISONS * 2]
        elif type.is_float():
            binary, unary = (
                [Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD],
                [Op.NEG, Op.ABS, Op.SQRT, Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC],
            )
            unary += self.functions
        else:
            binary += [Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD, Op.SHL, Op.SHR]
            unary = [Op.NOT, Op.NEG, Op.POPCOUNT, Op.CLZ]
            shapes += [(Op.REINTERPRET, [types.signed(type) if type.is_uint() else types.unsigned(type)])]
            shapes += [(Op.ABS, [types.signed(type)]), (Op.SHR, [type, types.signed(type)])] * type.is_uint()
        return shapes + [(op, [type] * 2) for op in binary] + [(op, [type]) for op in unary]


def index(rng, depth, leaves):
    """An index over `leaves`, small enough never to leave 64 bits."""
    if depth <= 0:
        return rng.choice(leaves) if rng.random() < 0.75 else const(rng.randint(-9, 12))
    a, b = (index(rng, depth - rng.choice([1, 1, 2]), leaves) for _ in range(2))
    k = const(rng.choice([2, 2, 3, 4, 4, 8, 1, 0, -1, -2, 6]))

    def op(name, *args):
        return node(name, INDEX, args)

    options = [op(name, a, b) for name in (Op.ADD, Op.ADD, Op.SUB, Op.SUB, Op.MIN, Op.MAX, Op.MIN, Op.MAX)]
    options += [op(name, a, k) for name in (Op.ADD, Op.MUL, Op.MUL, Op.DIV, Op.DIV, Op.MOD)]
    options += [op(rng.choice([Op.MUL, Op.DIV, Op.MOD]), a, rng.choice(leaves)), op(Op.NEG, a)]
    options += [op(Op.ADD, op(Op.MOD, a, k), op(Op.MUL, op(Op.DIV, rng.choice([a, a, b]), k), k))]
    options += [op(Op.SELECT, node(rng.choice(COMPARISONS), BOOL, [rng.choice(leaves), k]), a, b)]
    return rng.choice(options)


def index_vars(rng, names="xyw"):
    """Vars with few values each."""
    lows = [rng.choice([0, 0, 1, -5, -12, 3]) for _ in names]
    return [var(name, INDEX, (low, low + rng.choice([1, 3, 7, 13]))) for name, low in zip(names, lows)]


def every_point(variables):
    points = itertools.product(*(range(v.range[0], v.range[1] + 1) for v in variables))
    return {v.attr: np.array(column, np.int64) for v, column in zip(variables, zip(*points))}


def some_points(rng, root):
    """Values for the vars under `root` that keep their promises, and often lie at the ends."""

    def sample(leaf):
        value = number(rng, leaf.type)
        if leaf.limits is None or leaf.limits[0] <= value <= leaf.limits[1]:
            return value
        low, high = leaf.limits
        return rng.choice(
            [low, high, max(low, low / 2 + high / 2) if leaf.type.is_float() else rng.randint(low, high)]
        )

    leaves = [leaf for leaf in walk([root]) if leaf.op == Op.VAR]
    return {leaf.attr: np.array([sample(leaf) for _ in range(POINTS)], leaf.type.dtype) for leaf in leaves}


def values_of(root, points):
    """The array of values of each node under `root`."""
    known = {}
    with np.errstate(all="ignore"):
        for part in walk([root]):
            args = [known[arg] for arg in part.args]
            if part.op in (Op.VAR, Op.ARG):
                known[part] = points[part.attr]
            elif part.op == Op.CONST:
                known[part] = np.array([part.attr], part.type.dtype)
            elif part.op == Op.SUM:
                known[part] = sum(factor * arg for factor, arg in zip(part.attr[0], args)) + part.attr[1]
            else:
                known[part] = apply(part.op, part.type, args)
    return known


def value_of(root, points):
    count = max(map(len, points.values()), default=1)
    return np.broadcast_to(values_of(root, points)[root], count)


def simplified(root):
    return Rewriter(remake)(root)
