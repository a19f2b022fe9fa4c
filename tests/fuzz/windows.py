"""Random integer reductions of the kinds that the scheduler rewrites, and sums that repeat a formula."""

import random

from tests.fuzz.case import Case, Input, Output, lines_about

_EDGES = ["repeat_edge(src)", "mirror_image(src)", "constant_exterior(src, 9)", "repeat_image(src)"]
_DOMAINS = {
    "src": "r.x, r.y, r.z",
    "[(0, W), (0, H)]": "r.x, r.y, c",
    "[(0, W)]": "r, y, c",
    "[(0, H)]": "x, r, c",
}


def _place(rng, var, rvar):
    """Most slide with the window, and some only nearly."""
    forms = ["{v} + {r}"] * 6 + ["{v} - {r}", "{r} + {v} + shift", "2 * {v} + {r}", "({v} + {r}) / 2", "{v}"]
    forms += [
        "pipe.i32({v} * 0.7) + {r} - 1",
        "{v} / 4 * 4 + {r}",
        "{r}",
        "{v} * shift - {r}",
        "{v} % 5 + {r}",
    ]
    return rng.choice(forms).format(v=var, r=rvar)


def _reduction(rng, term):
    type, reduce = rng.choice(["u8", "u16", "i32", "i64"]), rng.choice(["sum", "sum", "minimum", "maximum"])
    return f"pipe.i64(pipe.{reduce}(r, {term.replace('T(', f'pipe.{type}(')}))"


def _window(rng):
    extents = rng.choice([(5, 5), (7, 8), (3, 9), (1, 23), (26, 1), (2, 21), ("2 * radius + 1",) * 2])
    ends = ", ".join(f"({rng.randint(-9, 2)}, {extent})" for extent in extents)

    def read():
        return f"T(a[{_place(rng, 'x', 'r.x')}, {_place(rng, 'y', 'r.y')}, c])"

    def term():
        forms = [read(), read(), f"pipe.absd({read()}, {read()})", f"{read()} * {read()}"]
        forms += [f"pipe.select({_place(rng, 'y', 'r.y')} < H / 2, {read()}, 1)"]
        factors = "r.x", "r.y + 3", "r.x ^ r.y", "a[x, y, 0]", "99 / (x % 7 + r.x) % (r.x + 9)", "y * r.y"
        weights = [f" * T({w})" for w in factors if rng.random() < 0.2]
        return rng.choice(forms) + "".join(weights)

    total = " + ".join(_reduction(rng, term()) for _ in range(rng.choice([1, 1, 2])))
    return [f"r = pipe.RDom([{ends}])", f"b[x, y, c] = {total}"]


def _siblings(rng):
    domain, point = rng.choice(list(_DOMAINS.items()))
    terms = [f"T(a[{point}])", f"T(a[{point}]) * T(r.x)", f"T(a[{point}] > 99)"]
    where = [f"r.where(a[{point}] > 9)"] * (domain == "src" and rng.random() < 0.5)
    total = " + 3 * ".join(_reduction(rng, rng.choice(terms)) for _ in range(rng.randint(2, 4)))
    return [f"r = pipe.RDom({domain})", *where, f"b[x, y, c] = {total} + a[x, y, c]"]


def _repeated_formula(rng):
    formulas = [
        "999 / (pipe.i32(a[p, q, c]) + a[p + 1, q, 0] - 9)",
        "999 / (pipe.i32(a[p + q, q, c]) - a[p % 3, q, 0])",
        "pipe.select(q < H - 2, 999 / pipe.i32(a[p, q + 2, c]), p)",
        "(pipe.i32(a[p, 0, c]) / (p % 9) % (p / 7)) * a[0, q, 0] / (y + 1)",
    ]
    bases = ["{}", "{}", "{} / 3", "2 * {} + shift", "pipe.i32({} * 0.4)", "pipe.min({}, 9)"]
    across, down = rng.choice(bases).format("x"), rng.choice(bases).format("y")
    offsets = [(rng.randint(-2, 2), rng.randint(-2, 2)) for _ in range(rng.randint(2, 6))]
    taps = [f"at({across} + {i}, {down} + {j})" for i, j in offsets]
    taps[0] = rng.choice([taps[0], f"pipe.select(x > 3, {taps[0]}, 0)"])
    return [f"at = lambda p, q: {rng.choice(formulas)}", f"b[x, y, c] = pipe.i64({' ^ '.join(taps)})"]


def _running_sum(rng):
    term = rng.choice(["t[r, y, c]", "a[r, y, c]", "t[r, y, c] - a[r + shift, y, 0]"])
    return [
        f"r = pipe.RDom([({rng.randint(0, 2)}, W)])",
        f"t[x, y, c] = pipe.{rng.choice(['u8', 'i16', 'u32', 'i64'])}(a[x, y, c])",
        f"t[r, y, c] = t[r - 1, y, c] + pipe.cast(t.type(), {term})",
        "b[x, y, c] = pipe.i64(t[x, y, c])",
    ]


def _two_pictures(rng):
    weights = [rng.choice([-32768, -300, -1, 77, 9798, 32767, 40000]) for _ in range(rng.randint(2, 5))]
    total = " + ".join(f"{w} * pipe.i32(a[x + {k} + shift, y, {k} % C])" for k, w in enumerate(weights))
    test = rng.choice(["y < H / 2", "y % 3 == 0", "c == 1", "(y > 4) & (x > shift)"])
    return [
        f"t[x, y, c] = {total}",
        f"b[x, y, c] = pipe.i64(pipe.select({test}, t[x, y - 2, c], a[x, y, c]))",
    ]


def random_window(seed, target):
    rng = random.Random(seed)
    width, height, channels = rng.randint(1, 330), rng.randint(1, 160), rng.choice([1, 1, 1, 3, 6])
    lines = [
        'src, (b, t) = pipe.ImageParam(np.uint8, 3, "src"), pipe.funcs("b t")',
        f'radius = pipe.Param(np.int32, "radius", {rng.choice([0, 2, 4, 11])})',
        f'shift = pipe.Param(np.int32, "shift", {rng.choice([0, 1, -7, 100])})',
        f"W, H, C = src.width(), src.height(), {channels}",
        f"a = pipe.BoundaryConditions.{rng.choice(_EDGES)}",
        *rng.choice([_window, _window, _window, _siblings, _repeated_formula, _running_sum, _two_pictures])(
            rng
        ),
    ]
    image = Input("src", f'noise("uint8", {(height, width, channels)}, {rng.randrange(1000)})', None)
    output = Output("b", (0, 0, 0), (width, height, channels), None)
    return Case(seed, target, False, lines_about("b", lines), (image,), (output,))
