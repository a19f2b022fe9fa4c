"""The widening, rounding and saturating functions, against Python's integers and against Halide."""

import itertools
import re

import numpy as np
import pytest

import pipe
from tests.lang.table import same


def wrapped(value, dtype):
    info = np.iinfo(dtype)
    return (value - info.min) % (1 << info.bits) + info.min


def saturated(value, dtype):
    return min(max(value, np.iinfo(dtype).min), np.iinfo(dtype).max)


def rounded(value, steps):
    return (value + (1 << steps - 1)) >> steps if steps > 0 else value << -steps


def toward_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


EXACT = {
    "widening_add(a, b)": lambda a, b, t: a + b,
    "widening_sub(a, b)": lambda a, b, t: a - b,
    "widening_mul(a, b)": lambda a, b, t: a * b,
    "widening_shift_left(a, 7)": lambda a, b, t: a << 7,
    "widening_shift_right(a, s)": lambda a, b, t: a >> b % 8 - 3 if b % 8 >= 3 else a << 3 - b % 8,
    "mul_shift_right(a, b, 5)": lambda a, b, t: saturated(a * b >> 5, t),
    "rounding_mul_shift_right(a, b, 7)": lambda a, b, t: saturated(rounded(a * b, 7), t),
    "rounding_mul_shift_right(a, b, 12)": lambda a, b, t: saturated(rounded(a * b, 12), t),
    "saturating_add(a, b)": lambda a, b, t: saturated(a + b, t),
    "saturating_sub(a, b)": lambda a, b, t: saturated(a - b, t),
    "halving_add(a, b)": lambda a, b, t: (a + b) // 2,
    "rounding_halving_add(a, b)": lambda a, b, t: (a + b + 1) // 2,
    "halving_sub(a, b)": lambda a, b, t: wrapped((a - b) // 2, t),
    "rounding_shift_right(a, 3)": lambda a, b, t: rounded(a, 3),
    "rounding_shift_left(a, -1)": lambda a, b, t: rounded(a, 1),
    "rounding_shift_right(a, s)": lambda a, b, t: wrapped(rounded(a, b % 8 - 3), t),
    "rounding_shift_left(a, s)": lambda a, b, t: wrapped(rounded(a, 3 - b % 8), t),
    "div_round_to_zero(a, d)": lambda a, b, t: toward_zero(a, b if b not in (0, -1) else 3),
    "mod_round_to_zero(a, d)": lambda a, b, t: a - (d := b if b not in (0, -1) else 3) * toward_zero(a, d),
    "count_trailing_zeros(a)": lambda a, b, t: (a & -a).bit_length() - 1 if a else np.iinfo(t).bits,
    "extract_bits(lang.Int(8), a, 3)": lambda a, b, t: wrapped(a % (1 << np.iinfo(t).bits) >> 3, np.int8),
}
TYPES = [np.dtype(kind + size) for kind in "ui" for size in "1248"]


def operands(dtype):
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    ends = [info.min, info.min + 1, wrapped(-1, dtype), 0, 1, 2, 4, 12, info.max // 2, info.max - 1, info.max]
    pairs = np.array(list(itertools.product(ends, ends)), dtype).T
    return np.hstack([pairs, rng.integers(info.min, info.max, (2, 200), dtype, endpoint=True)])


def table(lang, dtype):
    """The forms that a type has, and a Func with the value of each."""
    type = (lang.Int if dtype.kind == "i" else lang.UInt)(8 * dtype.itemsize)
    x, f, src = lang.Var("x"), lang.Func("table"), lang.ImageParam(type, 2, "src")
    a, b = src[x, 0], src[x, 1]
    is_odd = (b == 0) | (b == -1) if dtype.kind == "i" else b == 0
    names = {
        "lang": lang,
        "a": a,
        "b": b,
        "s": lang.i8(b & 7) - 3,
        "d": lang.select(is_odd, lang.cast(type, 3), b),
    }
    forms = [form for form in EXACT if dtype.itemsize < 8 or not re.search("widen|mul", form)]
    f[x] = tuple(eval(f"lang.{form}", names) for form in forms)
    return forms, src, f


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_each_function_is_exact(dtype, any_target):
    (forms, _, f), pairs = table(pipe, dtype), operands(dtype)
    run = pipe.compile(f, any_target)
    for form, result in zip(forms, run(pairs, size=pairs.shape[1]), strict=True):
        assert result.tolist() == [EXACT[form](a, b, dtype) for a, b in pairs.T.tolist()], form
    assert any_target != "opencl" or run.placement["table"] == "opencl"


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_halide_gives_the_same_types_and_values(dtype):
    hl = pytest.importorskip("halide")
    (forms, src, theirs), (_, _, ours), pairs = table(hl, dtype), table(pipe, dtype), operands(dtype)
    src.set(hl.Buffer(pairs.view(dtype.char.replace("L", "Q").replace("l", "q"))))
    results = pipe.compile(ours, "reference")(pairs, size=pairs.shape[1])
    for form, mine, other in zip(forms, results, theirs.realize([pairs.shape[1]]), strict=True):
        np.testing.assert_array_equal(mine, np.asarray(other), form, strict=True)


def test_mixed_operands():
    f = pipe.Func()
    f[()] = (
        pipe.widening_mul(pipe.u8(200), pipe.i8(-100)),
        pipe.widening_add(pipe.u8(200), 100),
        pipe.widen_right_mul(pipe.u16(300), pipe.u8(200)),
        pipe.concat_bits([pipe.i8(1), pipe.i8(-1)]),
        pipe.extract_bits(pipe.UInt(8), pipe.f32(1), 23),
    )
    results = f.realize(target="reference")
    assert results == (-20000, 300, 60000, -255, 127)
    assert [each.dtype.name for each in results] == ["int16", "uint16", "uint16", "int16", "uint8"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("widening_mul(pipe.u64(1), 2)", "no type wider than UInt(64)"),
        ("saturating_add(1.0, 2)", "takes integers"),
        ("widen_right_add(pipe.u8(1), pipe.u8(1))", "twice as wide"),
        ("concat_bits([pipe.u8(1)] * 3)", "8, 16, 32 or 64 bits"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(pipe.DefinitionError, match=re.escape(message)):
        eval(f"pipe.{mistake}")


def test_whole_powers_and_roots_are_exact(any_target):
    x, f, src = pipe.Var("x"), pipe.Func("f"), pipe.ImageParam(pipe.Float(32), 2, "src")
    f[x] = (pipe.exp2(src[x, 0]), pipe.log2(src[x, 1]), pipe.cbrt(src[x, 2]))
    whole = np.arange(-100, 101, dtype=np.float32)
    powers, logarithms, roots = pipe.compile(f, any_target)(np.stack([whole, 2**whole, whole**3]))
    same(powers, 2**whole)
    same(logarithms, whole)
    same(roots, whole)


@pytest.mark.parametrize("index", ["x | 1", "x ^ 1", "x & ~1", "(x ^ 3) & ~1", "x & ~2", "x ^ (y & 1)"])
def test_an_index_may_change_its_low_bits(index, any_target):
    x, y, xi = pipe.vars("x y xi")
    src, (f, g) = pipe.ImageParam(pipe.UInt(8), 2, "src"), pipe.funcs("f g")
    f[x, y] = src[x, y] + 1
    g[x, y] = f[eval(index), y]
    if any_target == "cpu":
        f.compute_at(g.split(x, x, xi, 3), x)
    image, (rows, columns) = np.arange(48, dtype=np.uint8).reshape(4, 12), np.indices((4, 12))
    run = pipe.compile(g, any_target)
    same(run(image), image[rows, eval(index, {"x": columns, "y": rows})] + 1)
    if index == "x | 1":
        with pytest.raises(pipe.BoundsError, match="x from 1 to 11"):
            run(image[:, :11])


@pytest.mark.parametrize("count", [pipe.popcount, pipe.count_leading_zeros, pipe.count_trailing_zeros])
def test_a_count_of_bits_indexes_a_table_of_the_types_width(count):
    x, f, src = pipe.Var("x"), pipe.Func("f"), pipe.Buffer(np.array([0, 255], np.uint8))
    f[x] = pipe.Buffer(np.arange(9) * 10)[count(src[x])]
    assert f.realize([2], "cpu").tolist() == ([0, 80] if count is pipe.popcount else [80, 0])
