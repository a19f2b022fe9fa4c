"""Workloads that are each written in several ways, which do the same arithmetic and should take as long.

No Param has a default: its value comes with the call.

    job = WORKLOADS["stereo"]()["shift first"]
    run = job.compile()
    job.call(run)
    print(run.loop_nest())
"""

from collections.abc import Callable
from functools import partial

import numpy as np

import pipe
from tests.tolerances import EXAMPLES, LONG_SUM, ONE_STEP, Tolerance

from ..plain.job import HEIGHT, WIDTH, Job, image_like, noise
from ..plain.twins import denoised

Spellings = dict[str, Job]

x, y, c, k, n = pipe.vars("x y c k n")


def _func(at: tuple[pipe.Expr, ...], value: pipe.Expr, name: str = "output") -> pipe.Func:
    f = pipe.Func(name)
    f[at] = value
    return f


def nl_means() -> Spellings:
    image = np.moveaxis(0.25 * noise(3, HEIGHT, WIDTH, dtype=np.float32), 0, -1)
    job = partial(Job, images=[image], tolerance=EXAMPLES["nl_means"])
    return {
        "x first": job(denoised()),
        "offsets first": job(denoised(offsets_first=True)),
        "weights summed apart": job(denoised(two_sums=True)),
    }


def box() -> Spellings:
    image = noise(HEIGHT, WIDTH, 3)
    edge = pipe.BoundaryConditions.repeat_edge(image_like(image))

    def job(total: pipe.Expr, **params: int) -> Job:
        return Job(_func((x, y, c), pipe.u8(total / 25)), [image], keywords=params)

    def tap(i: pipe.Expr | int, j: pipe.Expr | int) -> pipe.Expr:
        return pipe.u16(edge[x + i, y + j, c])

    radius, span = pipe.Param(pipe.Int(32), "radius"), range(-2, 3)
    r, line, sized = (
        pipe.RDom([(-2, 5)] * 2),
        pipe.RDom([(-2, 5)]),
        pipe.RDom([(-radius, 2 * radius + 1)] * 2),
    )
    return {
        "one RDom": job(pipe.sum(tap(r.x, r.y))),
        "y fastest": job(pipe.sum(tap(r.y, r.x))),
        "a sum for each row": job(sum(pipe.sum(tap(line, j)) for j in span)),
        "written out": job(sum(tap(i, j) for j in span for i in span)),
        "radius as a Param": job(pipe.sum(tap(sized.x, sized.y)), radius=2),
    }


def gaussian() -> Spellings:
    image = noise(HEIGHT, WIDTH, 3, dtype=np.float32)
    edge = pipe.BoundaryConditions.repeat_edge(image_like(image))
    weight = pipe.Buffer(np.float32([1, 8, 28, 56, 70, 56, 28, 8, 1]) / 256)

    def job(order: tuple[int, ...], count: pipe.Expr | int = 9, **params: int) -> Job:
        def at(*indices: pipe.Expr) -> tuple[pipe.Expr, ...]:
            return tuple(indices[i] for i in order)

        r = pipe.RDom([(0, count)])
        columns = _func(at(x, y, c), pipe.sum(weight[r] * edge[x, y + r - 4, c]), "columns")
        output = _func((x, y, c), pipe.sum(weight[r] * columns[at(x + r - 4, y, c)]))
        return Job(output, [image], tolerance=Tolerance(1e-6), keywords=params)

    return {
        "x first": job((0, 1, 2)),
        "c first": job((2, 0, 1)),
        "y first": job((1, 0, 2)),
        "taps as a Param": job((0, 1, 2), pipe.Param(pipe.Int(32), "taps"), taps=9),
    }


