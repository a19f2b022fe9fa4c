"""Random long float sums and other long reductions, with their values in doubles."""

import math
import random

from tests.fuzz.case import Case, Input, Output, lines_about
from tests.fuzz.pipelines import array_shape
from tests.tolerances import LONG_SUM

_VARS = "xyc"


def _extents(rng):
    """A few thousand to a few million points, of which the longest dimension may be any."""
    rank, points = rng.choice([1, 2, 2, 3, 3]), 2 ** rng.uniform(10, 21.5)
    short = [rng.choice([1, 2, 3, 4, 5, 17, 64, 150, 700]) for _ in range(rank - 1)]
    while len(short) == 2 and short[0] * short[1] > points / 8:
        short[short.index(max(short))] //= 2
    extents = [
        *short,
        max(int(points / max(short[0] * short[-1] ** (rank == 3), 1) if short else points), 140),
    ]
    rng.shuffle(extents)
    return extents


def _domain(rng, extents, summed):
    """Its extents are the input's, Params or constants."""
    lines, pairs = [], []
    for d in summed:
        known = rng.choice([f"src.dim({d}).extent()"] * 3 + [f"n{d}", str(extents[d])])
        lines += [f'n{d} = pipe.Param(np.int32, "n{d}", {extents[d]})'] * (known == f"n{d}")
        pairs.append(f"(0, {known})")
    return [*lines, f"r = pipe.RDom([{', '.join(pairs)}])"], {d: f"r[{i}]" for i, d in enumerate(summed)}


def _along_some_axes(rng, extents, chance):
    """Reduces the longest axis, and each other by chance. Gives the RDom's lines and a read too."""
    longest = extents.index(max(extents))
    summed = [d for d in range(len(extents)) if d == longest or rng.random() < chance]
    rng.shuffle(summed)
    kept = [d for d in range(len(extents)) if d not in summed]
    lines, rvars = _domain(rng, extents, summed)
    read = f"src[{', '.join(rvars.get(d, _VARS[d]) for d in range(len(extents)))}]"
    return summed, kept, lines, read


def _reduction(rng, extents):
    summed, kept, lines, read = _along_some_axes(rng, extents, 0.4)
    term, exact = rng.choice(
        [(read, "a"), (read, "a"), (f"{read} * {read}", "a * a"), (f"0.25 * {read}", "a / 4")]
    )
    f = f"f[{', '.join(_VARS[d] for d in kept) or '()'}]"
    if rng.random() < 0.25:
        lines.append(f"r.where(pipe.abs({read}) > 0.5)")
        exact = f"({exact}) * (abs(a) > 0.5)"
    lines += rng.choice(
        [
            [f"{f} = pipe.sum(r, {term})"],
            [f"{f} += {term}"],
            [f"{f} = 0.0", f"{f} = {term} + {f}"],
            [f"{f} = 0.0", f"{f} = pipe.select({read} != 0, {f} + {term}, {f})"],
            ['g = pipe.Func("g")', f"g{f[1:]} += (1, {term})", f"{f} = g{f[1:]}[1]"],
            [f"low = pipe.minimum(r, {read})", f"{f} = pipe.sum(r, {term}) + pipe.min(0, abs(low))"],
        ]
    )
    return lines, [extents[d] for d in kept], f"({exact}).sum({tuple(summed)})"


def _search(rng, extents):
    """The place or the value of an extreme among few levels, so that there are many equal ones."""
    summed, kept, lines, read = _along_some_axes(rng, extents, 0.5)
    type, levels = rng.choice(["u8", "i16", "i32", "f32", "f64"]), rng.choice([2, 50, 251])
    term, f = (
        f"pipe.{type}(pipe.i32(pipe.min(abs({read}), 64.0) * 1024) % {levels})",
        ", ".join(_VARS[d] for d in kept),
    )
    exact = f"((np.minimum(abs(a), 64) * 1024).astype(int) % {levels}).transpose({(*kept, *summed[::-1])})"
    way, rows = rng.choice(["min", "max"]), f"{exact}.reshape({(*(extents[d] for d in kept), -1)})"
    if rng.random() < 0.3:
        lines.append(f"f[{f or '()'}] = pipe.f32(pipe.{way}imum(r, {term}))")
        return lines, [extents[d] for d in kept], f"{rows}.{way}(-1)"
    place = " + ".join(f"best[{i}] * {math.prod(extents[d] for d in summed[:i])}" for i in range(len(summed)))
    lines += [f"best = pipe.arg{way}(r, {term})", f"f[{f or '()'}] = pipe.f32(({place}) % 4099)"]
    return lines, [extents[d] for d in kept], f"{rows}.arg{way}(-1) % 4099"


