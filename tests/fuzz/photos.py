"""Random pipelines as users write them, with no schedule, on images of a megapixel and more.

Each step takes the image so far, `a`, and defines the next, `b`. Their arithmetic is exact.
"""

import random

from tests.fuzz.case import Case, Input, Layout, Output, lines_about

_EDGES = (
    "repeat_edge({})",
    "repeat_edge({})",
    "mirror_interior({})",
    "mirror_image({})",
    "constant_exterior({}, 0)",
)


def _separable_blur(rng):
    weights = rng.choice([[1, 2, 1], [1, 1, 1], [1, 4, 6, 4, 1], [1] * 7])
    taps = [(w, i - len(weights) // 2) for i, w in enumerate(weights)]
    wide, down = rng.choice(["i32", "u32", "f32"]), " + ".join(f"t[x, y + {i}, c] * {w}" for w, i in taps)
    return [
        f"t[x, y, c] = {' + '.join(f'pipe.{wide}(a[x + {i}, y, c]) * {w}' for w, i in taps)}",
        f"b[x, y, c] = T(pipe.i32({down}) // {sum(weights) ** 2})",
    ]


def _window(rng):
    radius, reduce = rng.choice(["1", "2", "radius"]), rng.choice(["minimum", "maximum", "sum"])
    return [
        f"r = pipe.RDom([(-{radius}, 2 * {radius} + 1)] * 2)",
        f"b[x, y, c] = T(pipe.{reduce}(pipe.i32(a[x + r.x, y + r.y, c])){' >> 5' * (reduce == 'sum')})",
    ]


def _gradient(rng):
    return [
        "t[x, y, c] = pipe.i32(a[x + 1, y, c]) - a[x - 1, y, c], pipe.i32(a[x, y + 1, c]) - a[x, y - 1, c]",
        "b[x, y, c] = T(pipe.min(pipe.abs(t[x, y, c][0]) + pipe.abs(t[x, y, c][1]), WHITE))",
    ]


def _float_stencil(rng):
    taps = [(rng.randint(-1, 1), rng.randint(-1, 1), rng.choice([1, 1, -1, 2, -2, 5])) for _ in range(6)]
    type = rng.choice(["f32", "f32", "f64"])
    total = " + ".join(f"pipe.{type}(a[x + {i}, y + {j}, c]) * {weight}" for i, j, weight in taps)
    return [f"b[x, y, c] = T({rng.choice(['{}', 'abs({})', 'pipe.max({}, 9.0) - 7']).format(total)})"]


def _shrink(rng):
    n = rng.choice([2, 3, 4, 5])
    return [
        f"r = pipe.RDom([(0, {n}), (0, 2)])",
        f"b[x, y, c] = T(pipe.sum(pipe.u32(a[{n} * x + r.x, y + r.y, c])) // {2 * n})",
    ]


def _stretch(rng):
    return [
        "r = pipe.RDom([(0, W), (0, H), (0, C)])",
        f"t[()] = pipe.{rng.choice(['maximum', 'sum'])}(pipe.u32(a[r.x, r.y, r.z]))",
        "b[x, y, c] = T(pipe.u32(a[x, y, c]) * 251 // (t[()] % 300))",
    ]


def _colour(rng):
    mixes = [
        " + ".join(f"pipe.i32(a[x, y, {i} % C]) * {rng.randint(-40, 200)}" for i in range(3))
        for _ in range(3)
    ]
    value = rng.choice([f"pipe.mux(c, [{', '.join(mixes)}])", mixes[0], "pipe.i32(a[x, y, C - 1 - c]) * 256"])
    return [f"b[x, y, c] = T(pipe.clamp(({value}) >> 8, 0, WHITE))"]


def _table(rng):
    table = rng.choice(["t = pipe.Buffer(noise(DTYPE, WHITE + 1, 1))", "t[x] = T(x * 7 ^ x >> 3)"])
    return [table, "b[x, y, c] = t[pipe.i32(a[x, y, c])]"]


def _equalise(rng):
    return [
        "r, s = pipe.RDom([(0, W), (0, H)]), pipe.RDom([(1, 255)])",
        "t[x, c] = 0",
        "t[pipe.i32(pipe.u8(a[r.x, r.y, c])), c] += 1",
        "t[s, c] += t[s - 1, c]",
        "b[x, y, c] = T(t[pipe.i32(pipe.u8(a[x, y, c])), c] // (W * H // 255))",
    ]


def _pyramid(rng):
    return [
        "t[x, y, c] = sum(pipe.i32(a[2 * x + i, 2 * y + j, c]) for i in (0, 1) for j in (0, 1)) // 4",
        "up = t[x // 2, y // 2, c] + t[(x + 1) // 2, (y + 1) // 2, c]",
        "b[x, y, c] = T((up + 2 * pipe.i32(a[x, y, c])) // 4)",
    ]


def _recursive(rng):
    at, before, extent = rng.choice([("r, y", "r - 1, y", "W"), ("x, r", "x, r - 1", "H")])
    step = rng.choice(["({0} * 3 + {1}) // 4", "{0} + {1}", "pipe.max({0} - 1, {1})"])
    return [
        f"r = pipe.RDom([(1, {extent} - 1)])",
        "t[x, y, c] = pipe.i32(a[x, y, c])",
        f"t[{at}, c] = {step.format(f't[{before}, c]', f't[{at}, c]')}",
        "b[x, y, c] = T(t[x, y, c])",
    ]


def _warp(rng):
    moves = ["y, x", "W - 1 - x, y", "y, H - 1 - x", "x + y // 4, y", "x * 3 // 4, y * 3 // 4"]
    moves += ["x + pipe.i32(a[x, y, 0] % 5), y - pipe.i32(a[x, y, 0] % 3)"]
    return [f"b[x, y, c] = a[{rng.choice(moves)}, c]"]


def _periodic(rng):
    n, k = rng.choice([70, 100, 256, "W", "(W // 3)"]), rng.choice([0, 5, -333, "radius", "y"])
    reads = [f"a[(x + {k}) % {n}, y, c]", f"a[x % {n}, y + x // {n}, c]", f"a[(x + {k} + 2) % {n}, y, c]"]
    return [f"b[x, y, c] = {' ^ '.join(rng.sample(reads, rng.randint(1, 3)))}"]


def _vignette(rng):
    return [f"b[x, y, c] = T(a[x, y, c] * ((x * x + y * y) // {rng.randint(3, 999)} % 256) >> 8)"]


def _statistic(rng):
    name = rng.choice(["maximum", "minimum", "sum"])
    domain, own, read = rng.choice(
        [("(0, W), (0, H)", "c", "r.x, r.y"), ("(0, W)", "y, c", "r, y"), ("(0, H)", "x, c", "x, r")]
    )
    return [
        f"r = pipe.RDom([{domain}])",
        f"t[{own}] = pipe.{name}(pipe.u32(a[{read}, c]))",
        f"b[x, y, c] = a[x, y, c] ^ T(t[{own}])",
    ]


def _best_match(rng):
    return [
        "r = pipe.RDom([(1, 5)])",
        "cost = pipe.absd(a[x, y, c], a[x + r, y, c])",
        "t[x, y, c] = T(WHITE), 0",
        "r.where(cost < t[x, y, c][0])",
        "t[x, y, c] = cost, r",
        "b[x, y, c] = t[x, y, c][0] + T(t[x, y, c][1])",
    ]


def _blend(rng):
    return ["b[x, y, c] = pipe.lerp(a[x, y, c], first[x, y, c], pipe.u8(x + y))"]


_STEPS = [_separable_blur] * 2 + [_window, _gradient, _colour, _table, _equalise, _pyramid, _recursive]
_STEPS += [_warp, _periodic, _vignette, _statistic, _best_match, _blend, _float_stencil, _shrink, _stretch]


def random_photo(seed, target):
    rng = random.Random(seed)
    bits, channels = rng.choice([8, 8, 16]), rng.choice([1, 1, 3, 3, 4, 5, 8, 2, 11])
    width = rng.choice([1024, 1280, rng.randint(900, 1500)])
    height = (1 << 20) // width + rng.randint(1, 120)
    lines = [
        f'src, radius = pipe.ImageParam(np.uint{bits}, 3, "src"), pipe.Param(np.int32, "radius", 1)',
        f'T, DTYPE, WHITE, C = pipe.u{bits}, "uint{bits}", {(1 << bits) - 1}, {channels}',
        "W, H = src.width(), src.height()",
        f"a = first = pipe.BoundaryConditions.{rng.choice(_EDGES).format('src')}",
    ]
    for step in rng.choices(_STEPS, k=rng.choice([1, 2, 2, 3, 3, 4])):
        lines += [f'b, t = pipe.funcs("{step.__name__[1:]} part")', *step(rng), "a = b"]
        if rng.random() < 0.3:
            lines.append("a = pipe.BoundaryConditions.repeat_edge(b, [(0, W), (0, H)])")
    layout = rng.choice([None, None, Layout((2, 0, 1), (1, 1, 1), (0, 0, 0), True)])
    return Case(
        seed,
        target,
        False,
        lines_about("b", lines),
        (Input("src", f"noise(DTYPE, {(height, width, channels)}, {rng.randrange(1000)})", layout),),
        (Output("b", (0, 0, 0), (width, height, channels), layout),),
    )
