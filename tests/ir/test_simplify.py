import numpy as np
from hypothesis import given

from pipe.ir import linear
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import const, var
from pipe.ir.simplify import maximum, minimum
from tests.ir.strategies import (
    TYPES,
    Values,
    every_point,
    index,
    index_vars,
    rngs,
    simplified,
    some_points,
    thorough,
    value_of,
)


@thorough
@given(rngs)
def test_simplifying_keeps_every_value(rng):
    original = Values(rng)(rng.choice(TYPES), rng.randint(1, 4))
    points, simple = some_points(rng, original), simplified(original)
    assert simple.type is original.type
    np.testing.assert_array_equal(
        value_of(simple, points), value_of(original, points), f"{original}\n{simple}"
    )


@thorough
@given(rngs)
def test_the_algebra_of_indices_keeps_every_value(rng):
    variables = index_vars(rng)
    original, points = index(rng, 4, variables), every_point(variables)
    simple = simplified(original)
    np.testing.assert_array_equal(
        value_of(simple, points), value_of(original, points), f"{original}\n{simple}"
    )


@thorough
@given(rngs)
def test_known_factors_and_differences_hold(rng):
    variables = index_vars(rng)
    a, b = (simplified(index(rng, 3, variables)) for _ in range(2))
    points, factor = every_point(variables), linear.known_factor(a)
    assert not (value_of(a, points) % factor if factor else value_of(a, points)).any(), a
    low, high = linear.difference_range(a, b)
    difference = value_of(a, points) - value_of(b, points)
    assert low <= difference.min() and difference.max() <= high, (a, b)


@thorough
@given(rngs)
def test_the_host_computes_what_the_reference_does(rng):
    if rng.random() < 0.5:
        root = Values(rng)(rng.choice(TYPES), rng.randint(1, 3))
    else:
        root = simplified(index(rng, 3, index_vars(rng)))
    points = some_points(rng, root)
    for i, expected in enumerate(value_of(root, points)[:4]):
        actual = Evaluator({name: column.tolist()[i] for name, column in points.items()})(root)
        np.testing.assert_equal(actual + 0, expected.item() + 0, repr(root))


def test_equal_indices_are_one_node():
    x, y = var("x"), var("y")
    assert (x + 1) - 1 is x
    assert (x + y) * 2 - y is y + x + x
    assert (x * 4 + 5) // 4 is x + 1
    assert (x * 4 + 5) % 4 is const(1)
    assert x // 2 // 3 is x // 6
    assert x % 8 + x // 8 * 8 is x
    assert minimum(x + 1, y, x + 3) is minimum(y, x + 1)
    assert maximum(x, x - 1) is x
