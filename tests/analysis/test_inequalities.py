import numpy as np
from hypothesis import given

from pipe.analysis.inequalities import proves_at_most, slacks, solve, upper_bound
from pipe.ir.node import var
from pipe.ir.ops import Op
from pipe.ir.ranges import COORDINATES
from pipe.ir.simplify import compare, maximum, minimum
from tests.ir.strategies import every_point, index, index_vars, rngs, simplified, thorough, value_of


@thorough
@given(rngs)
def test_an_upper_bound_is_never_exceeded(rng):
    variables = index_vars(rng)
    value = simplified(index(rng, 3, variables)) - simplified(index(rng, 3, variables))
    assert value_of(value, every_point(variables)).max() <= upper_bound(value) <= value.range[1], value


def test_upper_bounds_see_through_the_ends_of_tiles():
    x, w = var("x", limits=COORDINATES), var("w", limits=COORDINATES)
    assert upper_bound(minimum(x + 8, w) - x) == 8
    assert upper_bound((x + 7) // 2 - x // 2) == 4
    assert upper_bound(maximum(minimum(x + 3, w), 0) - maximum(minimum(x, w), 0)) == 3
    assert not proves_at_most(x, w)


@thorough
@given(rngs)
def test_slacks_are_not_negative_just_where_a_comparison_holds(rng):
    variables = index_vars(rng)
    condition = compare(
        rng.choice([Op.LT, Op.LE, Op.EQ]), *(simplified(index(rng, 2, variables)) for _ in "ab")
    )
    if condition.op != Op.CONST:
        points = every_point(variables)
        holds = np.all([value_of(slack, points) >= 0 for slack in slacks(condition)], axis=0)
        assert (holds == value_of(condition, points)).all(), condition


@thorough
@given(rngs)
def test_a_solution_holds_just_where_the_inequality_does(rng):
    x, *others = variables = index_vars(rng)
    slack = x
    for _ in range(rng.randint(1, 3)):
        slack = (slack * rng.choice([1, 1, -1, 2, -3]) + simplified(index(rng, 1, others))) // rng.choice(
            [1, 2, 3]
        )
    solution, points = solve(slack, "x"), every_point(variables)
    for side, limit in solution or ():
        assert "x" not in limit.free
        within = value_of(x >= limit if side == "low" else x <= limit, points)
        assert (within == (value_of(slack, points) >= 0)).all(), (slack, side, limit)


def test_what_can_be_solved():
    x, w = var("x", limits=COORDINATES), var("w", limits=COORDINATES)
    assert solve(w - 1 - (x + 2), "x") == [("high", w - 3)]
    assert solve(x // 2 - 3, "x") == [("low", x - x + 6)]
    assert solve(x % 2, "x") is None
