import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pipe
from tests.lang.table import noise, same

x, y, c = pipe.vars("x y c")


def ints(*values):
    return np.array(values, np.int32)


def difference():
    a, b = pipe.ImageParam(pipe.Int(32), 1, "a"), pipe.ImageParam(pipe.Int(32), 1, "b")
    gain, f = pipe.Param(pipe.Int(32), "gain", 1), pipe.Func("f")
    gain.set_range(0, 1_000_000)
    f[x] = (b[x] - a[x]) * gain
    return a, b, gain, f


def test_images_go_in_the_order_made_or_by_name(any_target):
    run = pipe.compile(difference()[-1], any_target)
    same(run(ints(1), ints(5)), [4])
    same(run(ints(1), b=ints(5), gain=np.int64(3)), [12])
    same(run(b=ints(1), a=ints(5)), [-4])
    assert [spec.name for spec in (*run.inputs, *run.params, *run.outputs)] == ["a", "b", "gain", "f"]


def test_realize_uses_what_was_set(any_target):
    a, b, gain, f = difference()
    a.set(ints(1, 2))
    b.set(ints(5, 9))
    gain.set(2)
    same(f.realize([2], any_target), [8, 14])
    same(f.realize(target=any_target, origin=[1], out=ints(0)), [14])


def test_compile_takes_a_snapshot(any_target):
    a, _, gain, f = difference()
    run = pipe.compile(f, any_target)
    f[x] += 100
    f.bound(x, 0, 1).vectorize(x, 4)
    a.dim(0).set_bounds(0, 7)
    gain.set(9)
    gain.set_range(9, 9)
    same(run(ints(1, 1), ints(5, 6)), [4, 5])


@pytest.mark.parametrize(
    ("count", "named", "message"),
    [
        (1, {}, "input 'b' is missing"),
        (3, {}, "3 images were given, but the pipeline's inputs are: a, b; its Params are: gain"),
        (2, {"a": ints(1)}, "'a' is given twice"),
        (2, {"gian": 1}, "no input or Param named 'gian'"),
        (2, {"gain": 1_000_001}, "'gain' is 1000001, outside its range of 0 to 1000000"),
        (2, {"gain": 1.5}, "takes a whole number, not 1.5"),
        (2, {"gain": "1"}, "takes a whole number, not '1'"),
        (2, {"gain": 2**31}, "takes -2147483648 to 2147483647"),
        (2, {"size": [-1]}, "must not be negative"),
        (2, {"size": [1.0]}, "size must be a list of whole numbers"),
        (2, {"size": [pipe.Var()]}, "size must be a list of whole numbers"),
        (2, {"size": {1}}, "size must be a list of whole numbers"),
        (2, {"origin": "0"}, "origin must be a list of whole numbers"),
        (2, {"size": [1, 1]}, "size has 2 numbers but 'f' has 1 dimensions"),
        (2, {"size": [[1], [1]]}, "2 entries for 1 outputs"),
        (2, {"size": [1], "out": ints(0, 0)}, "out has the shape (2,), but the result 'f' has (1,)"),
    ],
)
def test_a_wrong_call_is_an_input_error(count, named, message, any_target):
    run = pipe.compile(difference()[-1], any_target)
    run(ints(1), ints(1), size=[1])
    with pytest.raises(pipe.InputError, match=re.escape(message)):
        run(*[ints(1)] * count, **named)


def test_params_of_every_type(any_target):
    values = {"?": True, "u1": 255, "i1": -128, "u2": 65535, "i2": -3, "u4": 2**32 - 1, "i4": -(2**31)}
    values |= {"u8": 2**64 - 1, "i8": -(2**63), "f2": 0.1, "f4": 0.1, "f8": 0.1}
    f = pipe.Func()
    f[x] = [pipe.Param(np.dtype(name), name) for name in values]
    run = pipe.compile(f, any_target)
    for given in (values, dict.fromkeys(values, 0)):
        for result, (name, value) in zip(run(size=[2], **given), given.items()):
            same(result, [value] * 2, name)
    with pytest.raises(pipe.InputError, match=r"Param '\?' has no value"):
        run(size=[2])


def test_a_range_refuses_nan_and_bad_defaults(any_target):
    gain, f = pipe.Param(pipe.Float(32), "gain", 2.0), pipe.Func()
    gain.set_min_value(0)
    gain.set_max_value(0.1)
    f[()] = gain
    run = pipe.compile(f, any_target)
    same(run(gain=0.1), 0.1, np.float32)
    for named in ({}, {"gain": np.nan}, {"gain": -1}):
        with pytest.raises(pipe.InputError, match=r"outside its range of 0.0 to 0.1$"):
            run(**named)


def test_a_param_that_moves_reads_is_checked_at_each_call(any_target):
    src, shift, f = pipe.ImageParam(pipe.Int(32), 1), pipe.Param(pipe.Int(32), "shift"), pipe.Func()
    f[x] = src[x + shift]
    run = pipe.compile(f, any_target)
    assert [run(ints(1, 2, 3), size=[2], shift=s).tolist() for s in (0, 1, 0)] == [[1, 2], [2, 3], [1, 2]]
    with pytest.raises(pipe.BoundsError):
        run(ints(1, 2, 3), size=[2], shift=2)


