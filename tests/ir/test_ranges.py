import numpy as np
from hypothesis import given

from pipe.ir.node import var
from pipe.ir.ranges import ANY_FLOAT, never_wraps
from pipe.ir.simplify import cast, clamp
from pipe.ir.types import F32, I32, U8, U16
from tests.ir.strategies import (
    FLOATS,
    TYPES,
    Values,
    every_point,
    index,
    index_vars,
    rngs,
    simplified,
    some_points,
    thorough,
    values_of,
)


def assert_ranges_hold(root, points):
    for part, values in values_of(root, points).items():
        low, high = part.range
        if not (part.type.is_float() and part.range == ANY_FLOAT):
            assert not np.isnan(values).any(), (part, part.range)
            assert low <= values.min().item() and values.max().item() <= high, (part, part.range)


@thorough
@given(rngs)
def test_values_stay_within_their_ranges(rng):
    root = Values(rng)(rng.choice(TYPES + FLOATS * 2), rng.randint(1, 4))
    points = some_points(rng, root)
    assert_ranges_hold(root, points)
    assert_ranges_hold(simplified(root), points)


@thorough
@given(rngs)
def test_indices_stay_within_their_ranges(rng):
    variables = index_vars(rng)
    assert_ranges_hold(simplified(index(rng, 4, variables)), every_point(variables))


def test_ranges_are_tight_where_code_depends_on_them():
    pixel = cast(U16, var("pixel", U8))
    assert (pixel * 3 + 1).range == (1, 766)
    assert never_wraps(pixel * 257)
    assert not never_wraps(pixel * 258)
    assert cast(I32, clamp(var("level", F32), 0, 7.5)).range == (0, 7)