def halve() -> Spellings:
    image = noise(2 * HEIGHT, 2 * WIDTH, 3)
    src, factor = image_like(image), pipe.Param(pipe.Int(32), "factor")

    def job(total: pipe.Expr, **params: int) -> Job:
        return Job(
            _func((x, y, c), pipe.u8(total / 4)), [image], keywords={"size": [WIDTH, HEIGHT], **params}
        )

    def summed(side: pipe.Expr | int) -> pipe.Expr:
        r = pipe.RDom([(0, side), (0, side)])
        return pipe.sum(pipe.u16(src[side * x + r.x, side * y + r.y, c]))

    pairs = _func((x, y, c), pipe.u16(src[2 * x, y, c]) + src[2 * x + 1, y, c], "pairs")
    return {
        "one RDom": job(summed(2)),
        "written out": job(sum(pipe.u16(src[2 * x + i, 2 * y + j, c]) for j in (0, 1) for i in (0, 1))),
        "in two stages": job(pairs[x, 2 * y, c] + pairs[x, 2 * y + 1, c]),
        "factor as a Param": job(summed(factor), factor=2),
    }


def swap_channels() -> Spellings:
    image = noise(HEIGHT, WIDTH, 3)
    src, last = image_like(image), pipe.Param(pipe.Int(32), "last")

    def job(value: pipe.Expr, **params: int) -> Job:
        return Job(_func((x, y, c), value).bound(c, 0, 3), [image], keywords=params)

    return {
        "mux of pixels": job(pipe.mux(c, [src[x, y, i] for i in (2, 1, 0)])),
        "an index": job(src[x, y, 2 - c]),
        "mux of indices": job(src[x, y, pipe.mux(c, [2, 1, 0])]),
        "a Param in the index": job(src[x, y, last - c], last=2),
    }


def colour_matrix() -> Spellings:
    image = noise(HEIGHT, WIDTH, 3)
    sepia = np.float32([[0.39, 0.77, 0.19], [0.35, 0.69, 0.17], [0.27, 0.53, 0.13]])
    src, table, r = image_like(image), pipe.Buffer(sepia), pipe.RDom([(0, 3)])
    values = {f"m{row}{column}": float(value) for (row, column), value in np.ndenumerate(sepia)}
    nine = [[pipe.Param(pipe.Float(32), f"m{row}{column}") for column in range(3)] for row in range(3)]

    def job(value: pipe.Expr, **params: float) -> Job:
        output = _func((x, y, c), pipe.u8_sat(value + 0.5)).bound(c, 0, 3)
        return Job(output, [image], tolerance=ONE_STEP, keywords=params)

    def by_rows(rows: list[list[pipe.Expr]]) -> pipe.Expr:
        return pipe.mux(c, [sum(weight * src[x, y, i] for i, weight in enumerate(row)) for row in rows])

    return {
        "mux of rows": job(by_rows(sepia.tolist())),
        "a table, written out": job(sum(table[i, c] * src[x, y, i] for i in range(3))),
        "a table and an RDom": job(pipe.sum(table[r, c] * src[x, y, r])),
        "nine Params": job(by_rows(nine), **values),
    }


def histogram() -> Spellings:
    image = noise(HEIGHT, WIDTH, 3)
    src = image_like(image)
    whole, pixel = pipe.RDom(src), pipe.RDom([(0, src.width()), (0, src.height())])
    turned = pipe.RDom([(0, src.height()), (0, src.width())])

    def job(i: pipe.Expr, j: pipe.Expr, channel: pipe.Expr, *, channel_first: bool = False) -> Job:
        step = -1 if channel_first else 1
        counts = _func((k, c)[::step], 0, "counts")
        counts[(src[i, j, channel], channel)[::step]] += 1
        return Job(_func((k, c), counts[(k, c)[::step]]).bound(k, 0, 256).bound(c, 0, 3), [image])

    return {
        "channel as a Var": job(pixel.x, pixel.y, c),
        "channel first": job(pixel.x, pixel.y, c, channel_first=True),
        "channel in the RDom": job(whole.x, whole.y, whole.z),
        "y fastest": job(turned.y, turned.x, c),
    }