def test_where_a_size_comes_from(any_target):
    src, f = pipe.ImageParam(pipe.UInt(8), 2), pipe.Func("f")
    f[x, y, c] = src[0, 0]
    image = noise((4, 5))
    with pytest.raises(pipe.InputError, match=r"size of 'f' in c is not known.*f.bound\(c, 0, n\)"):
        pipe.compile(f, any_target)(image)
    run = pipe.compile(f.bound(c, 0, 3), any_target)
    assert run(image).shape == (4, 5, 3)
    assert run(image, size=[None, 2]).shape == (2, 5, 3)
    assert run(image, size=np.array([7, 6, 2])).shape == (6, 7, 2)
    assert run(image, origin=[0, 0, 1]).shape == (4, 5, 2)
    assert run(image, out=np.empty((8, 9, 3), np.uint8)).shape == (8, 9, 3)
    with pytest.raises(pipe.BoundsError, match="bound to c from 0 to 2, but is asked for c from 0 to 3"):
        run(image, size=[5, 4, 4])


def test_a_bound_may_depend_on_sizes_and_params(any_target):
    src, step, f = pipe.ImageParam(pipe.Int(32), 1), pipe.Param(pipe.Int(32), "step", 2), pipe.Func()
    f[x] = src[(x - 1) * step]
    run = pipe.compile(f.bound(x, 1, src.width() / step), any_target)
    same(run(ints(*range(7))), [0, 2, 4])
    same(run(ints(*range(7)), step=3), [0, 3])
    same(run(ints(1), step=3), [])


def test_promises_about_an_input(any_target):
    src, f = pipe.ImageParam(pipe.Int(32), 2, "src"), pipe.Func()
    src.dim(0).set_min(-1).set_extent(3).set_stride(1).dim(1).set_min(src.dim(1).min() / 8 * 8 + 5)
    f[y] = src[-1, y + 5] - src[1, y + 5] + src.dim(0).max()
    run, image = pipe.compile(f, any_target), ints([9, 0, 1], [7, 0, 2])
    same(run(image, size=[2]), [9, 6])
    same(run(np.asfortranarray(image), size=[2]), [9, 6])
    assert run.required([1], origin=[1], shapes={"src": (2, 3)}) == {"src": ((0, 3), (1, 1))}
    with pytest.raises(pipe.InputError, match="'src' is promised an extent of 3 in x, but has 2"):
        run(image[:, :2], size=[2])


def test_several_outputs(any_target):
    ramp, pair, total = pipe.funcs("ramp pair total")
    ramp[x] = x
    pair[x, y] = (ramp[x + 5] + y, pipe.f32(x) / 2)
    total[()] = pipe.sum(ramp[pipe.RDom([(0, 10)])])
    run = pipe.compile([ramp, pair, total], any_target)
    options = {"size": [[2], [2, 1], None], "origin": [[-3], None, None]}
    results = run(**options)
    assert isinstance(results, tuple)
    assert [result.tolist() for result in results] == [[-3, -2], [[5, 6]], [[0, 0.5]], 45]
    outs = [np.zeros_like(result) for result in results]
    assert all(a is b for a, b in zip(run(out=outs, origin=options["origin"]), outs))
    assert [out.tolist() for out in outs] == [result.tolist() for result in results]
    assert [result.size for result in run(size=[[0], [2, 0], []])] == [0, 0, 0, 1]
    assert isinstance(pipe.compile([ramp], any_target)(size=[1]), tuple)


def test_calls_from_many_threads(any_target):
    src, gain, f = pipe.ImageParam(pipe.Int(32), 2), pipe.Param(pipe.Int(32), "gain"), pipe.Func()
    rows = pipe.Func()
    rows[x, y] = pipe.BoundaryConditions.repeat_edge(src)[x, y] * gain
    f[x, y] = rows[x, y] + rows[x, y + 1]
    rows.compute_root()
    run = pipe.compile(f, any_target, schedule="auto")

    def call(i):
        image = noise((200 + i % 3, 300), np.int32, seed=i)
        same(run(image, gain=i), (image + np.vstack([image[1:], image[-1:]])) * i)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(call, range(90)))


def test_pickle_reaches_another_process(any_target):
    src, gain = pipe.ImageParam(pipe.UInt(8), 1, "src"), pipe.Param(pipe.Int(32), "gain", 2)
    f, r = pipe.Func("f"), pipe.RDom(src)
    f[x] = pipe.Buffer(ints(10, 20))[x % 2] + pipe.random_int() % 5
    f[x] += src[r] * gain
    f.split(x, x, y, gain)
    src.in_().compute_root()
    src.set(np.array([1, 2, 3], np.uint8))
    run = pipe.compile(f, any_target)
    code = "import pickle, sys; run = pickle.load(sys.stdin.buffer); print(run().tolist(), run(gain=1)[0])"
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(run), text=False)
    assert output.decode().strip() == f"{run().tolist()} {run()[0] - 6}"
    assert pickle.loads(pickle.dumps(run)).explain() == pipe.compile(f, any_target).explain()


def test_a_deep_expression_pickles():
    f = pipe.Func()
    f[x] = sum(x ^ i for i in range(4096))
    same(pickle.loads(pickle.dumps(pipe.compile(f, "reference")))(size=[1]), [4095 * 2048])


def test_a_result_too_large_for_memory(any_target):
    f = pipe.Func()
    f[x, y] = x
    with pytest.raises(pipe.LimitError, match=r"no memory for a result|too many to store"):
        f.realize([2**30, 2**30], any_target)
