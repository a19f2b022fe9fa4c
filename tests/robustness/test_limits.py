"""Past a limit comes a LimitError, under a cap on memory and time. Just short of it, things work."""

import resource
from itertools import pairwise

import numpy as np
import pytest

import pipe
from pipe import limits
from pipe.io.options import MAX_PIXELS
from tests.robustness import children
from tests.robustness.samples import compile_and_check, x, y


def stage(value):
    f = pipe.Func()
    f[x, y] = value
    return f


def chain(length, step):
    stages = [stage(pipe.u32(x + y))]
    for _ in range(length):
        stages.append(stage(step(stages[-1])))
    return stages


def polynomial(degree):
    value = pipe.u32(x)
    for _ in range(degree):
        value = value * value + value
    return stage(value)


def updated(times):
    f = stage(x)
    for _ in range(times):
        f[x, y] += 1
    return f


def split(times):
    f = stage(pipe.u32(x + y))
    for i in range(times):
        f.split(x, x, f"x{i}", 1 + (i < 4))
    return f


def nested(depth):
    stages = chain(depth, lambda f: f[x, y] + 1)
    for producer, consumer in pairwise(stages):
        producer.compute_at(consumer, y)
    return stages[-1]


def summed(depth):
    return chain(depth, lambda f: pipe.sum(f[x + pipe.RDom([(0, 1)]), y]))[-1].compute_root()


def far_apart():
    f = stage(x + y).compute_root()
    return stage(f[x, y] + f[x + 2**29, y + 2**29])


def branching(depth, weight=0):
    def step(f):
        value = f[2 * x, y] ^ f[2 * x + 1, y]
        for _ in range(weight):
            value = value * value + value
        return value

    return chain(depth, step)[-1].compute_root()


TOO_MUCH = {
    "8192 stages": lambda: chain(8192, lambda f: f[x, y] + 1)[-1],
    "8192 stages and updates": lambda: updated(8192),
    "262144 operations;": lambda: polynomial(1 << 17),
    "131072 operations": lambda: branching(26),
    "operations once the stages that it reads are inlined": lambda: branching(26, 100),
    "524288 operations once it is unrolled": lambda: polynomial(100).unroll(x, 64).unroll(y, 64),
    "16384 statements": lambda: stage(x).unroll(x, 256).unroll(y, 256),
    "an ImageParam has more than 16 dimensions": lambda: pipe.ImageParam(pipe.UInt(8), 10**9),
    "a Buffer has more than 16 dimensions": lambda: pipe.Buffer(np.zeros([1] * 17)),
    "an RDom has more than 16 dimensions": lambda: pipe.RDom([(0, 2)] * 17),
    "'f' has more than 16 dimensions": lambda: pipe.Func("f").__setitem__(
        tuple(pipe.Var() for _ in range(17)), 0
    ),
    "64 loops": lambda: split(1000),
    "64 loops within": lambda: nested(300),
    "64 loops within one": lambda: summed(300),
    "too many to store": far_apart,
    "folded": lambda: stage(x).fold_storage(x, 1 << 10).fold_storage(y, 1 << 10),
}


def allow_seconds(seconds):
    """Of processor time, which other work on the machine does not use up. The system then kills."""
    used = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
    resource.setrlimit(resource.RLIMIT_CPU, (used + seconds, resource.RLIM_INFINITY))


def past_each_limit():
    compile_and_check("cpu")
    children.cap_memory(1 << 30)
    for message, define in TOO_MUCH.items():
        print(message, flush=True)
        allow_seconds(30)
        with pytest.raises(pipe.LimitError, match=message):
            pipe.compile(define(), "cpu")(size=[4, 4])
    compile_and_check("cpu")


def test_past_each_limit():
    children.run(past_each_limit)


def test_each_limit_is_stated():
    page = (children.ROOT / "docs" / "guarantees.md").read_text(encoding="utf-8")
    numbers = [each.most for each in vars(limits).values() if isinstance(each, limits.Limit)] + [MAX_PIXELS]
    assert [n for n in numbers if f" {n:,}" not in page and f" 2^{n.bit_length() - 1}," not in page] == []


def test_the_deepest_nests_work():
    most, ramp = limits.NESTED_LOOPS.most, np.add.outer(range(3), range(20))
    for f, added in ((split(most - 2), 0), (nested(most - 2), most - 2), (summed(most - 2), 0)):
        np.testing.assert_array_equal(pipe.compile(f, "cpu")(size=[20, 3]), ramp + added)


def test_the_most_dimensions_work(target):
    count = limits.DIMENSIONS.most
    src, f, coords = (
        pipe.ImageParam(pipe.Int(32), count),
        pipe.Func("f"),
        tuple(pipe.Var() for _ in range(count)),
    )
    f[coords] = src[coords] + 1
    pixels = np.arange(16, dtype=np.int32).reshape([2, 1, 1, 1] * 4)
    np.testing.assert_array_equal(pipe.compile(f, target)(pixels), pixels + 1)


def with_megabytes_of_small_buffers():
    """Each of 256 lanes has its own copy of each part, which together would overflow the stack."""
    parts = [stage(pipe.u32(x + y + i)) for i in range(4)]
    f = stage(sum(part[0, 0] + part[60, 60] for part in parts) + pipe.u32(x)).vectorize(x, 256)
    for part in parts:
        part.compute_at(f, "x.lane")
    np.testing.assert_array_equal(f.realize([300, 2], "cpu"), [np.arange(300) + 492] * 2)


def test_buffers_do_not_overflow_the_stack():
    children.run(with_megabytes_of_small_buffers)
