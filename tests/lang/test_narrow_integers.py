"""Every value of the 8- and 16-bit types, through ops that wrap and then ops that read the sign."""

import numpy as np
import pytest

import pipe

x = pipe.Var("x")

WRAPPING = {
    "negated": lambda v, t: -v,
    "from zero": lambda v, t: 0 - v,
    "times minus one": lambda v, t: v * pipe.cast(t, -1),
    "complemented": lambda v, t: ~v + 1,
    "negated wide": lambda v, t: pipe.cast(t, -pipe.i32(v)),
    "absolute": lambda v, t: pipe.cast(t, pipe.abs(v)),
    "chosen": lambda v, t: pipe.select(x % 2 == 0, -v, -(v | 1)),
    "from one": lambda v, t: 1 - v,
    "doubled": lambda v, t: v + v,
    "divided": lambda v, t: v // pipe.cast(t, -1),
}


def readers(v):
    wide = pipe.i32(v)
    mean = pipe.i16_sat((pipe.i64(v) + 8192) // 2)
    return wide + 1, mean, pipe.f32(v), v < 5, pipe.min(v, 7), v >> 3, v // 3, pipe.abs(v), pipe.u8_sat(v)


@pytest.mark.parametrize("type", [np.int8, np.uint8, np.int16, np.uint16])
def test_a_narrow_result_wraps_before_it_is_widened(type, target):
    limits = np.iinfo(type)
    values = np.arange(limits.min, limits.max + 1).astype(type)
    src, outputs = pipe.ImageParam(type, 1, "src"), []
    for name, wrap in WRAPPING.items():
        outputs.append(f := pipe.Func(name))
        f[x] = readers(wrap(src[x], type))
    run = pipe.compile(outputs, target)
    results = zip(run(values), pipe.compile(outputs, "reference")(values), strict=True)
    names = [(name, i) for name in WRAPPING for i in range(9)]
    assert [name for name, (a, b) in zip(names, results) if not np.array_equal(a, b)] == []
    assert set(run.placement.values()) == {target}


def test_the_least_short_negated_is_itself(any_target):
    y, src = pipe.Var("y"), pipe.ImageParam(np.int16, 2, "src")
    offset, (negated, mean) = pipe.Param(np.int16, "offset", 8192), pipe.funcs("negated mean")
    negated[x, y] = -src[x + 2, 18 - y]
    mean[x, y] = pipe.i16_sat((pipe.i64(offset) + pipe.i64(negated[x, y])) // 2)
    result = pipe.compile(mean, any_target)(np.full((19, 68), -32768, np.int16), size=[17, 1])
    assert result.tolist() == [[-12288] * 17]


def test_the_least_byte_from_a_float_negated_is_itself(any_target):
    y, src, f = pipe.Var("y"), pipe.ImageParam(np.float32, 2, "src"), pipe.Func("f")
    f[x, y] = pipe.i16_sat(-pipe.i8(src[x, y]))
    assert (pipe.compile(f, any_target)(np.full((13, 63), -500, np.float32)) == -128).all()


@pytest.mark.parametrize("type", [np.int16, np.int32])
def test_weighted_sums_of_neighbouring_bytes(type, target):
    """Compilers join them into dot products, two or four terms at a time."""
    src, f = pipe.ImageParam(np.uint8, 1, "src"), pipe.Func("f")
    rows = [(-55, 22, -7, 17, 61), (-55, 0, -7), (55, 0, 7), (1, 0, -7), (-7, 0, 1), (3, 300, 5, 9, 11, 13)]
    f[x] = tuple(sum(pipe.cast(type, src[x + i]) * w for i, w in enumerate(row) if w) for row in rows)
    f.split(x, x, "lane", 4).vectorize("lane")
    if target != "cpu":
        f.gpu_tile(x, "group", "thread", 32)
    values = np.random.default_rng(0).integers(0, 256, 1040, np.uint8)
    run = pipe.compile(f, target)
    for result, row in zip(run(values, size=[1024]), rows, strict=True):
        assert np.array_equal(result, np.correlate(values.astype(int), row)[:1024].astype(type))
    assert set(run.placement.values()) == {target}


def test_the_extreme_of_three_keeps_a_negation(target):
    src, f = pipe.ImageParam(np.int32, 2, "src"), pipe.Func("f")
    a, b, c = (src[x, i] for i in range(3))
    f[x] = pipe.min(a, pipe.min(-a, b)), pipe.max(pipe.max(-a, b), c), pipe.min(pipe.min(a, b), 0 - c)
    a, b, c = values = np.random.default_rng(0).integers(-99, 99, (3, 256), np.int32)
    run = pipe.compile(f, target)
    expected = np.min([a, -a, b], 0), np.max([-a, b, c], 0), np.min([a, b, -c], 0)
    assert np.array_equal(run(values, size=[256]), expected)
    assert set(run.placement.values()) == {target}
