import numpy as np
from hypothesis import given

from pipe.analysis.guards import guards_of, narrow
from pipe.analysis.intervals import Intervals
from pipe.analysis.regions import Interval, Region, hull
from pipe.ir.node import TRUE, const, node, var, walk
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.ranges import COORDINATES
from pipe.ir.simplify import cast, clamp, compare, select
from pipe.ir.types import I32, INDEX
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
    value_of,
    values_of,
)


def symbolic_scope(rng):
    """x runs between ends that depend on w, and y between constants. Gives every point that is inside."""
    x, y, w = variables = index_vars(rng)
    low = rng.choice([const(x.range[0]), clamp(w, *x.range), clamp(w // 2 - 1, *x.range)])
    high = rng.choice([const(x.range[1]), clamp(low + rng.randint(0, 5), *x.range)])
    points = every_point(variables)
    inside = value_of((low <= x) & (x <= high), points)
    scope = {"x": Interval(low, high), "y": Interval(*map(const, y.range))}
    return variables, scope, {name: column[inside] for name, column in points.items()}


def assert_within(interval, values, points, what):
    low, high = (value_of(end, points).astype(object) for end in interval)
    values = np.broadcast_to(values, low.shape).astype(object)
    assert not ((values < low) | (values > high)).any(), (what, interval)


@thorough
@given(rngs)
def test_an_index_stays_within_its_interval(rng):
    variables, scope, points = symbolic_scope(rng)
    value = simplified(index(rng, 4, variables))
    interval = Intervals(scope)(value)
    assert all(end.free <= {"w"} for end in interval)
    assert_within(interval, value_of(value, points), points, value)


class ValuesOfCoordinates(Values):
    """Its leaves are coordinates, pixels, and Params."""

    def __init__(self, rng, coordinates):
        super().__init__(rng, functions=[Op.EXP, Op.SIN, Op.TANH, Op.ATAN, Op.LOG])
        self.coordinates = coordinates

    def shapes(self, type):
        shapes = super().shapes(type)
        return [shape for shape in shapes if shape[0] != Op.CAST or self.rng.random() < 0.3]

    def variable(self, type):
        leaf, kind = super().variable(type), self.rng.choice(["coordinate", "coordinate", "pixel", "param"])
        if kind == "coordinate":
            return cast(type, cast(I32, self.rng.choice(self.coordinates)))
        return leaf if kind == "pixel" else node(Op.ARG, type, attr=(leaf.attr,), limits=leaf.limits)


@thorough
@given(rngs)
def test_integers_of_every_origin_stay_within_their_intervals(rng):
    variables, scope, points = symbolic_scope(rng)
    make, type = ValuesOfCoordinates(rng, variables), rng.choice([*TYPES, *FLOATS * 5])
    inner = make(type, rng.randint(1, 4))
    if type.is_float():  # The offset moves the interval off 0, where a NaN lands.
        inner = node(Op.ADD, type, [inner, const(rng.choice([0, 40]), type)])
    value = simplified(node(Op.CAST, I32, [inner]))
    count = len(points["x"])
    for leaf in walk([value]):
        if leaf.op in (Op.VAR, Op.ARG) and leaf.type is not INDEX:
            points[leaf.attr] = np.resize(some_points(rng, var("v", leaf.type, leaf.limits))["v"], count)
            scope |= {leaf.attr: None} if leaf.op == Op.VAR else {}
    intervals = Intervals(scope)
    for part, values in values_of(value, points).items():
        if not part.type.is_float() and part.type.width < 64:
            assert_within(intervals(part), values, points, part)


def condition(rng, variables, depth):
    if depth:
        a, b = (condition(rng, variables, depth - rng.randint(0, 1) - 1 if depth > 1 else 0) for _ in "ab")
        return rng.choice([a & b, a & b, a | b, ~(a & b), ~a, a ^ b])
    x, y, w = variables
    left = rng.choice([x, x + 2, y, y - 1, 3 - x, x * 2, x % 3, x + y, w])
    return compare(
        rng.choice(COMPARISONS), *rng.sample([left, rng.choice([const(rng.randint(-4, 9)), w])], 2)
    )


@thorough
@given(rngs)
def test_a_guard_keeps_every_point_where_its_condition_holds(rng):
    variables, scope, points = symbolic_scope(rng)
    test = condition(rng, variables, rng.randint(0, 3))
    for guard, holds in zip(guards_of(test), [value_of(test, points), ~value_of(test, points)]):
        assert value_of(guard, points)[holds].all(), (test, guard)
        spans, used = narrow(scope, guard)
        if holds.any():
            kept = {name: column[holds] for name, column in points.items()}
            assert value_of(used, kept).all(), (test, used)
            for name, span in spans.items():
                assert_within(span, kept[name], kept, test)


@thorough
@given(rngs)
def test_a_hull_is_the_least_box_around_the_regions_in_use(rng):
    variables = index_vars(rng)
    points, tests = every_point(variables), [condition(rng, variables, 0) for _ in range(3)]
    regions = []
    for _ in range(rng.randint(2, 4)):
        low, used = simplified(index(rng, 1, variables)), rng.choice([TRUE, *tests])
        regions.append(Region((Interval(low, low + rng.randint(0, 4)),), used & rng.choice([TRUE, *tests])))
    whole = hull(regions)
    used = np.array([value_of(region.used, points) for region in regions])
    assert (value_of(whole.used, points) == used.any(0)).all()
    for side, extreme, unused in ((0, np.min, 999), (1, np.max, -999)):
        ends = np.where(used, [value_of(region.spans[0][side], points) for region in regions], unused)
        assert (value_of(whole.spans[0][side], points) == extreme(ends, axis=0))[used.any(0)].all()


def test_intervals_are_tight_for_stencils_resampling_and_guards():
    x, w = var("x", limits=COORDINATES), var("w", limits=(2, 1 << 20))
    intervals = Intervals({"x": Interval(const(0), w - 1)})
    assert intervals(2 * x + 1) == (const(1), 2 * w - 1)
    assert intervals((x - 1) // 2) == (const(-1), w // 2 - 1)
    assert intervals(select(x > 0, x - 1, 0)) == (const(0), w - 2)
