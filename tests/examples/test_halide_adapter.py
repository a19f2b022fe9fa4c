"""The adapter gives pipe's meaning where Halide alone would not, so it can serve as an oracle."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from benchmarks import halide_adapter as pipe
from benchmarks import workloads
from tests.tolerances import EXACT, Tolerance

x, y, c = pipe.vars("x y c")
INT_MIN, INT_MAX = -(2**31), 2**31 - 1


def oracle(outputs):
    return pipe.compile(outputs, strict=True, compute_root=True)


def mapped(rule, *arrays):
    f = pipe.Func("src")  # Halide alone miscomputes a Func named like an input
    images = [pipe.ImageParam(array.dtype, 1, name) for array, name in zip(arrays, ("src", "other"))]
    f[x] = rule(*(image[x] for image in images))
    return oracle(f)(*arrays)


CASES = {
    "int in min": (lambda a: pipe.min(a, 7), [np.uint8([3, 200])], np.uint8([3, 7])),
    "int in select": (lambda a: pipe.select(a > 5, a, 1), [np.uint8([3, 200])], np.uint8([1, 200])),
    "large int": (lambda a: a * 0x9E3779B9, [np.uint32([2])], np.uint32([0x3C6EF372])),
    "largest int": (lambda a: a + (2**64 - 1), [np.uint64([2])], np.uint64([1])),
    "float beside a double": (lambda a: a * 0.1, [np.float64([1])], np.float64([0.1])),
    "float in a cast": (lambda a: a + pipe.f64(0.1), [np.uint8([0])], np.float64([0.1])),
    "NumPy scalar": (lambda a: np.float64(0.5) * a, [np.uint8([3])], np.float32([1.5])),
    "mixed signs": (lambda a, b: a & b, [np.int8([-1]), np.uint16([300])], np.int16([300])),
    "wrapping": (lambda a: a + 1 > a, [np.int32([0, INT_MAX])], np.bool_([True, False])),
    "wrapping constants": (lambda a: a + pipe.i32(INT_MAX) * 2, [np.int32([0])], np.int32([-2])),
    "division": (
        lambda a, b: a / b,
        [np.int32([INT_MIN, -7, 7, 5]), np.int32([-1, 2, -1, 0])],
        np.int32([INT_MIN, -4, -7, 0]),
    ),
    "left shift": (
        lambda a, b: a << b,
        [np.int8([-5] * 4), np.int8([1, 8, -1, -99])],
        np.int8([-10, 0, -3, -1]),
    ),
    "right shift": (lambda a, b: a >> b, [np.uint8([201] * 3), np.int8([1, 8, -1])], np.uint8([100, 0, 146])),
    "constant shift": (lambda a: a >> 300, [np.int8([-5, 5])], np.int8([-1, 0])),
    "float to int": (pipe.u8, [np.float32([np.nan, -3, 2.9, 1e9])], np.uint8([0, 0, 2, 255])),
    "NaN in min": (pipe.min, [np.float32([np.nan, 1]), np.float32([2, np.nan])], np.float32([2, 1])),
    "power": (lambda a: a**3, [np.int16([-2])], np.int16([-8])),
    "half": (lambda a: a * 0.5, [np.float16([3])], np.float16([1.5])),
    "not": (lambda a: ~(a > 0), [np.int8([0, 1])], np.bool_([True, False])),
}


@pytest.mark.parametrize(("rule", "operands", "expected"), CASES.values(), ids=CASES)
def test_meaning(rule, operands, expected):
    assert_array_equal(mapped(rule, *operands), expected, strict=True)


def test_a_number_that_does_not_fit_is_refused():
    with pytest.raises(OverflowError, match="300"):
        pipe.u8(x) + 300


def test_reductions_and_several_outputs():
    src, limit = pipe.ImageParam(pipe.Int(32), 1, "src"), pipe.Param(pipe.Int(32), "limit", 0)
    r, few = pipe.RDom(src), pipe.RDom(src)
    few.where(few.x < limit)
    best, product = pipe.funcs("best product")
    best[()] = pipe.argmax(src[r.x])
    product[()] *= src[few.x]
    assert oracle([best, product])(np.int32([3, 9, 9, 2]), limit=2) == (1, 9, 27)


def test_a_window_of_an_image_with_edges():
    image = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    src, f = pipe.ImageParam(pipe.UInt(8), 3, "src"), pipe.Func("any text.")
    f[x, y, c] = pipe.BoundaryConditions.constant_exterior(src, 99)[x, y, c]
    f.bound(c, 0, 3).split(x, x, pipe.Var("xi"), 8)
    window = oracle(f)(image, size=[3, None, 2], origin=[-1, 0, 1])
    assert_array_equal(window, np.pad(image, [(0, 0), (1, 0), (0, 0)], constant_values=99)[:, :3, 1:])


def test_max_filter_takes_the_maximum_over_a_disc():
    (image,) = workloads.inputs("max_filter", (90, 70))
    padded = np.pad(image, [(26, 26), (26, 26), (0, 0)], "edge")
    disc = [(i, j) for i in range(53) for j in range(53) if (i - 26) ** 2 + (j - 26) ** 2 <= 26**2]
    expected = np.max([padded[j : j + 70, i : i + 90] for i, j in disc], axis=0)
    EXACT.check(oracle(workloads.load("max_filter", pipe))(image), expected)


@pytest.mark.parametrize(
    "actual", [np.float32([1.2]), np.float32([np.nan]), np.float64([1]), np.float32([1, 1])]
)
def test_a_tolerance_rejects(actual):
    with pytest.raises(AssertionError, match="disagree"):
        Tolerance(0.1).check(actual, np.float32([1]))
