"""Runs a table of expressions as one pipeline. Operands come from images, so that nothing is folded away."""

from collections import defaultdict

import numpy as np

import pipe

LENGTH = 67  # whole vectors and a tail, on any CPU


def _typed(dtype):
    return lambda *values: np.array(values, dtype)


u8, u16, u32, u64, i8, i16, i32, i64 = map(_typed, ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8"])
f16, f32, f64, bools = map(_typed, ["f2", "f4", "f8", "?"])


def evaluate(cases, target, **options):
    """An array for each `(function, *operands)`. The operands repeat to fill LENGTH values."""
    x, rows, images, values = pipe.Var("x"), defaultdict(list), {}, []

    def read(operand):
        name = operand.dtype.name
        rows[name].append(np.resize(operand, LENGTH))
        return images.setdefault(name, pipe.ImageParam(operand.dtype, 2, name))[x, len(rows[name]) - 1]

    for function, *operands in cases:
        values.append(function(*map(read, operands)))
    table = pipe.Func("table")
    table[x] = values
    run = pipe.compile([table], target, **options)
    results = run(size=[LENGTH], **{name: np.array(rows[name]) for name in images})
    if target == "opencl" and not options.get("strict"):
        assert run.placement["table"] == "opencl"
    return results


def check(table, target, rtol=0, **options):
    """Each entry of `table` is `name: (function, *operands, expected)`."""
    results = evaluate([case[:-1] for case in table.values()], target, **options)
    for (name, case), result in zip(table.items(), results):
        expected = np.resize(case[-1], LENGTH)
        if rtol:
            np.testing.assert_allclose(result, expected, rtol, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(result, expected, name, strict=True)


def same(actual, expected, dtype=None):
    """Equal in shape and values, and in type too if `expected` is an array or `dtype` is given."""
    if dtype is None and not isinstance(expected, np.ndarray):
        dtype = actual.dtype
    np.testing.assert_array_equal(actual, np.asarray(expected, dtype), strict=True)


def noise(shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape).astype(dtype)
