"""`pipe.torch` on CUDA tensors. Each test is skipped unless there is a GPU and PyTorch can use it."""

import numpy as np
import pytest

import pipe
from pipe import filters


@pytest.fixture
def torch(device, torch):
    if device.name == "Simulator" or not torch.cuda.is_available():
        pytest.skip("it needs a real GPU")
    return torch


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_layer_gives_the_cpus_gradients_on_the_callers_stream(torch, dtype):
    src, across, down = (pipe.ImageParam(dtype, rank, axes="reversed") for rank in (3, 2, 2))
    amount = pipe.Param(dtype, "amount")
    layer = pipe.torch.function(filters.remap(filters.unsharp(src, 1, amount), across, down))
    given = [
        torch.rand(shape) * scale for shape, scale in [((2, 3, 70, 90), 1), *[((50, 80), 60)] * 2, ((), 1)]
    ]
    results = {}
    for place in ("cpu", "cuda"):
        with torch.cuda.stream(torch.cuda.Stream()):
            *images, setting = inputs = [t.to(place, getattr(torch, dtype)).requires_grad_() for t in given]
            result = layer(*images, amount=setting)
            found = [result, *torch.autograd.grad(result.square().sum(), inputs)]
            assert {each.device.type for each in found} == {place}
            results[place] = [each.detach().cpu().numpy() for each in found]
    for program in (layer._program, *layer._program._gradients.values()):
        assert set(program.run.placement.values()) <= {"cuda", "inline"}
    for ours, expected in zip(results["cuda"], results["cpu"]):
        np.testing.assert_allclose(ours, expected, atol=1e-4 * abs(expected).max())


def test_a_compiled_layer(torch):
    layer = pipe.torch.function(filters.gaussian(pipe.ImageParam(np.float32, 2), 2))
    image = torch.rand(64, 80, device="cuda", requires_grad=True)
    compiled = torch.compile(lambda a: layer(a).square().sum(), backend="aot_eager", fullgraph=True)
    losses = compiled(image), layer(image).square().sum()
    torch.testing.assert_close(*(torch.autograd.grad(loss, image) for loss in losses))