def stereo() -> Spellings:
    images = list(noise(2, HEIGHT, WIDTH))
    left, right = (pipe.BoundaryConditions.repeat_edge(src) for src in map(image_like, images, "ab"))

    def job(count: pipe.Expr | int = 16, *, shift_first: bool = False, **params: int) -> Job:
        def at(i: pipe.Expr, j: pipe.Expr, shift: pipe.Expr) -> tuple[pipe.Expr, ...]:
            return (shift, i, j) if shift_first else (i, j, shift)

        r, shift = pipe.RDom([(-2, 5)]), pipe.RDom([(0, count)])
        difference = _func(at(x, y, k), pipe.u16(pipe.absd(left[x, y], right[x + k, y])), "difference")
        columns = _func(at(x, y, k), pipe.sum(difference[at(x, y + r, k)]), "columns")
        cost = _func(at(x, y, k), pipe.sum(columns[at(x + r, y, k)]), "cost")
        return Job(_func((x, y), pipe.u8(pipe.argmin(cost[at(x, y, shift)])[0])), images, keywords=params)

    return {
        "x first": job(),
        "shift first": job(shift_first=True),
        "shifts as a Param": job(pipe.Param(pipe.Int(32), "shifts"), shifts=16),
    }


def product() -> Spellings:
    images = list(noise(2, 512, 512, dtype=np.float32))
    a, b = map(image_like, images, "ab")
    r, half = pipe.RDom([(0, a.width())]), pipe.RDom([(0, a.width() // 2)])
    job = partial(Job, images=images, tolerance=Tolerance(LONG_SUM * 512 / 4), keywords={"size": [512, 512]})

    def term(i: pipe.Expr) -> pipe.Expr:
        return a[i, y] * b[x, i]

    updated = pipe.Func("output")
    updated[x, y] += term(r)
    return {
        "sum": job(_func((x, y), pipe.sum(term(r)))),
        "an update": job(updated),
        "y first": job(_func((x, y), _func((y, x), pipe.sum(term(r)), "turned")[y, x])),
        "two half sums": job(_func((x, y), pipe.sum(term(half)) + pipe.sum(term(half + a.width() // 2)))),
    }


def layer() -> Spellings:
    """3x3, from 64 channels to 64, on the same arrays with their channels innermost."""
    images = [noise(2, 58, 58, 64, dtype=np.float32), noise(3, 3, 64, 64, dtype=np.float32)]

    def job(total: Callable[[Callable[..., pipe.Expr]], pipe.Expr], *, channel_first: bool = True) -> Job:
        def at(*indices: pipe.Expr | int) -> tuple[pipe.Expr | int, ...]:
            return indices if channel_first else (*indices[1:3], indices[0], indices[3])

        src, weights = map(image_like, images, ("src", "weights"))
        value = total(lambda k, i, j: weights[at(c, k, i, j)] * src[at(k, x + i, y + j, n)])
        keywords, axes = {"size": list(at(64, 56, 56, 2))}, "reversed" if channel_first else "image"
        tolerance = Tolerance(LONG_SUM * 9 * 64 / 4)
        return Job(_func(at(c, x, y, n), value), images, tolerance=tolerance, keywords=keywords, axes=axes)

    r, taps_first = pipe.RDom([(0, 64), (0, 3), (0, 3)]), pipe.RDom([(0, 3), (0, 3), (0, 64)])
    channel = pipe.RDom([(0, 64)])
    return {
        "c first": job(lambda term: pipe.sum(term(r.x, r.y, r.z))),
        "x first": job(lambda term: pipe.sum(term(r.x, r.y, r.z)), channel_first=False),
        "taps fastest": job(lambda term: pipe.sum(term(taps_first.z, taps_first.x, taps_first.y))),
        "a sum for each tap": job(
            lambda term: sum(pipe.sum(term(channel, *tap)) for tap in np.ndindex(3, 3))
        ),
    }


WORKLOADS: dict[str, Callable[[], Spellings]] = {
    each.__name__: each
    for each in (
        nl_means,
        box,
        gaussian,
        halve,
        swap_channels,
        colour_matrix,
        histogram,
        stereo,
        product,
        layer,
    )
}
