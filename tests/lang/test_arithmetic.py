from math import inf, nan, pi
from operator import add, floordiv, lshift, mod, mul, neg, rshift, sub, truediv

import numpy as np
import pytest

import pipe
from tests.lang.table import bools, check, evaluate, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64

MIN32, MAX32, MIN64, MAX64 = -(2**31), 2**31 - 1, -(2**63), 2**63 - 1

MIXED_TYPES = {
    "integer with float": (add, u8(200), f32(0.5), f32(200.5)),
    "wide integer with float": (add, i64(3), f32(0.5), f32(3.5)),
    "two floats": (add, f32(0.5), f64(0.1), f64(0.6)),
    "two unsigned": (add, u8(200), u16(100), u16(300)),
    "two signed": (add, i8(-100), i32(-100), i32(-200)),
    "one width": (add, u8(200), i8(0), i8(-56)),
    "wider unsigned": (add, u16(65535), i8(-1), i16(-2)),
    "wider signed": (add, u8(200), i16(100), i16(300)),
    "compared as signed": (lambda a, b: a < b, u32(1, 2**32 - 2), i32(-1, -1), bools(False, True)),
    "Bool with integer": (mul, bools(True, False), u8(7, 7), u8(7, 0)),
}
PYTHON_NUMBERS = {
    "int": (lambda a: a + 100, u8(200), u8(44)),
    "int on the left": (lambda a: 1 - a, u8(2), u8(255)),
    "large int": (lambda a: a * 0x9E3779B9, u32(2), u32(0x3C6EF372)),
    "in min": (lambda a: pipe.min(a, 9), u8(3, 20), u8(3, 9)),
    "in max": (lambda a: pipe.max(9, a, 4), i16(3, 20), i16(9, 20)),
    "in select": (lambda a: pipe.select(a > 5, a, 0), u8(3, 20), u8(0, 20)),
    "alone": (lambda a: pipe.select(a, 1, 2), bools(True, False), i32(1, 2)),
    "alone and large": (lambda a: pipe.select(a, 1, 2**40), bools(True, False), i64(1, 2**40)),
    "float beside a double": (lambda a: a * 0.1, f64(1), f64(0.1)),
    "float in a cast": (lambda a: a * pipe.f64(0.1), f32(1), f64(0.1)),
    "float in an integer cast": (lambda a: a + pipe.i32(16777217.0), i32(0), i32(16777217)),
    "float beside an integer": (lambda a: a * 0.5, u8(3), f32(1.5)),
    "float ends of lerp": (lambda w: pipe.lerp(0.1, 0.2, w), f64(0, 1), f64(0.1, 0.2)),
    "NumPy int": (lambda a: np.int64(100) + a, u8(200), u8(44)),
    "NumPy float": (lambda a: np.float64(2) * a, f32(1.5), f32(3)),
}
OVERFLOW = {
    "u8": (add, u8(255), u8(1), u8(0)),
    "i8": (sub, i8(-128), i8(1), i8(127)),
    "u16": (mul, u16(65535), u16(65535), u16(1)),
    "i32": (add, i32(MAX32), i32(1), i32(MIN32)),
    "i64": (add, i64(MAX64), i64(1), i64(MIN64)),
    "u64": (sub, u64(0), u64(1), u64(2**64 - 1)),
    "no algebra on comparisons": (lambda a: a + 1 > a, i32(MAX32, 0), bools(False, True)),
    "no algebra on quotients": (lambda a: a * 4 / 4, i32(2**30 + 1, 5), i32(1, 5)),
    "no widening": (lambda a, b: (a + b) / 2, u8(200), u8(100), u8(22)),
    "negation": (neg, i32(MIN32, 1), i32(MIN32, -1)),
    "unsigned negation": (neg, u8(1, 0), u8(255, 0)),
    "whole power": (lambda a: a**3, u8(2, 7), u8(8, 87)),
}
DIVISION = {
    "quotient": (truediv, i32(7, -7, 7, -7, 7), i32(2, 2, -2, -2, 0), i32(3, -4, -3, 4, 0)),
    "floor quotient": (floordiv, i8(7, -7, 7, -7, -7), i8(2, 2, -2, -2, 0), i8(3, -4, -3, 4, 0)),
    "remainder": (mod, i16(7, -7, 7, -7, 7), i16(3, 3, -3, -3, 0), i16(1, 2, 1, 2, 0)),
    "lowest by -1": (truediv, i32(MIN32), i32(-1), i32(MIN32)),
    "lowest modulo -1": (mod, i64(MIN64, -1), i64(-1, MIN64), i64(0, MAX64)),
    "unsigned": (truediv, u32(2**32 - 1, 5), u32(2, 0), u32(MAX32, 0)),
    "unsigned remainder": (mod, u64(2**64 - 1, 5), u64(10, 0), u64(5, 0)),
    "by a constant": (lambda a: a / 7, i32(MIN32, -8, -7, 6, MAX32), i32(-306783379, -2, -1, 0, 306783378)),
    "by a negative constant": (lambda a: a / -4, i16(-9, -8, 9), i16(3, 2, -2)),
    "modulo a constant": (lambda a: a % 7, i8(-128, -1, 127), i8(5, 6, 1)),
    "u8 by a constant": (lambda a: a / 7, u8(6, 7, 251, 252, 255), u8(0, 1, 35, 36, 36)),
    "u64 by a constant": (lambda a: a / 10, u64(2**64 - 1), u64(1844674407370955161)),
    "by a constant zero": (lambda a: a / 0 + a % 0, i32(5), i32(0)),
    "float floor": (floordiv, f32(7, -7, 7), f32(2, 2, -2), f32(3, -4, -4)),
    "float remainder": (mod, f32(7, -7, 7, -7), f32(4, 4, -4, -4), f32(3, 1, -1, -3)),
}
BITS = {
    "left": (lshift, u8(3, 3, 3, 3), u8(1, 7, 8, 255), u8(6, 128, 0, 0)),
    "right": (rshift, i32(-8, -8, 8, -8), i32(1, 32, 32, 1000), i32(-4, -1, 0, -1)),
    "negative left": (lshift, i16(-8, 8, -8, 8), i16(-1, -2, -16, -32768), i16(-4, 2, -1, 0)),
    "negative right": (rshift, i64(1, 1), i64(-40, -64), i64(2**40, 0)),
    "unsigned by signed": (rshift, u32(2**31, 1), i32(31, -31), u32(1, 2**31)),
    "constant amounts": (lambda a: (a << -1) + (a >> 8) + (a << 300), u8(9), u8(4)),
    "constant amount, signed": (lambda a: a >> 99, i8(-9, 9), i8(-1, 0)),
    "constant value": (lambda a: 1 << a, i32(4, 31, 32), i32(16, MIN32, 0)),
    "and or xor": (lambda a, b: (a & b) + (a | b) * 2 + (a ^ b), u8(12), u8(10), u8(42)),
    "not": (lambda a: ~a, i16(0, 5), i16(-1, -6)),
    "Bools": (lambda a, b: ~a | (a ^ b), bools(0, 0, 1, 1), bools(0, 1, 0, 1), bools(1, 1, 1, 0)),
    "logical_not": (pipe.Expr.logical_not, bools(0, 1), bools(1, 0)),
    "popcount": (pipe.popcount, i8(-1, 0, 5), i8(8, 0, 2)),
    "wide popcount": (pipe.popcount, u64(2**64 - 1), u64(64)),
    "leading zeros": (pipe.count_leading_zeros, u16(0, 1, 65535), u16(16, 15, 0)),
}
CASTS = {
    "narrowing wraps": (pipe.u8, i32(256, -1, 300), u8(0, 255, 44)),
    "widening keeps the sign": (pipe.u32, i8(-1), u32(2**32 - 1)),
    "to u8": (pipe.u8, f32(1.9, -1.9, 300, nan, inf, -inf), u8(1, 0, 255, 0, 255, 0)),
    "to i16": (pipe.i16, f32(-1.9, 4e4, -4e4, nan), i16(-1, 32767, -32768, 0)),
    "to i32": (pipe.i32, f32(-1.9, 2**31, -3e9, nan, inf), i32(-1, MAX32, MIN32, 0, MAX32)),
    "to u32": (pipe.u32, f32(3e9, 5e9, -1, nan), u32(3000000000, 2**32 - 1, 0, 0)),
    "to i64": (pipe.i64, f64(2.0**63, -1e30, nan, -2.5), i64(MAX64, MIN64, 0, -2)),
    "to u64": (pipe.u64, f32(2.0**63, 2.0**64, -1, nan), u64(2**63, 2**64 - 1, 0, 0)),
    "from u32": (pipe.f32, u32(2**32 - 1), f32(2**32)),
    "to Bool": (lambda a: pipe.cast(pipe.Bool(), a), i32(0, 2, 256), bools(0, 1, 1)),
    "from Bool": (pipe.f32, bools(0, 1), f32(0, 1)),
    "by dtype": (lambda a: pipe.cast(np.uint16, a), u8(9), u16(9)),
    "u8_sat": (pipe.u8_sat, i16(-5, 5, 500), u8(0, 5, 255)),
    "i8_sat": (pipe.i8_sat, u8(5, 200), i8(5, 127)),
    "u64_sat": (pipe.u64_sat, i8(-5, 5), u64(0, 5)),
    "i32_sat": (pipe.i32_sat, u64(2**63, 5), i32(MAX32, 5)),
    "saturating_cast": (lambda a: pipe.saturating_cast(pipe.UInt(16), a), f32(-1, 7e4), u16(0, 65535)),
    "reinterpret": (lambda a: pipe.reinterpret(pipe.UInt(32), a), f32(1, -0.0), u32(0x3F800000, 2**31)),
}
ROUNDING = {
    "round": (pipe.round, f32(0.5, 1.5, 2.5, -2.5, 0.49999997, 8388609), f32(0, 2, 2, -2, 0, 8388609)),
    "round a double": (pipe.round, f64(2.5, 3.5), f64(2, 4)),
    "floor": (pipe.floor, f32(-1.5, 1.5, 1e20), f32(-2, 1, 1e20)),
    "ceil": (pipe.ceil, f32(-1.5, 1.5), f32(-1, 2)),
    "trunc": (pipe.trunc, f32(-1.5, 1.5), f32(-1, 1)),
    "fract": (pipe.fract, f32(-1.25, 1.25), f32(-0.25, 0.25)),
    "floor of an integer": (pipe.floor, u8(3), f32(3)),
    "abs": (pipe.abs, i8(-128, -1, 5), u8(128, 1, 5)),
    "built-in abs": (abs, f32(-1.5), f32(1.5)),
    "absd": (pipe.absd, i8(-128, 5), i8(127, 3), u8(255, 2)),
    "unsigned absd": (pipe.absd, u16(1, 9), u16(9, 1), u16(8, 8)),
    "absd of Bools": (pipe.absd, bools(0, 1, 1), bools(1, 0, 1), bools(1, 1, 0)),
    "is_nan": (pipe.is_nan, f32(nan, inf, 1), bools(1, 0, 0)),
    "is_inf": (pipe.is_inf, f32(nan, inf, -inf, 1), bools(0, 1, 1, 0)),
    "is_finite": (pipe.is_finite, f64(nan, inf, 1), bools(0, 0, 1)),
}
CHOICES = {
    "first true case": (lambda a: pipe.select(a < 2, 10, a < 4, 20, 30), u8(1, 3, 5), i32(10, 20, 30)),
    "tuples": (lambda a: pipe.select(a < 2, (a, 1), (0, a))[1], u8(0, 3), u8(1, 3)),
    "mux": (lambda a: pipe.mux(a, [10, 20, 30]), i32(0, 1, 2, 3, -1), i32(10, 20, 30, 30, 30)),
    "mux by a Bool": (lambda a: pipe.mux(a, [10, 20, 30, 40]), bools(0, 1), i32(10, 20)),
    "clamp": (lambda a: pipe.clamp(a, 2, 4), i8(-9, 3, 9), i8(2, 3, 4)),
    "clamp of NaN": (lambda a: pipe.absd(pipe.clamp(a, 2, 4), 3) <= 1, f32(nan, inf), bools(1, 1)),
    "unsigned min": (pipe.min, u32(2**32 - 1), u32(1), u32(1)),
    "NaN compares false": (lambda a: (a < 1) | (a >= 1) | (a == a), f32(nan, 0), bools(0, 1)),
    "lerp": (pipe.lerp, f32(2, 2), f32(6, 6), f32(0.25, 2), f32(3, 10)),
    "lerp in integers": (pipe.lerp, u8(0, 10, 10), u8(255, 20, 20), u8(128, 0, 255), u8(128, 10, 20)),
}
HALVES = {
    "each step rounds": (lambda a, b: a + b + b, f16(2048), f16(1), f16(2048)),
    "narrowing": (pipe.f16, f32(0.1, 65520, 6e-8, nan), f16(0.1, inf, 6e-8, nan)),
    "widening": (pipe.f32, f16(0.1, 6e-8, -inf), f32(0.0999755859375, 2**-24, -inf)),
    "with a number": (lambda a: a * 0.5, f16(3), f16(1.5)),
    "to an integer": (pipe.u8, f16(3.9, 999, nan), u8(3, 255, 0)),
}
STRICT = {
    "no fused multiply-add": (lambda a, b: a * a - b, f32(1 + 2**-12), f32(1 + 2**-11), f32(0)),
    "no regrouping": (lambda a, b: a + b - a, f32(1e8), f32(1), f32(0)),
    "no regrouping of constants": (lambda a: a + 1e8 - 1e8, f32(1), f32(0)),
    "no reciprocal": (lambda a: a / 3, f32(5, 7, 10), f32(5 / 3, 7 / 3, 10 / 3)),
    "division": (truediv, f32(1, 1, 0), f32(3, 0, 0), f32(1 / 3, inf, nan)),
    "sqrt": (pipe.sqrt, f32(2, -1), f32(2**0.5, nan)),
    "fmin": (pipe.min, f32(nan, 1), f32(1, nan), f32(1, 1)),
    "fmax": (pipe.max, f64(nan, 1), f64(1, nan), f64(1, 1)),
    "times zero": (lambda a: a * 0, f32(inf, 1), f32(nan, 0)),
    "subnormals": (lambda a: a * 0.5, f32(2**-126), f32(2**-127)),
}
FUNCTIONS = {
    "sqrt": (pipe.sqrt, u8(9, 2), f32(3, 1.4142135)),
    "exp": (pipe.exp, f32(0, 1, -inf, 100), f32(1, 2.7182817, 0, inf)),
    "log": (pipe.log, f32(1, 10, 0, -1), f32(0, 2.3025851, -inf, nan)),
    "pow": (pipe.pow, f32(2, -2, 0, -2), f32(0.5, 3, 0, 0.5), f32(1.4142135, -8, 1, nan)),
    "power operator": (lambda a: 2**a, i32(3, -1), f32(8, 0.5)),
    "negative power": (lambda a: a**-2, f32(2), f32(0.25)),
    "sin": (pipe.sin, f32(0, 1, 100), f32(0, 0.84147098, -0.50636564)),
    "cos": (pipe.cos, f32(0, 1), f32(1, 0.54030231)),
    "tan": (pipe.tan, f32(1), f32(1.5574077)),
    "asin": (pipe.asin, f32(1, 2), f32(pi / 2, nan)),
    "acos": (pipe.acos, f32(-1), f32(pi)),
    "atan": (pipe.atan, f32(1, inf), f32(pi / 4, pi / 2)),
    "atan2": (pipe.atan2, f32(1, 0, 0), f32(0, -1, 0), f32(pi / 2, pi, 0)),
    "sinh": (pipe.sinh, f32(1), f32(1.1752012)),
    "cosh": (pipe.cosh, f32(1), f32(1.5430806)),
    "tanh": (pipe.tanh, f32(1, 100), f32(0.76159416, 1)),
    "hypot": (pipe.hypot, f32(3), f32(4), f32(5)),
}
DOUBLE_FUNCTIONS = {
    "exp": (pipe.exp, f64(1), f64(2.718281828459045)),
    "sin": (pipe.sin, f64(1), f64(0.8414709848078965)),
    "pow": (lambda a: a**0.1, f64(1024), f64(2)),
}
FAST_FUNCTIONS = {
    "fast_exp": (pipe.fast_exp, f32(1, -10), f32(2.7182817, 4.539993e-5)),
    "fast_log": (pipe.fast_log, f32(10, 0.001), f32(2.3025851, -6.9077553)),
    "fast_pow": (pipe.fast_pow, f32(2, 0), f32(0.5, 2), f32(1.4142135, 0)),
}
EXACT = ["MIXED_TYPES", "PYTHON_NUMBERS", "OVERFLOW", "DIVISION", "BITS", "CASTS", "ROUNDING", "CHOICES"]


