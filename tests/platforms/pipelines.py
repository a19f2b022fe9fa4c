"""Pipelines that lean on what differs between systems."""

import numpy as np
from numpy.testing import assert_array_equal

import pipe
from tests.fuzz.checking import check
from tests.fuzz.schedules import random_case

x, y, c = pipe.vars("x y c")


def check_random_pipelines(target, count):
    """Runs the fuzzer's first cases in this process."""
    ran = 0
    for seed in range(count):
        outcome = check(random_case(seed, target))
        assert not outcome.failed, f"seed {seed}: {outcome.detail}"
        ran += target in outcome.devices
    assert ran > count / 3


def check_half_casts(run):
    """Widens every half, and narrows each tie and its neighbours. `run` takes a Func and its input."""
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    steps = np.append(halves[:0x7C00].astype(float), 65536)
    for wide, cast in ((np.float32, pipe.f32), (np.float64, pipe.f64)):
        ties = ((steps[:-1] + steps[1:]) / 2).astype(wide)
        others = np.array([*steps, 1e-40, 1e30, np.inf, np.nan], wide)
        values = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), others])
        for given, convert, dtype in ((halves, cast, wide), (np.append(values, -values), pipe.f16, "f2")):
            src, out = pipe.ImageParam(pipe.Float(8 * given.itemsize), 1, "src"), pipe.Func("cast")
            out[x] = convert(src[x])
            with np.errstate(over="ignore", invalid="ignore"):
                got, expected = run(out, given), given.astype(dtype)
            assert_array_equal(got, expected, strict=True)
            assert_array_equal(np.signbit(got)[~np.isnan(given)], np.signbit(given)[~np.isnan(given)])


def deep_stack():
    """Two parallel loops, one within the other, with about 200 KiB of stages on the stack."""
    xi, yi, yo = pipe.vars("xi yi yo")
    last = pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(pipe.UInt(8), 3, "src"))
    out, stages = pipe.Func("deep"), [pipe.Func(f"stage{number}") for number in range(16)]
    for stage in stages:
        stage[x, y, c] = pipe.u32(last[x, y, c]) * 3 + 1
        last = stage
    out[x, y, c] = pipe.u8(last[x, y, c])
    out.tile(x, y, xi, yi, 64, 64).split(yi, yo, yi, 32).parallel(y).parallel(yo)
    for number, stage in enumerate(stages):
        stage.compute_at(out, x if number < 8 else yo)
    return out


def library_calls():
    """Exact operations that a plain processor leaves to the C library or the compiler's own."""
    src = pipe.ImageParam(pipe.Float(32), 2, "src")
    value, out = src[x, y] * 512, pipe.Func("library")
    out[x, y] = (
        pipe.round(value) + pipe.floor(value) + pipe.ceil(value) + pipe.trunc(value),
        pipe.round(pipe.f64(value)) + pipe.sqrt(pipe.f64(value)),
        pipe.f16(value),
        pipe.f16(pipe.f64(value)),
        pipe.f32(pipe.f16(value) * 3),
        pipe.u64(value) * 0x123456789AB // (pipe.u64(value) + 3),
    )
    return out


def functions():
    """Transcendental functions, in doubles so that any C library's agree closely."""
    src = pipe.ImageParam(pipe.Float(64), 2, "src")
    value, out = src[x, y] + 0.5, pipe.Func("functions")
    out[x, y] = pipe.sin(value) * pipe.cos(value) + pipe.exp(value) + pipe.log(value) + pipe.pow(value, value)
    return out
