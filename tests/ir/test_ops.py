"""Each row of the op table is complete, and what it claims is true of its own NumPy meaning."""

import itertools
import math

import numpy as np
import pytest

from pipe.ir.evaluate import apply
from pipe.ir.node import const, node, var
from pipe.ir.ops import Op
from pipe.ir.types import BOOL, F32, I8, INDEX, U8
from pipe.ir.verify import VerificationError, verify

LEAVES = "const var arg call load sum rvar param size random axes_are_reversed"
MARKS = "probe strict_float undef initial"
LOWERED = "broadcast shuffle permute iota lane all sad dot together saturate glsl"
SAMPLES = {
    U8: [0, 1, 2, 7, 100, 255],
    I8: [-128, -9, -1, 0, 1, 7, 127],
    F32: [-40, -2.5, -1, -0.5, 0, 0.5, 1, 1.5, 3, 40],
    INDEX: [-9, -2, 0, 1, 4, 1000],
}


def with_column(name):
    return pytest.mark.parametrize("op", [op for op in Op if getattr(op.info, name)], ids=str)


def types_taken(op):
    """The sample types that the op's type rule accepts as operands, each with the type of the result."""
    found = []
    for operand in SAMPLES:
        result = BOOL if op.info.comparison else operand
        try:
            verify([node(op, result, [var("v", operand)] * op.info.type_rule.arity)])
            found.append((operand, result))
        except VerificationError:
            pass
    assert found
    return found


def grid(type, count):
    return np.meshgrid(*[np.array(SAMPLES[type], type.dtype)] * count, indexing="ij")


@pytest.fixture(autouse=True)
def quiet_floats():
    with np.errstate(all="ignore"):
        yield


def test_every_op_has_a_row_under_its_own_name():
    for name, op in Op.__members__.items():
        assert op.info.name == f"{op}" == name.lower()


def test_every_elementwise_op_has_a_meaning_and_an_arity():
    assert {op for op in Op if op.info.meaning is None} == set(f"{LEAVES} {MARKS} {LOWERED}".split())
    assert all(op.info.type_rule.arity for op in Op if op.info.meaning)


@with_column("index_meaning")
def test_the_meaning_on_indices_is_the_numpy_meaning(op):
    expected = apply(op, INDEX, grid(INDEX, 2)).ravel().tolist()
    assert [op.info.index_meaning(*pair) for pair in itertools.product(SAMPLES[INDEX], repeat=2)] == expected


@with_column("commutative")
def test_commutative_ops_commute(op):
    for operand, result in types_taken(op):
        a, b = grid(operand, 2)
        np.testing.assert_array_equal(apply(op, result, [a, b]), apply(op, result, [b, a]))


@with_column("identity")
def test_ops_with_an_identity_have_it_and_associate(op):
    for type, _ in types_taken(op):
        a, b, c = grid(type, 3)
        identity = np.array([const(op.info.identity(type), type).attr], type.dtype)
        np.testing.assert_array_equal(apply(op, type, [a, identity]), a)
        left = apply(op, type, [apply(op, type, [a, b]), c])
        np.testing.assert_array_equal(left, apply(op, type, [a, apply(op, type, [b, c])]))


@with_column("increasing")
def test_increasing_ops_never_fall(op):
    operands = grid(F32, op.info.type_rule.arity)
    values = apply(op, F32, operands)
    least = -math.inf if op.info.domain_min is None else op.info.domain_min
    np.testing.assert_array_equal(np.isnan(values), operands[0] < least)
    assert not any((np.diff(values, axis=axis) < 0).any() for axis in range(values.ndim))


@with_column("codomain")
def test_results_stay_in_the_codomain(op):
    values, (low, high) = apply(op, F32, grid(F32, op.info.type_rule.arity)), op.info.codomain
    assert low <= values.min() and values.max() <= high
