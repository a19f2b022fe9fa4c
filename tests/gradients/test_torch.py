"""`pipe.torch.function`."""

import copy
import gc
import pickle
import subprocess
import sys

import numpy as np
import pytest

import pipe
from pipe import filters

x, y, c, n = pipe.vars("x y c n")
pytestmark = pytest.mark.usefixtures("torch")


def toned(dtype=np.float64, rank=3, **options):
    """A layer that squares a blur, scales it, and adds a plane."""
    src, plane = pipe.ImageParam(dtype, rank, "src"), pipe.ImageParam(dtype, 2, "plane")
    gain, steps = pipe.Param(dtype, "gain", 2.0), pipe.Param(np.int32, "steps", 1)
    at, out = [x, y, c, n][:rank], pipe.Func("out")
    out[at] = filters.box(src, 3)[at] ** 2 * gain * steps + plane[x, y]
    return pipe.torch.function(out, "cpu", axes="reversed", **options)


def in_torch(torch, src, plane, gain=2.0):
    planes = torch.nn.functional.pad(src.reshape(-1, 1, *src.shape[-2:]), (1, 1, 1, 1), "replicate")
    return torch.nn.functional.avg_pool2d(planes, 3, 1).reshape(src.shape) ** 2 * gain + plane


def leaves(torch, *shapes, dtype=None):
    generator = torch.Generator().manual_seed(0)
    return [
        torch.rand(shape, generator=generator, dtype=dtype or torch.float64, requires_grad=True)
        for shape in shapes
    ]


