import gc
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import pipe
from tests.lang.table import noise, same

x, y, c, n = pipe.vars("x y c n")


def shifter(target, dtype=np.uint8):
    """Adds the channel to each pixel's left neighbour."""
    src, f = pipe.ImageParam(dtype, 3, "src"), pipe.Func("f")
    f[x, y, c] = pipe.BoundaryConditions.repeat_edge(src)[x - 1, y, c] + pipe.cast(dtype, c)
    return pipe.compile(f, target)


def shifted(image):
    return np.concatenate([image[:, :1], image[:, :-1]], 1) + np.arange(image.shape[2], dtype=image.dtype)


def planar(image):
    return np.ascontiguousarray(image.transpose(2, 0, 1)).transpose(1, 2, 0)


@pytest.mark.parametrize(
    ("axes", "order"),
    [
        *[("image", order) for order in ([], [0], [1, 0], [1, 0, 2], [3, 1, 0, 2], [5, 4, 3, 1, 0, 2])],
        ("reversed", [2, 1, 0]),
        ("reversed", [4, 3, 2, 1, 0]),
    ],
)
def test_dimensions(axes, order, any_target):
    """`order` is the Func's dimension on each axis of the array."""
    variables = [pipe.Var() for _ in order]
    src, f = pipe.ImageParam(pipe.Int(32), len(order)), pipe.Func()
    f[variables] = src[variables] + sum(v * 10**d for d, v in enumerate(variables))
    image = noise([d + 2 for d in order], np.int32)
    expected = image + sum(index * 10**d for d, index in zip(order, np.indices(image.shape)))
    same(pipe.compile(f, any_target, axes=axes)(image), expected, np.int32)


def test_one_input_may_have_its_own_axes(any_target):
    volume, f = pipe.ImageParam(pipe.UInt(8), 3, axes="reversed"), pipe.Func()
    f[x, y, c] = volume[x, y, c]
    same(pipe.compile(f, any_target)(noise((2, 4, 5))), noise((2, 4, 5)).transpose(1, 2, 0))


def test_grey_counts_as_one_channel(any_target):
    run, grey = shifter(any_target), noise((4, 5))
    expected = shifted(grey[..., None])
    same(run(grey), expected[..., 0])
    same(run(grey[..., None]), expected)
    same(run(grey, out=np.empty_like(grey)), expected[..., 0])
    same(run(grey, size=[5, 4, 2]), np.dstack([expected, expected + 1]))


def unaligned(image):
    copy = np.empty(image.nbytes + 1, np.uint8)[1:].view(image.dtype).reshape(image.shape)
    copy[...] = image
    return copy


def in_records(image):
    records = np.zeros(image.shape, [("value", image.dtype), ("flag", "u1")])
    records["value"] = image
    return records["value"]


