"""The NumPy rules, against the same rules in Python's unbounded integers."""

import math

import numpy as np
import pytest

from pipe.ir.evaluate import apply
from pipe.ir.ops import Op
from pipe.ir.types import I8, U8
from tests.ir.strategies import FLOATS, INTEGERS


def shifted_left(a, steps):
    return a << min(steps, 64) if steps >= 0 else a >> min(-steps, 64)


RULES = {
    Op.ADD: lambda a, b: a + b,
    Op.SUB: lambda a, b: a - b,
    Op.MUL: lambda a, b: a * b,
    Op.DIV: lambda a, b: (a - a % abs(b)) // b if b else 0,
    Op.MOD: lambda a, b: a % abs(b) if b else 0,
    Op.SHL: shifted_left,
    Op.SHR: lambda a, b: shifted_left(a, -b),
}


def awkward(type):
    near = [0, type.low, type.high, type.high // 2, type.width, -type.width, 100]
    values = {middle + step for middle in near for step in range(-3, 4)}
    return (
        range(type.low, type.high + 1)
        if type in (I8, U8)
        else [v for v in values if type.low <= v <= type.high]
    )


@pytest.mark.parametrize("type", INTEGERS, ids=repr)
@pytest.mark.parametrize("op", RULES)
def test_integer_ops_wrap(op, type):
    pairs = [(a, b) for a in awkward(type) for b in awkward(type)]
    with np.errstate(all="ignore"):
        actual = apply(op, type, list(np.array(pairs, type.dtype).T))
    assert actual.tolist() == [(RULES[op](a, b) - type.low) % 2**type.width + type.low for a, b in pairs]


@pytest.mark.parametrize("type", INTEGERS, ids=repr)
@pytest.mark.parametrize("source", FLOATS, ids=repr)
def test_floats_saturate_toward_zero(source, type):
    with np.errstate(all="ignore"):
        values = np.array([*awkward(type), 0.9, -0.9, -1.5, math.inf, -math.inf], float).astype(source.dtype)
        values = np.concatenate([values, np.nextafter(values, source.dtype.type(0))])
        actual = apply(Op.CAST, type, [np.append(values, source.dtype.type("nan"))])
    assert actual.tolist() == [*(int(min(max(v, type.low), type.high)) for v in values.tolist()), 0]
