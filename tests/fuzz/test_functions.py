"""The functions that round differently on each target, against NumPy in extended precision."""

import itertools

import numpy as np
import pytest

import pipe
from tests.tolerances import FAST, HALF_ULPS, ULPS

BINARY = ("pow", "atan2", "hypot", "fast_pow")
COUNT = 4000

each_float = pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])


def special(dtype):
    info = np.finfo(dtype)
    sizes = [0, 0.5, 1, 2, 3, 2.5, 1 + info.eps, 1 - info.epsneg, np.pi / 2, np.pi, 1e4, np.inf]
    sizes += [16367173 * 2.0**72] * (dtype != np.float16)  # The nearest Float(32) to a multiple of pi / 2.
    sizes += [
        info.max,
        info.smallest_normal,
        info.smallest_subnormal,
        np.log(info.max),
        np.log(info.max) + 0.5,
    ]
    return [np.nan, *sizes, *(-float(size) for size in sizes)]


def operands(dtype, arity):
    """Every combination of special values, then values of every magnitude."""
    rng, bits = np.random.default_rng(0), np.dtype(f"u{np.dtype(dtype).itemsize}")
    columns = []
    for rare in np.array(list(itertools.product(special(dtype), repeat=arity)), dtype).T:
        anything = rng.integers(0, np.iinfo(bits).max, COUNT, bits).view(dtype)
        usual = [rng.uniform(-reach, reach, COUNT).astype(dtype) for reach in (0.01, 1.5, 12, 100, 800)]
        mixed = rng.permutation(np.concatenate([np.where(np.isnan(anything), 1, anything), *usual]))
        columns.append(np.concatenate([rare, mixed]))
    return columns


def computed(name, arrays, target):
    x, f = pipe.Var("x"), pipe.Func("f")
    images = [pipe.ImageParam(array.dtype, 1, f"operand{i}") for i, array in enumerate(arrays)]
    f[x] = getattr(pipe, name)(*(image[x] for image in images))
    if target == "opencl":
        f.gpu_tile(x, pipe.Var("xi"), 64)
    run = pipe.compile(f, target)
    result = run(*arrays)
    is_on_cpu = target == "reference" or (target == "opengl" and result.dtype == np.float64)
    assert run.placement["f"] == ("cpu" if is_on_cpu else target)
    assert result.dtype == arrays[0].dtype
    return result


def exact(name, arrays):
    return getattr(np, name.removeprefix("fast_"))(*(array.astype(np.longdouble) for array in arrays))


def unit_in_last_place(values, dtype):
    info = np.finfo(dtype)
    exponent = np.frexp(np.clip(np.abs(values), info.smallest_normal, info.max))[1]
    return np.ldexp(np.longdouble(info.eps), exponent - 1)


def assert_close(actual, wanted, allowed, arrays):
    # An infinity stands for anything from the largest finite value on.
    top = np.finfo(actual.dtype).max
    error = np.abs(np.clip(actual, -top, top).astype(np.longdouble) - np.clip(wanted, -top, top))
    right = np.where(np.isfinite(wanted), error <= allowed, actual == wanted)
    right |= np.isnan(wanted) & np.isnan(actual)
    right &= ~((wanted == 0) & (actual == 0) & (np.signbit(wanted) != np.signbit(actual)))
    wrong = [
        (*(a[i].item() for a in arrays), actual[i].item(), float(wanted[i])) for i in np.flatnonzero(~right)
    ]
    assert not wrong, f"{len(wrong)} wrong; as (operands, result, exact): {wrong[:4]} ... {wrong[-2:]}"


@each_float
@pytest.mark.parametrize("name", ULPS)
@np.errstate(all="ignore")
def test_a_function_is_within_its_ulps(name, dtype, any_target):
    arrays = operands(dtype, 1 + (name in BINARY))
    wanted, ulps = exact(name, arrays), HALF_ULPS if dtype is np.float16 else ULPS[name]
    if (any_target, dtype) == ("opengl", np.float32):  # GLSL may count a subnormal as zero
        normal = ~np.any(
            [(a != 0) & (np.abs(a) < np.finfo(dtype).smallest_normal) for a in (*arrays, wanted)], 0
        )
        arrays, wanted = [array[normal] for array in arrays], wanted[normal]
    assert_close(computed(name, arrays, any_target), wanted, ulps * unit_in_last_place(wanted, dtype), arrays)


@each_float
@pytest.mark.parametrize("name", FAST)
@np.errstate(all="ignore")
def test_a_fast_function_is_within_its_error(name, dtype, any_target):
    arrays, single = operands(dtype, 1 + (name in BINARY)), np.finfo(np.float32)
    wanted = exact(name, arrays)
    defined = (np.abs(wanted) > single.smallest_normal * 4) & (np.abs(wanted) < single.max / 4)
    if name != "fast_exp":
        defined &= (arrays[0] >= single.smallest_normal) & (arrays[0] <= single.max) & np.isfinite(arrays[-1])
    arrays, wanted = [array[defined] for array in arrays], wanted[defined]
    allowed = FAST[name] * np.maximum(np.abs(wanted), name == "fast_log")
    if dtype is np.float16:
        allowed = HALF_ULPS * unit_in_last_place(wanted, dtype)
    assert len(wanted) > COUNT
    assert_close(computed(name, arrays, any_target), wanted, allowed, arrays)


def test_fast_functions_fade_to_zero(any_target):
    far = np.array([-90, -200, -1e4, -1e30, -np.inf], np.float32)
    result = computed("fast_exp", [far], any_target)
    assert ((result >= 0) & (result < 1e-37)).all(), result
    assert (
        computed("fast_pow", [np.zeros(3, np.float32), np.float32([0.45, 1, 2.2])], any_target) == 0
    ).all()
