"""Pipelines whose reads and writes are steered by Params and pixels, and the worst values for those."""

import itertools

import numpy as np

import pipe
from pipe import BoundaryConditions, filters
from tests.robustness.samples import x, y

FLOATS = np.array(
    [0.75, np.nan, np.inf, -np.inf, 3.4e38, -3.4e38, 2.0**31, -(2.0**31), 1e-45, -1, 0], np.float32
)
INTEGERS = np.array([2, -(2**31), 2**31 - 1, -1, 0, 2**30, -(2**30), 65536, 31, -32, 1], np.int32)
SHAPE = 5, 37

src, steer = pipe.ImageParam(pipe.Int(32), 2, "src"), pipe.ImageParam(pipe.Float(32), 2, "steer")
scale, shift = pipe.Param(pipe.Float(32), "scale"), pipe.Param(pipe.Int(32), "shift")
table = pipe.Buffer(np.arange(50, dtype=np.uint8))
RULES = BoundaryConditions.repeat_edge, BoundaryConditions.repeat_image, BoundaryConditions.mirror_interior


def stage(value, name="out"):
    f = pipe.Func(name)
    f[x, y] = value
    return f


def scatter():
    r, counts = pipe.RDom(src), pipe.Func("counts")
    counts[pipe.i32(pipe.clamp(steer[r.x, r.y] * scale, 0, 9))] += 1
    counts[(src[r.x, r.y] + shift) % 10] += 1
    return stage(counts[x % 10])


def stored():
    inner = stage(RULES[0](src)[x, y] + 1, "inner").compute_root()
    return stage(inner[pipe.clamp(pipe.i32(pipe.f32(x) * scale + steer[x, y]), -3, 40), y])


def arithmetic():
    a, b = src[x, y], src[src.width() - 1 - x, y] + shift
    parts = a * b, a - b, -a, a // b, a % b, a << b, a >> b, pipe.abs(a), pipe.i32(steer[x, y])
    narrow = pipe.u16(a) * pipe.u16(b), pipe.i8(a) // pipe.i8(b), pipe.i16(a) << 9, pipe.u8(steer[x, y])
    return stage(sum(pipe.u32(part) * (2 * i + 1) for i, part in enumerate((*parts, *narrow))))


PIPELINES = {
    "table": lambda: stage(table[pipe.i32(pipe.clamp(steer[x, y] * scale, 0, 49))]),
    "division": lambda: stage(
        table[pipe.clamp(src[x, y] // shift, 0, 49)] + table[(src[x, y] << shift) % 50]
    ),
    "bare shift": lambda: stage(src[(x + shift) // 2, y]),
    "bare scale": lambda: stage(src[pipe.i32(pipe.f32(x) * scale), y]),
    "guarded": lambda: stage(pipe.select((x >= shift) & (x - shift < src.width()), src[x - shift, y], 7)),
    "edges by Param": lambda: stage(sum(rule(src)[x * shift, y + shift] for rule in RULES)),
    "edges by pixel": lambda: stage(
        sum(rule(src)[pipe.i32(steer[x, y] * scale), src[x, y]] for rule in RULES)
    ),
    "exterior": lambda: stage(BoundaryConditions.constant_exterior(src, 9)[pipe.i32(steer[x, y]), y - shift]),
    "scatter": scatter,
    "stored": stored,
    "arithmetic": arithmetic,
    "remap": lambda: filters.remap(steer, steer, stage(steer[x, y] * scale, "down")),
}


def calls(run):
    """Each has images, in which every extreme meets every other, and Params."""
    pixels = {"src": np.resize(INTEGERS, SHAPE), "steer": np.resize(FLOATS[::-1], SHAPE)}
    for turn, values in enumerate(itertools.zip_longest(FLOATS, INTEGERS)):
        images = {spec.name: np.roll(pixels[spec.name], turn * len(spec.name)) for spec in run.inputs}
        params = dict(zip(("scale", "shift"), values))
        yield images, {spec.name: params[spec.name] for spec in run.params}


def outcome(run, *images, **arguments):
    try:
        return run(*images, **arguments)
    except (pipe.BoundsError, pipe.LimitError) as error:
        return type(error).__name__