LAYOUTS = {
    "planar": planar,
    "flipped": lambda image: image[::-1, ::-1],
    "BGR": lambda image: image[..., ::-1],
    "cropped": lambda image: image[2:-1, 3:-2],
    "without alpha": lambda image: image[..., :3],
    "stepped": lambda image: image[::2, ::3],
    "Fortran": np.asfortranarray,
    "transposed": lambda image: image.transpose(1, 0, 2),
    "unaligned": unaligned,
    "in records": in_records,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_work_in_and_out(layout, any_target):
    run, image = shifter(any_target, np.uint16), LAYOUTS[layout](noise((13, 45, 4), np.uint16))
    same(run(image), shifted(image))
    whole, expected = np.zeros((13, 45, 4), np.uint16), shifted(image)
    out = LAYOUTS[layout](whole)
    assert run(image, out=out) is out
    same(out, expected)
    assert whole.sum() == (expected.sum() if np.shares_memory(out, whole) else 0)


@pytest.mark.parametrize("layout", ["planar", "flipped", "BGR", "cropped", "without alpha", "Fortran"])
def test_the_usual_strides_need_no_copy_on_the_cpu(layout):
    run, image = shifter("cpu"), LAYOUTS[layout](noise((300, 400, 4)))
    out = run(image, out=np.empty_like(image))
    tracemalloc.start()
    run(image, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.nbytes / 10


def test_broadcast_and_read_only_inputs(any_target):
    run = shifter(any_target)
    for source in (noise((1, 9, 3)), noise((6, 9, 1)), noise((6, 9, 3))):
        image = np.broadcast_to(source, (6, 9, 3))
        same(run(image), shifted(image))


def test_a_result_is_planar_if_the_first_input_is(any_target):
    run, image = shifter(any_target), noise((4, 5, 3))
    assert run(planar(image)).strides == (5, 1, 20)
    assert run(image[::-1, ::-1, ::-1]).strides == (15, 3, 1)


def test_other_holders_of_pixels(any_target):
    run, image = shifter(any_target), noise((4, 5, 3))

    class HasArray:
        def __array__(self, dtype=None, copy=None):
            return image

    class HasDLPack:
        __dlpack__, __dlpack_device__ = image.__dlpack__, image.__dlpack_device__

    for holder in (Image.fromarray(image), HasArray(), HasDLPack(), memoryview(image)):
        same(run(holder), shifted(image))
    palette = Image.fromarray(image).quantize()
    same(run(palette), shifted(np.asarray(palette.convert("RGB"))))


def test_a_bool_is_any_byte_but_zero(any_target):
    mask, f = pipe.ImageParam(pipe.Bool(), 1), pipe.Func()
    f[x] = (pipe.u8(mask[x]), ~mask[x])
    ones, inverse = pipe.compile(f, any_target)(np.array([0, 1, 2, 255] * 20, np.uint8).view(bool))
    same(ones, [0, 1, 1, 1] * 20)
    same(inverse.view(np.uint8), [1, 0, 0, 0] * 20)


def test_an_out_that_overlaps_the_input(any_target):
    run, image = shifter(any_target), noise((30, 70, 3))
    expected = shifted(image)
    same(run(image, out=np.empty_like(image)), expected)
    same(run(image, out=image), expected)
    expected = shifted(image[:-1])
    same(run(image[:-1], out=image[1:]), expected)


def test_small_and_empty_images(any_target):
    run = shifter(any_target)
    for shape in [(1, 1, 3), (1, 70, 3), (70, 1, 3), (2, 2, 7), (0, 5, 3), (5, 0, 3), (5, 5, 0)]:
        same(run(noise(shape)), shifted(noise(shape)))
    assert run(noise((4, 4, 3)), size=[0, 9]).shape == (9, 0, 3)


def test_a_large_result_is_never_reused_while_a_view_of_it_lives(any_target):
    run, image = shifter(any_target), noise((300, 400, 3))
    view = run(image)[100:]
    gc.collect()
    for _ in range(6):
        run(image // 2)
    same(view, shifted(image)[100:])


@pytest.mark.parametrize(
    ("image", "out", "message"),
    [
        (np.ones((2, 2, 3)), None, r"'src' must be uint8 but is float64; .*array.astype\(np.uint8\)"),
        (noise(4), None, r"must have 3 axes \(H, W, C\) but has the shape \(4,\); add an axis"),
        (noise((1, 2, 2, 3)), None, "pick a part"),
        ("photo.jpg", None, r"pipe.load\('photo.jpg'\)"),
        (None, None, "must be an array of numbers, not a NoneType"),
        ([[1], [1, 2]], None, "must be an array"),
        (noise((2, 2, 3)), np.ones((2, 2, 3)), "out must be uint8 but is float64"),
        (noise((2, 2, 3)), np.broadcast_to(noise(3), (2, 2, 3)), "out is read-only"),
        (noise((2, 2, 3)), [noise((2, 2, 3))] * 2, "out has 2 arrays, but the pipeline gives 1"),
        (noise((2, 2, 3)), Image.new("RGB", (2, 2)), "out must be a NumPy array"),
    ],
)
def test_a_wrong_array_shows_the_conversion(image, out, message, any_target):
    with pytest.raises(pipe.InputError, match=message):
        shifter(any_target)(image, out=out)


def test_foreign_byte_order_is_refused(any_target):
    with pytest.raises(pipe.InputError, match=r"must be uint16 but is >u2"):
        shifter(any_target, np.uint16)(noise((2, 2, 3), ">u2"))
