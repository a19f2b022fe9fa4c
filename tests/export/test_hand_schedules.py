"""The schedules that get special vector code on x86 are right on the other targets too."""

import platform

import numpy as np
import pytest

import pipe
from tests.export.running import Job

x, y, c, xi, yi = pipe.vars("x y c xi yi")
IMAGE = np.random.default_rng(0).integers(0, 256, (150, 150, 3), np.uint8)


def scheduled():
    src = pipe.ImageParam(pipe.UInt(8), 3, "src")
    sums, best, product, turned, swapped, resized = funcs = pipe.funcs(
        "sums best product turned swapped resized"
    )
    r, k = pipe.RDom([(0, src.width()), (0, src.height())]), pipe.RDom([(0, src.width())]).x
    value = src[r.x, r.y, c]
    sums[c] = pipe.Tuple([pipe.u64(0), pipe.f32(0)])
    sums[c] = pipe.Tuple([sums[c][0] + pipe.u64(value) ** 2, sums[c][1] + value])
    sums.bound(c, 0, 3).update().atomic().reorder(c, r.x, r.y).unroll(c).vectorize(r.x, 32)
    search = pipe.argmax(src[r.x, r.y, 1])
    best[()] = search
    pipe.stages(best)["argmax"].update().atomic().vectorize(r.x, 16)
    product[x, y] += pipe.f32(src[k, y, 0]) * src[x, k, 1]
    product.update().tile(x, y, xi, yi, 12, 4).reorder(xi, yi, k).vectorize(xi, 4).unroll(yi)
    turned[x, y] = src[y, src.height() - 1 - x, 0]
    turned.tile(x, y, xi, yi, 8, 8).vectorize(xi).unroll(yi)
    swapped[x, y, c] = src[x, y, 2 - c]
    swapped.bound(c, 0, 3).reorder(c, x, y).fuse(c, x, x).vectorize(x, 16)
    resized[x, y] = pipe.BoundaryConditions.repeat_edge(src)[pipe.i32(x * 0.75), y, 2]
    resized.vectorize(x, 16)
    for func in (product, turned, swapped, resized):
        func.bound(x, 0, src.width()).bound(y, 0, src.height())
    return list(funcs)


def check(results):
    expected = pipe.compile(scheduled(), "reference")(IMAGE)
    flat = [array for each in expected for array in (each if isinstance(each, tuple) else [each])]
    for got, wanted in zip(results, flat, strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="its tools are for an x86 host")
def test_on_arm(tmp_path):
    with Job(scheduled(), tmp_path, "arm-64-linux", tools=("aarch64-linux-gnu-gcc", "qemu-aarch64")) as job:
        check(job(IMAGE))


def test_in_portable_c(opencl, tmp_path):
    with Job(scheduled(), tmp_path, opencl, schedule="manual") as job:
        check(job(IMAGE))
