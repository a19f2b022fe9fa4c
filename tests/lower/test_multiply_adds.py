"""Narrow products are added two at a time, with the same result."""

import numpy as np
import pytest

import pipe
from pipe.backends.cpu.machine import host
from tests.lower.test_cpu_techniques import agreeing, as_if_large

x, y = pipe.vars("x y")


def extremes(shape, dtype):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).choice(np.array([limits.min, limits.max, 3, 100], dtype), shape)


@pytest.mark.parametrize(
    ("first", "second", "product", "is_paired"),
    [
        (np.uint8, np.int8, np.int32, True),
        (np.uint8, np.uint8, np.uint32, True),
        (np.int16, np.int16, np.int32, True),
        (np.uint16, np.int8, np.int32, False),
        (np.int16, np.int8, np.int16, False),
    ],
)
def test_a_matrix_product_of_narrow_integers(first, second, product, is_paired):
    a, b, f = pipe.ImageParam(first, 2), pipe.ImageParam(second, 2), pipe.Func("f")
    r = pipe.RDom([(0, a.width())])
    f[x, y] = pipe.sum(pipe.i32(pipe.cast(product, a[r, y]) * pipe.cast(product, b[x, r])))
    inputs = [[extremes((7, steps), first), extremes((steps, 150), second)] for steps in (1, 2, 37)]
    run = agreeing(as_if_large(f, a, b), inputs)
    assert any("pmadd" in text for text in run.source.values()) == (is_paired and "sse2" in host().features)