def _scatter(rng, extents):
    lines, rvars = _domain(rng, extents, range(len(extents)))
    bins, place = rng.choice([1, 2, 7, 256, 3000]), ", ".join(rvars.values())
    key = rng.choice([f"pipe.i32(pipe.abs(src[{place}]) * 16) % {bins}", f"{rvars[0]} % {bins}"])
    keys = f"(abs(a) * 16).astype(int) % {bins}" if "src" in key else f"np.indices(a.shape)[0] % {bins}"
    term, exact = rng.choice([("{}", "a"), ("pipe.sqrt(abs({0})) * 3 / 7", "np.sqrt(abs(a)) * 3 / 7")])
    lines += ["f[x] = 0.0", f"f[{key}] += {term.format(f'src[{place}]')}"]
    return lines, [bins], f"np.bincount(({keys}).ravel(), ({exact}).ravel(), {bins})"


def _prefix_sum(rng, extents):
    d, pure = extents.index(max(extents)), _VARS[: len(extents)]
    extents[d] = min(extents[d], 200_000)
    step = rng.choice([1, -1])
    at, before = (
        ", ".join(
            v if i != d else f"{'r' if step > 0 else f'src.dim({d}).max() - r'} - {back}"
            for i, v in enumerate(pure)
        )
        for back in (0, step)
    )
    update = rng.choice([f"f[{at}] += f[{before}]", f"f[{at}] = f[{before}] + src[{at}]"])
    lines = [
        f"r = pipe.RDom([(1, src.dim({d}).extent() - 1)])",
        f"f[{', '.join(pure)}] = src[{', '.join(pure)}]",
        update,
    ]
    return lines, extents, f"a.cumsum({d})" if step > 0 else f"np.flip(np.flip(a, {d}).cumsum({d}), {d})"


def _window(rng, extents):
    """A wide stencil: over an RDom, or written out, when it is rolled into a loop."""
    side = rng.choice([12, 20, 33, 36, 50])
    size = [rng.randint(1, 40), rng.randint(1, 20)]
    extents[:] = [n + side - 1 for n in size]
    if side == 36:
        lines = [f"f[x, y] = sum(src[x + i, y + j] for i in range({side}) for j in range({side}))"]
    else:
        lines = [f"r = pipe.RDom([(0, {side}), (0, {side})])", "f[x, y] = pipe.sum(src[x + r.x, y + r.y])"]
    return lines, size, f"np.lib.stride_tricks.sliding_window_view(a, ({side}, {side})).sum((2, 3))"


def _to_func_order(rank):
    return ".transpose(1, 0, 2)" if rank == 3 else ".T"


def random_sum(seed, target):
    rng = random.Random(seed)
    extents = _extents(rng)
    (write,) = rng.choices([_reduction, _search, _scatter, _prefix_sum, _window], [6, 3, 2, 2, 1])
    lines, size, exact = write(rng, extents)
    kind = rng.choice(["equal", "equal", "uniform", "spread", "first is large"])
    data = f'one_signed("{kind}", {array_shape(extents)}, {rng.randrange(1000)})'
    lines = [f'src = pipe.ImageParam(np.float32, {len(extents)}, "src")', 'f = pipe.Func("f")', *lines]
    doubles = f"(lambda a: {exact})(inputs['src'].astype(np.float64){_to_func_order(len(extents))})"
    return Case(
        seed,
        target,
        False,
        lines_about("f", lines),
        (Input("src", data, None),),
        (Output("f", (0,) * len(size), tuple(size), None),),
        exact=f"np.asarray({doubles}){_to_func_order(len(size))}",
        tolerance=f"rtol={LONG_SUM}, atol=0",
    )
