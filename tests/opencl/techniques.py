"""Pipelines that each call for one of the GPU scheduler's techniques, and the words that show it in use."""

from dataclasses import replace

import numpy as np
import pyopencl as cl

import pipe
from tests.lang.table import noise, same

x, y, c, k = pipe.vars("x y c k")
SHAPES = [(1, 1), (3, 2), (37, 70), (70, 131)]
_devices = []  # The device of a caller's queue lasts only while something holds it.


def as_a_large_gpu(**fields):
    """The default device, scheduled for as if it had local memory and many units."""
    target = pipe.Target("opencl", context=cl.CommandQueue(pipe.opencl.queue().context))
    device = target._open()
    device.gpu = replace(device.gpu, has_local_memory=True, units=128, **fields)
    _devices.append(device)
    return target


def grey(type=np.uint32):
    src = pipe.ImageParam(type, 2, "src")
    return src.set_estimates([(0, 2048), (0, 2048)]), pipe.Func("output")


def large(output):
    return output.set_estimates([(0, 2048)] * output.dimensions())


def stencils():
    src, _ = grey(np.uint16)
    output = pipe.BoundaryConditions.repeat_edge(src)
    for n in range(6):
        before, output = output, pipe.Func(f"stage_{n}")
        output[x, y] = sum(
            (i + 3) * (j + 4) * before[x + i, y + j] for j in range(-2, 3) for i in range(-2, 3)
        )
    return large(output)


def pyramid():
    src, _ = grey()
    levels = [pipe.BoundaryConditions.repeat_edge(src)]
    for n in range(10):
        level, finer = pipe.Func(f"level_{n}"), levels[-1]
        level[x, y] = sum(finer[2 * x + i, 2 * y + j] * (1 + i + 2 * j) for j in (0, 1) for i in (0, 1))
        levels.append(
            pipe.BoundaryConditions.repeat_edge(
                level, [(0, src.width() >> n + 1 | 1), (0, src.height() >> n + 1 | 1)]
            )
        )
    output = pipe.Func("output")
    output[x, y] = sum(level[x >> n, y >> n] for n, level in enumerate(levels))
    return large(output)


def histogram():
    src, output = grey(np.uint8)
    r, counts = pipe.RDom(src), pipe.Func("counts")
    counts[src[r.x, r.y]] += 1
    output[x, y] = counts[src[x, y]]
    return large(output)


def total():
    src, output = grey()
    r = pipe.RDom(src)
    output[x, y] = src[x, y] - pipe.sum(src[r.x, r.y])
    return large(output)


def brightest():
    src, output = grey(np.uint8)
    r = pipe.RDom(src)
    place = pipe.argmax(src[r.x, r.y])
    output[x, y] = place[0] * x + place[1] * y
    return large(output)


def recursive_filter():
    src, output = grey()
    right, down = pipe.RDom([(1, src.width() - 1)]).x, pipe.RDom([(1, src.height() - 1)]).x
    up, left = src.height() - 1 - down, src.width() - 1 - right
    output[x, y] = src[x, y]
    output[right, y] += 3 * output[right - 1, y]
    output[x, up] = pipe.max(output[x, up + 1], output[x, up] // 2)
    output[left, y] = src[left, y] * output[left, y] - output[left + 1, y]
    return large(output)


def second_order():
    src, output = grey()
    down = pipe.RDom([(2, src.height() - 2)]).x
    output[x, y] = src[x, y]
    output[x, down] += 3 * output[x, down - 1] - output[x, down - 2]
    return large(output)


def doubling():
    src, output = grey()
    table, r = pipe.Func("table"), pipe.RDom([(0, src.height()), (1, 3)])
    table[x, y, k] = pipe.BoundaryConditions.repeat_edge(src)[x, y]
    table[x, r.x, r.y] = table[x, r.x, r.y - 1] * 3 + table[x, r.x + r.y, r.y - 1]
    output[x, y] = table[x, y, 3] + table[x, y, 1]
    return large(output)


def cells():
    src, output = grey(np.uint8)
    counts, r = pipe.Func("counts"), pipe.RDom([(0, 8), (0, 8)])
    counts[x, y, k] = 0
    counts[x, y, pipe.BoundaryConditions.repeat_edge(src)[8 * x + r.x, 8 * y + r.y] >> 5] += 1
    output[x, y] = counts[x // 8, y // 8, src[x, y] >> 5]
    return large(output)


def window():
    src, output = grey()
    r = pipe.RDom([(-3, pipe.Param(pipe.Int(32), "width", 21)), (-2, 5)])
    output[x, y] = pipe.u32(1)
    output[x, y] += pipe.BoundaryConditions.repeat_edge(src)[x + r.x, y + r.y] * pipe.u32(r.x + 9)
    return large(output)


def transpose():
    src, output = grey()
    output[x, y] = src[y, x]
    return large(output.bound(x, 0, src.height()).bound(y, 0, src.width()))


TECHNIQUES = {
    stencils: "in local memory, for each work-group",
    pyramid: "barrier(CLK_GLOBAL_MEM_FENCE)",
    histogram: "counts in local memory",
    total: "sum_intm2",
    brightest: "merged from partial results",
    recursive_filter: ".block_scan(",
    second_order: ".unroll('step')",
    doubling: ".peel(",
    cells: "local int counts",
    window: "a work-item takes in registers",
    transpose: "'y_point'",
}


def check(build, shapes=SHAPES):
    output = build()
    run, reference = pipe.compile(output, as_a_large_gpu()), pipe.compile(output, "reference")
    for shape in shapes:
        image = noise(shape, run.inputs[0].type.dtype)
        same(run(image), reference(image))
        assert set(run.placement.values()) <= {"opencl", "inline"}, run.explain()
        assert TECHNIQUES[build] in "\n".join([run.explain(), *run.source.values()]), run.explain()
