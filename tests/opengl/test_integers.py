"""Integer arithmetic is exact in shaders, even in GLSL 100, which has only floats."""

import operator

import numpy as np
import pytest

import pipe
from tests.conftest import require
from tests.opengl.harness import agrees, each_writer, func, noise

TYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32"]
each_type = pytest.mark.parametrize("dtype", TYPES)


def corners(dtype):
    """The powers of two of both signs with their neighbours, and noise."""
    near = [sign * (1 << bit) + step for bit in range(33) for sign in (1, -1) for step in (-1, 0, 1)]
    return np.unique(np.concatenate([np.array(near).astype(dtype), noise(40, dtype)]))


def check(dialect, dtype, ops, second=None, **options):
    """Of every pair of corner values. Each op is a channel, so that a few shaders do them all."""
    p, q = (pipe.ImageParam(np.dtype(dtype), 2, name) for name in "pq")
    pairs = np.meshgrid(corners(dtype), corners(dtype) if second is None else second.astype(dtype))
    f = func(lambda x, y, c: pipe.mux(c, [pipe.cast(p.type(), op(p[x, y], q[x, y])) for op in ops]))
    agrees(f.bound(pipe.Var("c"), 0, len(ops)), pairs, dialect, **options)


def compared(a, b):
    tests = [a < b, a <= b, a == b, a != b, a > b, a >= b]
    return sum(pipe.u8(test) << i for i, test in enumerate(tests))


GROUPS = {
    "arithmetic": [operator.add, operator.sub, operator.mul, lambda a, b: -a * 77 + ~b],
    "order": [pipe.min, pipe.max, compared, lambda a, b: pipe.absd(a, b) + pipe.abs(a)],
    "bits": [operator.and_, operator.or_, operator.xor, lambda a, b: (a & 0x5A) + (b >> 3) + (a << 5)],
    "shifts and counts": [
        operator.lshift,
        operator.rshift,
        lambda a, _: pipe.popcount(a),
        lambda a, _: pipe.count_leading_zeros(a),
    ],
}


@each_writer
@each_type
@pytest.mark.parametrize("group", GROUPS)
def test_ops(dialect, dtype, group):
    amounts = np.arange(-40, 41) if group.startswith("shifts") else None
    check(dialect, dtype, GROUPS[group], amounts)


@each_writer
@each_type
def test_division(dialect, dtype):
    def divisor(b):
        is_limited = dialect == "100" and b.type().bits() == 32
        return pipe.clamp(b, -(1 << 21) * b.type().is_int(), 1 << 21) if is_limited else b

    ops = [
        lambda a, b: a // divisor(b),
        lambda a, b: a % divisor(b),
        lambda a, _: a // 7,
        lambda a, _: a % 100,
    ]
    check(dialect, dtype, ops)


def test_a_divisor_that_may_be_too_large_for_floats_falls_back():
    check("100", "uint32", [operator.floordiv], cpu={"f"})


@each_writer
@each_type
def test_casts(dialect, dtype):
    others = [np.dtype(other) for other in TYPES if other != dtype]
    ops = [lambda a, b, t=t: pipe.cast(t, a) // 2 ^ pipe.saturating_cast(t, b) for t in others]
    check(dialect, dtype, ops[:4])
    check(dialect, dtype, ops[4:])


@each_writer
def test_every_16_bit_value_by_every_divisor_up_to_255(dialect):
    f = func(lambda x, y: pipe.u16(x + 256 * (y % 256)) // pipe.u16(y // 256))
    agrees(f, [], dialect, size=[256, 256 * 256], judge="cpu")


def test_every_16_bit_value_by_every_constant_up_to_255():
    """Each quotient is checked by its remainder, which is below the divisor only if it is right."""
    src = pipe.ImageParam(pipe.UInt(16), 2, "src")

    def wrong(a):
        return sum(pipe.u8(a - a // divisor * divisor >= divisor) for divisor in range(1, 256))

    every = np.arange(1 << 16).astype(np.uint16).reshape(256, 256)
    assert not agrees(func(lambda x, y: wrong(src[x, y])), [every], "100")(every).any()


@pytest.mark.parametrize("device", ["opengl", "opencl"])
def test_two_divisors_of_an_index_may_multiply_to_over_32_bits(device):
    require(device)
    edge, pixels = pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(pipe.UInt(8), 2)), noise((2, 9))
    run = pipe.compile(func(lambda x, y: edge[x // 65536 // 65536 + 3, y]), device)
    np.testing.assert_array_equal(run(pixels, origin=[-2, 0], size=[4, 2]), pixels[:, [2, 2, 3, 3]])
    assert run.placement["f"] == device
