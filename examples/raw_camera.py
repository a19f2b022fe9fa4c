"""Develops 10-bit Bayer samples (rows of G R, then B G) in half-size planes, in 16-bit fixed point.

It has no edge rule: the 8-bit RGB result is 32 pixels narrower and 48 lower than the sensor.
"""

import numpy as np

import pipe

WHITE = 1023
MARGIN_X, MARGIN_Y = 16, 24

# Sensor RGB to display RGB, and an offset, in 8.8 fixed point.
COLOUR_MATRIX = np.array([[410, -118, -36, 128], [-62, 382, -64, 128], [-10, -128, 394, 128]], np.int16)

x, y, c = pipe.vars("x y c")
raw = pipe.ImageParam(pipe.UInt(16), 2, "raw")
black = pipe.Param(pipe.Int(32), "black", 25)  # what the sensor reads in the dark
black.set_range(0, WHITE - 1)
gamma = pipe.Param(pipe.Float(32), "gamma", 2.2)
sharpness = pipe.Param(pipe.Float(32), "sharpness", 1.0)
sharpness.set_range(0.0, 4.0)

# A hot pixel is one brighter than all four neighbours of its colour.
inset, cleaned, planes = pipe.funcs("inset cleaned planes")
inset[x, y] = pipe.i16(raw[x + MARGIN_X, y + MARGIN_Y])
brightest = pipe.max(inset[x - 2, y], inset[x + 2, y], inset[x, y - 2], inset[x, y + 2])
cleaned[x, y] = pipe.min(inset[x, y], brightest)

# The four sites of a 2x2 cell. A site's number is its column plus twice its row.
RED, BLUE = 1, 2
planes[x, y, c] = pipe.mux(c, [cleaned[2 * x + site % 2, 2 * y + site // 2] for site in range(4)])

ACROSS, DOWN, FALLING, RISING = (1, 0), (0, 1), (1, 1), (1, -1)


def mean(a: pipe.Expr, b: pipe.Expr) -> pipe.Expr:
    return pipe.i16((pipe.i32(a) + pipe.i32(b) + 1) / 2)


def beside(site: int, direction: tuple[int, int]) -> list[tuple[pipe.Expr, pipe.Expr, int]]:
    """The cell and the site of the two samples on either side of a site."""
    places = [(site % 2 + step * direction[0], site // 2 + step * direction[1]) for step in (-1, 1)]
    return [(x + i // 2, y + j // 2, i % 2 + 2 * (j % 2)) for i, j in places]


def smoother(site: int, estimates: dict[tuple[int, int], pipe.Expr]) -> pipe.Expr:
    """Of the estimates along two directions, the one along which the samples differ less."""
    one, other = (pipe.absd(*(planes[at] for at in beside(site, direction))) for direction in estimates)
    return pipe.select(one < other, *estimates.values())


greens = {RED: pipe.Func("green_at_red"), BLUE: pipe.Func("green_at_blue")}
for site, f in greens.items():
    f[x, y] = smoother(site, {way: mean(*(planes[at] for at in beside(site, way))) for way in (ACROSS, DOWN)})


def green(i: pipe.Expr, j: pipe.Expr, site: int) -> pipe.Expr:
    return greens[site][i, j] if site in greens else planes[i, j, site]


def colour(sampled_at: int, site: int) -> pipe.Expr:
    """Red or blue at a site: the mean of two samples, corrected by the error of that mean for green."""

    def along(direction: tuple[int, int]) -> pipe.Expr:
        pair = beside(site, direction)
        return mean(*(planes[at] for at in pair)) + green(x, y, site) - mean(*(green(*at) for at in pair))

    if site == sampled_at:
        return planes[x, y, site]
    if site in greens:
        return smoother(site, {way: along(way) for way in (FALLING, RISING)})
    return along(ACROSS if site // 2 == sampled_at // 2 else DOWN)


def interleaved(name: str, values: list[pipe.Expr]) -> pipe.Expr:
    sites = [pipe.Func(f"{name}_{site}") for site in range(4)]
    for f, value in zip(sites, values):
        f[x, y] = value
    a, b, p, q = (f[x // 2, y // 2] for f in sites)
    return pipe.select(y % 2 == 0, pipe.select(x % 2 == 0, a, b), pipe.select(x % 2 == 0, p, q))


demosaiced, corrected, curve, curved = pipe.funcs("demosaiced corrected curve curved")
channels = [
    interleaved("red", [colour(RED, site) for site in range(4)]),
    interleaved("green", [green(x, y, site) for site in range(4)]),
    interleaved("blue", [colour(BLUE, site) for site in range(4)]),
]
demosaiced[x, y, c] = pipe.mux(c, channels)

matrix = pipe.Buffer(COLOUR_MATRIX)
products = (pipe.i32(matrix[i, c]) * pipe.i32(demosaiced[x, y, i]) for i in range(3))
corrected[x, y, c] = pipe.i16((sum(products) + pipe.i32(matrix[3, c])) / 256)

light = pipe.clamp(pipe.f32(x - black) / (WHITE - black), 0.0, 1.0)
curve[x] = pipe.u8_sat(255 * pipe.pow(light, 1 / gamma) + 0.5)
curved[x, y, c] = curve[pipe.clamp(corrected[x, y, c], 0, WHITE)]


def one_two_one(a: pipe.Expr, b: pipe.Expr, c: pipe.Expr) -> pipe.Expr:
    sides = pipe.u8((pipe.u16(a) + pipe.u16(c) + 1) / 2)
    return pipe.u8((pipe.u16(sides) + pipe.u16(b) + 1) / 2)


columns, output = pipe.funcs("columns output")
columns[x, y, c] = one_two_one(*(curved[x, y + i, c] for i in (-1, 0, 1)))
detail = pipe.i16(curved[x, y, c]) - pipe.i16(one_two_one(*(columns[x + i, y, c] for i in (-1, 0, 1))))
output[x, y, c] = pipe.u8_sat(pipe.i16(curved[x, y, c]) + detail * pipe.i16(32 * sharpness) / 32)

output.bound(x, 0, raw.width() - 2 * MARGIN_X).bound(y, 0, raw.height() - 2 * MARGIN_Y).bound(c, 0, 3)
