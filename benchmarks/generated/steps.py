"""The steps that random pipelines are made of. Each takes a value, and defines the stages of the next."""

import math
import random
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

import pipe

At = Sequence[Any]


class Value(NamedTuple):
    read: Callable[..., pipe.Expr]
    extents: tuple[int, ...]
    dtype: Any

    def clamped(self, at: At, axes: Sequence[int]) -> pipe.Expr:
        return self.read(
            *(pipe.clamp(v, 0, self.extents[d] - 1) if d in axes else v for d, v in enumerate(at))
        )

    def widened(self, value: pipe.Expr) -> pipe.Expr:
        return pipe.cast({np.uint8: np.uint16, np.uint16: np.uint32}.get(self.dtype, np.float32), value)

    def rounded(self, value: pipe.Expr) -> pipe.Expr:
        return value if self.dtype == np.float32 else pipe.cast(self.dtype, pipe.clamp(value + 0.5, 0, 255))


def _with(at: At, changes: dict[int, Any]) -> list[Any]:
    return [changes.get(d, v) for d, v in enumerate(at)]


class Chain:
    """Makes a pipeline's stages. `channels` is the dimension that is no direction in space, if any."""

    def __init__(self, rng: random.Random, channels: int | None) -> None:
        self.rng, self.channels, self.earlier, self._count = rng, channels, list[Value](), 0

    def spatial(self, value: Value) -> list[int]:
        return [d for d in range(len(value.extents)) if d != self.channels]

    def func(self, name: str) -> pipe.Func:
        self._count += 1
        return pipe.Func(f"{name}_{self._count}")

    def stage(
        self, name: str, extents: Sequence[int], dtype: Any, define: Callable[[At], pipe.Expr]
    ) -> Value:
        """One stage in five lists its Vars in a random order."""
        f, at, order = self.func(name), pipe.vars("x y z")[: len(extents)], list(range(len(extents)))
        if self.rng.random() < 0.2:
            self.rng.shuffle(order)
        f[tuple(at[d] for d in order)] = pipe.cast(dtype, define(at))
        return Value(lambda *place: f[tuple(place[d] for d in order)], tuple(extents), dtype)

    def over(self, counts: Sequence[int], term: Callable[..., pipe.Expr], how: str = "sum") -> pipe.Expr:
        """Combines terms, with an RDom or written out."""
        if math.prod(counts) > 25 or self.rng.random() < 0.5:
            r = pipe.RDom([(0, count) for count in counts])
            inline = {"sum": pipe.sum, "min": pipe.minimum, "max": pipe.maximum}[how]
            return inline(term(*(r[d] for d in range(len(counts)))))
        combine = {"sum": lambda a, b: a + b, "min": pipe.min, "max": pipe.max}[how]
        return reduce(combine, (term(*steps[::-1]) for steps in np.ndindex(*counts[::-1])))

    def table(self, *extents: int) -> pipe.Buffer:
        weights = np.random.default_rng(self.rng.randrange(1000)).random(extents[::-1], np.float32)
        return pipe.Buffer(weights / np.float32(extents[0] / 2), axes="reversed")


def tone(chain: Chain, a: Value) -> Value:
    curves = lambda v: v * 0.8 + 0.1, pipe.sqrt, lambda v: v / (v + 1), lambda v: pipe.exp(v * -0.01)
    curve = chain.rng.choice(curves)
    return chain.stage("tone", a.extents, a.dtype, lambda at: a.rounded(curve(pipe.f32(a.read(*at)))))


def to_floats(chain: Chain, a: Value) -> Value:
    return chain.stage("floats", a.extents, np.float32, lambda at: a.read(*at) * 0.5)


def mix(chain: Chain, a: Value) -> Value:
    b = chain.rng.choice([each for each in chain.earlier if each.extents == a.extents])
    how = chain.rng.choice([pipe.max, pipe.absd, lambda p, q: pipe.select(p > q, p - q, q)])
    return chain.stage(
        "mix", a.extents, a.dtype, lambda at: how(a.read(*at), pipe.cast(a.dtype, b.read(*at)))
    )


