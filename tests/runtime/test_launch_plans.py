"""A call is replayed only while all that it was planned from stays the same."""

import copy
import gc

import numpy as np
import pytest

import pipe


@pytest.fixture
def context(opencl):
    import pyopencl as cl

    return cl.Context([pipe.Target(opencl)._open().queue.device])


def test_a_param_that_is_only_an_rdoms_extent_changes_the_grid(target):
    n = pipe.Param(pipe.UInt(16), "n", 60000)
    r = pipe.RDom([(0, n)])
    total, best = pipe.funcs("total best")
    total[()] += r.x
    total.update().atomic().gpu_tile(r.x, "ro", "ri", 8)
    best[()] = pipe.argmax(r.x * 3)
    by_hand, automatic = pipe.compile(total, target), pipe.compile(best, target)
    assert [int(by_hand(n=k)) for k in (10, 200)] == [45, 19900]
    assert [int(automatic(n=k)[0]) for k in (100, 60000)] == [99, 59999]
    assert by_hand.placement["total"] == target


def test_a_cpu_stage_reads_and_writes_slices_of_device_arrays(context):
    import pyopencl as cl
    import pyopencl.array as cla

    queue = cl.CommandQueue(context)
    x, src, f = pipe.Var("x"), pipe.ImageParam(pipe.Int(32), 1, "src"), pipe.Func("f")
    f[x] = src[x] + 1
    run = pipe.compile(f.compute_root(), "opencl")
    part = cla.to_device(queue, np.arange(12, dtype=np.int32))[2:8]
    assert np.asarray(run(part)).tolist() == [3, 4, 5, 6, 7, 8]
    whole = cla.zeros(queue, 12, np.int32)
    run(np.arange(6, dtype=np.int32), out=whole[2:8])
    assert whole.get().tolist() == [0, 0, 1, 2, 3, 4, 5, 6, 0, 0, 0, 0]
    assert run.placement == {"f": "cpu"}


def test_a_callers_queue_is_let_go_with_its_images(context):
    import pyopencl as cl

    before = context.reference_count
    for _ in range(20):
        pipe.to_device(np.zeros(1000, np.int32), pipe.Target("opencl", context=cl.CommandQueue(context)))
    gc.collect()
    assert context.reference_count == before


def test_a_device_image_has_one_owner(opencl):
    with pytest.raises(pipe.InputError, match=r"np\.asarray"):
        copy.copy(pipe.to_device(np.zeros(4, np.uint8), opencl))