@pytest.mark.parametrize("table", EXACT)
def test_exact_rules(table, any_target):
    check(globals()[table], any_target)


@pytest.mark.parametrize("table", ["HALVES", "STRICT"])
def test_strict_rules(table, any_target):
    check(globals()[table], any_target, strict=True)


@pytest.mark.parametrize(
    ("table", "rtol"), [("FUNCTIONS", 1e-6), ("DOUBLE_FUNCTIONS", 1e-14), ("FAST_FUNCTIONS", 1e-4)]
)
def test_functions(table, rtol, any_target):
    check(globals()[table], any_target, rtol)


@pytest.mark.parametrize("table", EXACT)
def test_constants_fold_by_the_same_rules(table):
    cases, f = globals()[table], pipe.Func()
    points = [
        (name, function(*(pipe.cast(value.dtype, value) for value in values)), expected)
        for name, (function, *columns) in cases.items()
        for *values, expected in zip(*columns)
    ]
    f[()] = [expr for _, expr, _ in points]
    for (name, _, expected), result in zip(points, f.realize([], "cpu")):
        np.testing.assert_array_equal(result, expected, name, strict=True)


def test_every_byte_divides_exactly(any_target):
    x, y = pipe.vars("x y")
    f = pipe.Func()
    f[x, y] = [op(cast(x), cast(y)) for cast in (pipe.u8, pipe.i8) for op in (truediv, mod)]
    results = iter(f.realize([256, 256], any_target))
    for values in (np.arange(256), np.arange(256).astype(np.int8).astype(int)):
        a, b = np.meshgrid(values, values)
        divisor = np.where(b == 0, 1, b)
        remainder = a % abs(divisor)
        for expected in ((a - remainder) // divisor * (b != 0), remainder):
            result = next(results)
            np.testing.assert_array_equal(result, expected.astype(result.dtype))


def test_integer_lerp_agrees_with_halide(any_target):
    import halide as hl

    rng, cases, expected, x = np.random.default_rng(0), [], [], hl.Var()
    for ends, weight in [("u1", "u1"), ("i1", "u1"), ("u2", "u1"), ("i2", "u2"), ("u1", "u2"), ("u4", "u4")]:
        operands = [np.frombuffer(rng.bytes(67 * int(t[1])), t).copy() for t in (ends, ends, weight)]
        cases.append((pipe.lerp, *operands))
        f = hl.Func()
        f[x] = hl.lerp(*(hl.Buffer(operand)[x] for operand in operands))
        expected.append(np.array(f.realize([67])))
    for result, wanted in zip(evaluate(cases, any_target), expected):
        np.testing.assert_array_equal(result, wanted, strict=True)