def _window(chain: Chain, a: Value, axes: Sequence[int], side: int, how: str) -> Value:
    weights = chain.table(side ** len(axes)) if how == "weighted" else None

    def define(at: At) -> pipe.Expr:
        def tap(*steps: Any) -> pipe.Expr:
            value = a.clamped(_with(at, {d: at[d] + i - side // 2 for d, i in zip(axes, steps)}), axes)
            if weights is not None:
                return weights[sum(i * side**d for d, i in enumerate(steps))] * value
            return a.widened(value) if how == "mean" else value

        total = chain.over([side] * len(axes), tap, how if how in ("min", "max") else "sum")
        return total / side ** len(axes) if how == "mean" else total if weights is None else a.rounded(total)

    return chain.stage(how, a.extents, a.dtype, define)


def separable(chain: Chain, a: Value) -> Value:
    side, how = (
        chain.rng.choice([3, 3, 5, 7, 11, 21]),
        chain.rng.choice(["mean", "weighted", "weighted", "max"]),
    )
    axes = chain.spatial(a)
    return reduce(lambda v, d: _window(chain, v, [d], side, how), chain.rng.sample(axes, len(axes)), a)


def stencil(chain: Chain, a: Value) -> Value:
    axes = chain.spatial(a)
    side = chain.rng.choice([3, 3, 5, 7]) if len(axes) < 3 else 3
    return _window(chain, a, axes, side, chain.rng.choice(["mean", "weighted", "min"]))


def gradient(chain: Chain, a: Value) -> Value:
    def slope(d: int) -> Value:
        def define(at: At) -> pipe.Expr:
            after, before = (pipe.f32(a.clamped(_with(at, {d: at[d] + i}), [d])) for i in (1, -1))
            return after - before

        return chain.stage("slope", a.extents, np.float32, define)

    slopes = list(map(slope, chain.spatial(a)))
    return chain.stage(
        "gradient", a.extents, a.dtype, lambda at: a.rounded(pipe.sqrt(sum(s.read(*at) ** 2 for s in slopes)))
    )


def _halved(chain: Chain, a: Value, d: int) -> Value:
    def define(at: At) -> pipe.Expr:
        taps = [a.widened(a.clamped(_with(at, {d: 2 * at[d] + i}), [d])) for i in (-1, 0, 1, 2)]
        return (taps[0] + 3 * (taps[1] + taps[2]) + taps[3]) / 8

    return chain.stage("down", _with(a.extents, {d: (a.extents[d] + 1) // 2}), a.dtype, define)


def _doubled(chain: Chain, a: Value, d: int, extent: int) -> Value:
    def define(at: At) -> pipe.Expr:
        taps = (a.widened(a.clamped(_with(at, {d: (at[d] + i) // 2}), [d])) for i in (0, 1))
        return sum(taps) / 2

    return chain.stage("up", _with(a.extents, {d: extent}), a.dtype, define)


def pyramid(chain: Chain, a: Value, levels: int = 0) -> Value:
    levels, axes = levels or chain.rng.choice([1, 2, 3]), chain.spatial(a)
    small = reduce(lambda v, d: _halved(chain, v, d), axes[::-1], a)
    small = pyramid(chain, small, levels - 1) if levels > 1 else tone(chain, small)
    large = reduce(lambda v, d: _doubled(chain, v, d, a.extents[d]), axes, small)
    return chain.stage("detail", a.extents, a.dtype, lambda at: pipe.absd(a.read(*at), large.read(*at)))


def resize(chain: Chain, a: Value) -> Value:
    scale = chain.rng.choice([0.4, 0.75, 1.3])

    def along(v: Value, d: int) -> Value:
        def define(at: At) -> pipe.Expr:
            place = at[d] * (1 / scale)
            first = pipe.i32(place)
            taps = (pipe.f32(v.clamped(_with(at, {d: first + i}), [d])) for i in (0, 1))
            return v.rounded(pipe.lerp(*taps, place - first))

        return chain.stage(
            "resize", _with(v.extents, {d: max(int(v.extents[d] * scale), 8)}), v.dtype, define
        )

    return reduce(along, chain.rng.sample(chain.spatial(a)[:2], 2), a)


def project(chain: Chain, a: Value, d: int | None = None) -> Value:
    """Reduces one dimension away."""
    d = chain.rng.randrange(len(a.extents)) if d is None else d
    how, extents = chain.rng.choice(["sum", "max"]), [*a.extents[:d], *a.extents[d + 1 :]]

    def define(at: At) -> pipe.Expr:
        wide = pipe.f32 if how == "sum" else lambda value: value
        return chain.over([a.extents[d]], lambda r: wide(a.read(*at[:d], r, *at[d:])), how)

    return chain.stage("along", extents, np.float32, define)


def normalise(chain: Chain, a: Value) -> Value:
    d = chain.rng.randrange(len(a.extents))
    total = project(chain, a, d)
    return chain.stage(
        "share",
        a.extents,
        a.dtype,
        lambda at: a.rounded(a.read(*at) * (200 / (total.read(*at[:d], *at[d + 1 :]) + 1))),
    )


def largest(chain: Chain, a: Value) -> Value:
    d = chain.rng.randrange(len(a.extents))
    r, extents = pipe.RDom([(0, a.extents[d])]), [*a.extents[:d], *a.extents[d + 1 :]]
    return chain.stage("place", extents, np.int32, lambda at: pipe.argmax(a.read(*at[:d], r, *at[d:]))[0])


def product(chain: Chain, a: Value) -> Value:
    """Multiplies by a matrix along the channels, or along another dimension."""
    d = chain.rng.choice([*chain.spatial(a), *[chain.channels] * 4 * (chain.channels is not None)])
    steps = a.extents[d]
    count = steps if steps <= 4 else chain.rng.choice([16, 40, 64, 100])
    table, is_turned = chain.table(steps, count), chain.rng.random() < 0.5
    table = chain.table(count, steps) if is_turned else table

    def define(at: At) -> pipe.Expr:
        def term(r: Any) -> pipe.Expr:
            return (table[at[d], r] if is_turned else table[r, at[d]]) * a.read(*_with(at, {d: r}))

        return chain.over([steps], term)

    return chain.stage("product", _with(a.extents, {d: count}), np.float32, define)


def turn(chain: Chain, a: Value) -> Value:
    """Swaps two directions, and may flip one."""
    (i, j), flips = chain.rng.sample(chain.spatial(a), 2), chain.rng.random() < 0.5
    extents = _with(a.extents, {i: a.extents[j], j: a.extents[i]})
    return chain.stage(
        "turn",
        extents,
        a.dtype,
        lambda at: a.read(*_with(at, {i: a.extents[i] - 1 - at[j] if flips else at[j], j: at[i]})),
    )


def look_up(chain: Chain, a: Value) -> Value:
    curve = chain.stage("curve", [256], a.dtype, lambda at: a.rounded(pipe.pow(at[0] / 255.0, 0.7) * 255))
    key = (lambda v: pipe.i32(v * 255)) if a.dtype == np.float32 else pipe.i32
    return chain.stage("mapped", a.extents, a.dtype, lambda at: curve.clamped([key(a.read(*at))], [0]))


def warp(chain: Chain, a: Value) -> Value:
    """A slight rotation, with bilinear samples."""
    (i, j), angle = chain.spatial(a)[:2], chain.rng.choice([0.05, 0.3])

    def define(at: At) -> pipe.Expr:
        u, v = (
            at[i] * math.cos(angle) - at[j] * math.sin(angle),
            at[i] * math.sin(angle) + at[j] * math.cos(angle),
        )
        p, q = (pipe.i32(pipe.floor(each)) for each in (u, v))
        taps = [
            [pipe.f32(a.clamped(_with(at, {i: p + m, j: q + n}), [i, j])) for m in (0, 1)] for n in (0, 1)
        ]
        return a.rounded(pipe.lerp(*(pipe.lerp(*row, u - p) for row in taps), v - q))

    return chain.stage("warp", a.extents, a.dtype, define)


def scan(chain: Chain, a: Value) -> Value:
    """A recursive filter along one direction."""
    d, f, at = chain.rng.choice(chain.spatial(a)), chain.func("scan"), pipe.vars("x y z")[: len(a.extents)]
    r = pipe.RDom([(1, a.extents[d] - 1)]).x
    f[at] = pipe.f32(a.read(*at))
    here, before = (tuple(_with(at, {d: step})) for step in (r, r - 1))
    f[here] = f[here] * 0.25 + f[before] * 0.75
    return Value(lambda *place: f[place], a.extents, np.float32)


def equalise(chain: Chain, a: Value) -> Value:
    """Maps each point to the share of the points that have its level."""
    r, counts, x = pipe.RDom([(0, extent) for extent in a.extents]), chain.func("counts"), pipe.Var("x")

    def level(at: At) -> pipe.Expr:
        return pipe.clamp(pipe.i32(a.read(*at) * (255 if a.dtype == np.float32 else 1)), 0, 255)

    counts[x] = 0
    counts[level([r[d] for d in range(len(a.extents))])] += 1
    share = 255 / math.prod(a.extents)
    return chain.stage("common", a.extents, a.dtype, lambda at: a.rounded(counts[level(at)] * share))


Step = Callable[[Chain, Value], Value]
STEPS: list[Step] = [
    *(
        tone,
        to_floats,
        mix,
        mix,
        separable,
        separable,
        separable,
        stencil,
        stencil,
        gradient,
        pyramid,
        resize,
    ),
    *(normalise, product, turn, look_up, warp, scan, equalise),
]
LAST_STEPS: list[Step] = [project, largest]
