from itertools import pairwise

import numpy as np
import pytest

import pipe
from pipe.opencl import Image, Kernel, Sampler, copy, fill
from tests.opencl.pipelines import equal

COORDINATES = {
    1: "(int)get_global_id(0)",
    2: "(int2)(get_global_id(0), get_global_id(1))",
    3: "(int4)(get_global_id(0), get_global_id(1), get_global_id(2), 0)",
}
SOURCE = "\n".join(
    f"""kernel void read{kind}{rank}(read_only image{rank}d_t image, sampler_t sampler, global float4 *out) {{
        int row = get_global_id(2) * get_global_size(1) + get_global_id(1);
        int i = row * get_global_size(0) + get_global_id(0);
        out[i] = convert_float4(read_image{kind}(image, sampler, {place}));
    }}"""
    for rank, place in COORDINATES.items()
    for kind in ("f", "ui")
) + """
kernel void sample(read_only image2d_t image, sampler_t sampler, float2 place, global float *out) {
    out[0] = read_imagef(image, sampler, place).x;
}
kernel void paint(write_only image2d_t image) {
    write_imagef(image, (int2)(get_global_id(0), get_global_id(1)), (float4)(1, 0, get_global_id(0), 1));
}"""  # fmt: skip
KERNELS = {
    name: Kernel(SOURCE, name)
    for name in ("sample", "paint", *(f"read{kind}{rank}" for kind in ("f", "ui") for rank in COORDINATES))
}
FORMATS = [
    (np.uint8, "RGBA", False),
    (np.uint8, "BGRA", False),
    (np.uint8, "RGBA", True),
    (np.uint8, "BGRA", True),
    (np.uint32, "RGBA", False),
    (np.float16, "RGBA", False),
    (np.float32, "RGBA", False),
]
SHAPES = [(5, 4), (3, 5, 4), (2, 3, 5, 4)]


def ramp(shape, dtype=np.uint8):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


@pytest.mark.parametrize("shape", SHAPES, ids=["1D", "2D", "3D"])
@pytest.mark.parametrize(("dtype", "order", "normalized"), FORMATS)
def test_a_kernel_reads_every_format(shape, dtype, order, normalized):
    pixels, out = ramp(shape, dtype), np.zeros(shape, np.float32)
    image = Image(np.asfortranarray(pixels), order=order, normalized=normalized)
    kind = "f" if normalized or pixels.dtype.kind == "f" else "ui"
    KERNELS[f"read{kind}{len(shape) - 1}"](shape[-2::-1], image=image, sampler=Sampler(), out=out)
    in_rgba = pixels[..., [order.index(channel) for channel in "RGBA"]]
    equal(np.rint(out * 255) if normalized else out, in_rgba.astype(np.float32))
    equal(image, pixels)


@pytest.mark.parametrize(("order", "expected"), [("RGBA", [255, 0, 0, 255]), ("BGRA", [0, 0, 255, 255])])
def test_a_kernel_writes_an_image(order, expected):
    image = Image.empty((3, 2, 4), np.uint8, order=order, normalized=True)
    KERNELS["paint"]((2, 3), image=image)
    assert np.asarray(image).tolist() == [[expected, [255, 0, 255, 255]]] * 3


@pytest.mark.parametrize(
    ("sampler", "x", "expected"),
    [
        (Sampler(), 9.5, 16),
        (Sampler(address="clamp"), 9.5, 0),
        (Sampler(address="none"), 1.5, 8),
        (Sampler(filter="linear"), 2.0, 10),
        (Sampler(normalized=True, address="repeat"), 1.125, 4),
        (Sampler(normalized=True, address="mirrored_repeat"), 1.125, 16),
    ],
)
def test_samplers(sampler, x, expected):
    out = np.zeros(1, np.float32)
    KERNELS["sample"](
        1, image=Image(ramp((1, 4, 4), np.float32) + 4), sampler=sampler, place=(x, 0.5), out=out
    )
    assert out[0] == expected


@pytest.mark.parametrize("shape", SHAPES, ids=["1D", "2D", "3D"])
def test_map(shape, memory_target):
    image = Image(ramp(shape, np.float32), target=memory_target)
    with image.map() as array:
        equal(array, ramp(shape, np.float32))
        array += 1
    equal(image, ramp(shape, np.float32) + 1)


@pytest.mark.parametrize("shape", SHAPES, ids=["1D", "2D", "3D"])
def test_copies_go_between_every_kind_of_memory(shape):
    pixels, result = ramp(shape), np.zeros(shape, np.uint8)
    planar = pipe.to_device(np.asfortranarray(result))
    stops = [Image(result), Image(result), pipe.to_device(result), pipe.to_device(result), Image(result)]
    route = [pixels, *stops, result.copy(), planar, result]
    for source, destination in pairwise(route):
        assert copy(destination, source).seconds >= 0
    equal(result, pixels)


@pytest.mark.parametrize(("dtype", "order", "normalized"), FORMATS)
def test_a_fill_gives_the_values_that_the_array_would_hold(dtype, order, normalized):
    image = Image.empty((2, 3, 4), dtype, order=order, normalized=normalized)
    fill(image, (1, 20, 128, 255))
    equal(image, np.broadcast_to(np.array([1, 20, 128, 255], dtype), (2, 3, 4)))


@pytest.mark.parametrize(
    ("dtype", "value"), [(np.uint8, 7), (np.float32, -0.5), (np.uint64, 2**64 - 1), (bool, True)]
)
def test_filling_a_device_image(dtype, value):
    image = pipe.to_device(np.zeros((3, 5), dtype))
    fill(image, value).wait()
    equal(image, np.full((3, 5), value, dtype))


def test_what_is_refused():
    pixels = ramp((2, 2, 4))
    image, out = pipe.to_device(pixels), np.zeros(1, np.float32)
    for call, message in [
        (lambda: Image(ramp((2, 2, 3))), "add any channel that is missing"),
        (lambda: Image(ramp((2, 2, 4), np.float64)), "not float64"),
        (lambda: Image(ramp((2, 2, 4), np.float32), order="BGRA"), "only a uint8 Image can be BGRA"),
        (lambda: Image(pixels, order="ARGB"), '"RGBA" or "BGRA"'),
        (lambda: Sampler(address="wrap"), "address must be one of"),
        (lambda: Sampler(address="repeat"), "normalized=True"),
        (
            lambda: KERNELS["readf1"](1, image=Image(pixels), sampler=Sampler(), out=out),
            "a 1D pipe.opencl.Image",
        ),
        (lambda: KERNELS["readf2"](1, image=Image(pixels), sampler=0, out=out), "a pipe.opencl.Sampler"),
        (lambda: copy(image, pixels[:1]), "a copy converts nothing"),
        (lambda: copy(pixels, pixels), "use np.copyto"),
        (lambda: copy(image, pipe.to_device(np.asfortranarray(pixels))), "differ in layout"),
        (lambda: copy(Image(pixels), Image(pixels, order="BGRA")), "give both one format"),
        (lambda: fill(image, 256), "cannot be filled with 256"),
        (lambda: fill(image, 0.5), r"cannot be filled with 0\.5"),
        (lambda: fill(image, [1, 2]), "a fill takes a number"),
        (lambda: fill(image, "1"), "a fill takes a number"),
    ]:
        with pytest.raises(pipe.InputError, match=message):
            call()
    with pytest.raises(pipe.DeviceError, match="CL_INVALID_IMAGE_SIZE"):
        Image.empty((1, 1 << 24, 4), np.uint8)