def assert_same(torch, ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs)
    weights = torch.rand_like(theirs)
    torch.testing.assert_close(*(torch.autograd.grad(each, inputs, weights) for each in (ours, theirs)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rank", "shape"), [(3, (3, 5, 6)), (4, (2, 3, 5, 6)), (3, (2, 3, 5, 6))])
def test_images_batches_and_params(torch, dtype, rank, shape):
    src, plane, gain = inputs = leaves(torch, shape, (5, 6), (), dtype=getattr(torch, dtype))
    ours = toned(dtype, rank)(src, plane=plane, gain=gain)
    assert_same(torch, ours, in_torch(torch, *inputs), inputs)


def test_second_derivatives(torch):
    layer, inputs = toned(), leaves(torch, (2, 3, 4), (3, 4), ())
    assert torch.autograd.gradgradcheck(lambda a, b, g: layer(a, b, gain=g, steps=2), inputs, fast_mode=True)


def test_only_the_gradients_that_are_asked_for_are_computed(torch):
    layer, (src, plane) = toned(np.float32, 2), leaves(torch, (5, 6), (5, 6), dtype=torch.float32)
    layer(src.detach(), plane, gain=torch.tensor(3.0, dtype=torch.float64)).sum().backward()
    assert src.grad is None and plane.grad.eq(1).all()
    (gradient,) = layer._program._gradients.values()
    assert [spec.name for spec in gradient.run.outputs] == ["d_plane"]
    assert not any("box" in name for name in gradient.run.placement)
    with torch.no_grad():
        assert not layer(src, plane).requires_grad


def test_tensors_are_not_copied(torch, monkeypatch):
    layer, (src, plane) = toned(), leaves(torch, (6, 5, 3), (5, 6))
    seen, call = [], pipe.Executable.__call__
    monkeypatch.setattr(pipe.Executable, "__call__", lambda *a, **k: seen.append((a, k)) or call(*a, **k))
    result = layer(src.permute(2, 1, 0), plane)
    ((_, given, _), keywords) = seen[0]
    assert (given.data_ptr(), keywords["out"][0].data_ptr()) == (src.data_ptr(), result.data_ptr())
    assert_same(torch, result, in_torch(torch, src.permute(2, 1, 0), plane), [src, plane])


def test_several_results_mixed_axes_and_a_size(torch):
    a, b = pipe.ImageParam(np.float64, 3, "a"), pipe.ImageParam(np.float64, 3, "b", axes="reversed")
    pair, loss = pipe.funcs("pair loss")
    pair[x, y, c] = a[x + 1, y, c] * b[x, y, c], pipe.i32(a[x, y, c] > 0.5)
    loss[()] = pair[0, 1, 1][0] ** 2
    layer, (p, q) = pipe.torch.function([pair, loss], "cpu"), leaves(torch, (4, 5, 2), (2, 4, 5))
    product, mask, total = layer(p, q, size=[4, 3])
    expected = p[:3, 1:] * q.permute(1, 2, 0)[:3, :4]
    assert mask.equal((p[:3, :4] > 0.5).int()) and not mask.requires_grad
    assert_same(torch, product + total, expected + expected[1, 0, 1] ** 2, [p, q])


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_torch_compile(torch, backend, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    layer, half = toned(), pipe.torch.function(filters.pyramid_down(pipe.ImageParam(np.float64, 2)), "cpu")

    def model(src, plane, gain):
        return half(layer(src, plane, gain=gain, steps=2))

    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for height, number in [(5, None), (7, None), (8, 1.5), (8, 2.5)][: 1 if backend == "inductor" else 4]:
        src, plane, gain = leaves(torch, (3, height, 6), (height, 6), ())
        inputs = src, plane, number or gain
        assert_same(torch, compiled(*inputs), model(*inputs), inputs[: 2 if number else 3])


def test_the_operator_passes_pytorchs_own_checks(torch):
    layer, tensors = toned(), leaves(torch, (3, 5, 6), (5, 6), ())
    torch.library.opcheck(torch.ops.pipe.run, (layer._key, tensors, [0, 2], [0], [], 0))


def test_vmap(torch):
    layer, (src, plane, gain) = toned(), leaves(torch, (3, 2, 5, 6), (5, 6), (2,))
    ours = torch.vmap(lambda a, g: layer(a, plane, gain=g), (1, 0))(src, gain)
    theirs = in_torch(torch, src.transpose(0, 1), plane, gain.view(2, 1, 1, 1))
    assert_same(torch, ours, theirs, [src, plane, gain])


def test_a_layer_can_be_copied_and_its_results_outlive_it(torch):
    layer, (src, plane) = toned(strict=True), leaves(torch, (3, 5, 6), (5, 6))
    stored, result = pickle.dumps(layer), copy.deepcopy(layer)(src, plane)
    del layer
    gc.collect()
    assert_same(torch, result, in_torch(torch, src, plane), [src])
    del result
    gc.collect()
    assert_same(torch, pickle.loads(stored)(src, plane), in_torch(torch, src, plane), [src])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loaders_workers(torch):
    layer = pipe.torch.function(filters.gaussian(pipe.ImageParam(np.float32, 3), 1), axes="reversed")
    images = torch.rand(4, 3, 200, 300)
    expected = layer(images)
    loader = torch.utils.data.DataLoader(images, None, num_workers=2, collate_fn=layer, timeout=60)
    torch.testing.assert_close(torch.stack(list(loader)), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, a, b: f(a.float(), b), r"'src' must be torch.float64 but is torch.float32"),
        (lambda f, a, b: f(a[0], b), r"'src' must have 3 axes, or 4 for a batch"),
        (lambda f, a, b: f(a.detach().numpy(), b), "'src' must be a tensor"),
        (lambda f, a, b: f(a), "'plane' has no value"),
        (lambda f, a, b: f(a, b, 2.0), "pass Params by name"),
        (lambda f, a, b: f(a, b, gian=2), "no input or Param named 'gian'"),
        (lambda f, a, b: f(a, b, gain=b), "'gain' takes a number or a 0-d tensor"),
        (lambda f, a, b: f(a, b, steps=0.5), "'steps' is Int.32. and takes a whole number"),
        (lambda f, a, b: f(a[None], b.expand(2, 5, 6)), "different lengths"),
    ],
)
def test_bad_calls(torch, call, message):
    with pytest.raises(pipe.InputError, match=message):
        call(toned(), *leaves(torch, (3, 5, 6), (5, 6)))


def test_importing_pipe_does_not_import_torch():
    subprocess.run([sys.executable, "-c", "import pipe, sys; assert 'torch' not in sys.modules"], check=True)
