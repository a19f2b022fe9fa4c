import os

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pipe.errors import InputError
from pipe.io import load, save

GREY, GREY_ALPHA, RGB, RGBA = (5, 7), (5, 7, 2), (5, 7, 3), (5, 7, 4)
THIN = [(1, 1), (1, 3), (4, 1), (1, 1, 3), (3, 1, 3)]


def noise(shape, dtype):
    values = np.random.default_rng(0).random(shape)
    if dtype == "bool":
        return values > 0.5
    return (values if dtype[0] == "f" else values * np.iinfo(dtype).max).astype(dtype)


@pytest.mark.parametrize(
    ("suffix", "dtypes", "shapes"),
    [
        (".PNG", "u1 u2", [GREY, GREY_ALPHA, RGB, RGBA, *THIN]),
        (
            ".tif",
            "u1 u2 i4 u8 f2 f4 f8",
            [GREY, GREY_ALPHA, RGB, RGBA, (8, 7, 6), (3, 5, 7, 1), (2, *RGB), *THIN],
        ),
        (".ppm", "u1 u2", [GREY, RGB, *THIN]),
        (".webp", "u1", [RGB, RGBA]),
        (".bmp", "u1", [GREY, RGB]),
        (".gif", "u1", [RGB]),
        (".bmp", "u1", [RGBA]),
        (".tga", "u1", [GREY, GREY_ALPHA, RGB, RGBA]),
        (".jxl", "u1 u2 f4", [GREY, GREY_ALPHA, RGB, RGBA, *THIN]),
        (".jp2", "u1 u2 i2", [GREY, GREY_ALPHA, RGB, RGBA, *THIN]),
        (".exr", "f2 f4", [GREY, RGB, *THIN]),
        (".pfm", "f4", [GREY, RGB, *THIN]),
        (".npy", "bool i8 f2", [(), (4,), (0, 3), (5, 7, 1)]),
        (".png", "bool", [GREY]),
        (".pbm", "bool", [GREY]),
        (".tif", "bool", [GREY]),
    ],
)
def test_round_trip(tmp_path, suffix, dtypes, shapes):
    path = tmp_path / f"naïve 图{suffix}"
    for dtype in dtypes.split():
        for shape in shapes:
            image = np.asarray(noise(shape, dtype))
            save(str(path), image)
            assert_array_equal(load(path), image, strict=True)


@pytest.mark.parametrize("shape", [GREY_ALPHA, RGBA])
def test_a_gif_keeps_its_clear_pixels(tmp_path, shape):
    image, opaque = noise(shape, "u1"), noise(GREY, "bool")
    image[..., -1] = opaque * 255
    save(tmp_path / "a.gif", image)
    found = load(tmp_path / "a.gif")
    assert_array_equal(found[..., -1], image[..., -1])
    assert (found[opaque][:, :-1] == image[opaque][:, :-1]).all()


@pytest.mark.parametrize("suffix", ["jpg", "webp"])
def test_quality(tmp_path, suffix):
    image, paths = noise((32, 32, 3), "u1"), [tmp_path / f"{n}.{suffix}" for n in range(3)]
    for path, quality in zip(paths, (10, 70, None)):
        save(path, image, quality=quality)
    assert paths[0].stat().st_size < paths[1].stat().st_size < paths[2].stat().st_size
    with pytest.raises(InputError, match="1 to 100"):
        save(paths[0], image, quality=0.9)
    with pytest.raises(InputError, match="only these take a quality: JPEG, WebP"):
        save(tmp_path / "a.png", image, quality=90)


def test_hdr_keeps_its_range(tmp_path):
    image = noise((5, 20), "f4") * 1000
    save(tmp_path / "a.hdr", image)
    assert_allclose(load(tmp_path / "a.hdr"), np.dstack([image] * 3), rtol=1 / 128)


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
def test_any_strides_and_byte_order(tmp_path, suffix):
    image = noise(RGB, "u2")[::-1].transpose(1, 0, 2)
    save(tmp_path / f"a.{suffix}", image.astype(">u2"))
    assert_array_equal(load(tmp_path / f"a.{suffix}"), image)


def test_a_palette_image_is_saved_by_its_colours(tmp_path):
    save(tmp_path / "a.png", Image.new("RGB", (1, 1), "red").convert("P"))
    assert load(tmp_path / "a.png").tolist() == [[[255, 0, 0]]]


@pytest.mark.parametrize(
    ("name", "image", "cause"),
    [
        ("a.jpg", noise(RGB, "u2"), "cannot hold uint16.*257"),
        ("a.png", noise(RGB, "f4"), "cannot hold float32"),
        ("a.jpg", noise(RGBA, "u1"), "alpha"),
        ("a.gif", noise(RGBA, "u1"), "between clear and opaque"),
        ("a.png", noise((8, 9, 7), "u1"), "7 channels"),
        ("a.png", noise((0, 5), "u1"), "shape"),
        ("a.hdr", -noise(RGB, "f4"), "negative"),
        ("a.webp", noise((1, 20000), "u1"), "limit"),
        ("a.npy", np.array(["text"]), "real numbers"),
        ("a.doc", noise(RGB, "u1"), "extension"),
    ],
)
def test_a_refusal_leaves_the_old_file(tmp_path, name, image, cause):
    (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        save(tmp_path / name, image)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_missing_folder(tmp_path):
    with pytest.raises(InputError, match="nowhere does not exist"):
        save(tmp_path / "nowhere" / "a.png", noise(GREY, "u1"))


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions and links")
def test_permissions_and_links_are_as_open_leaves_them(tmp_path):
    path, link, plain = tmp_path / "a.png", tmp_path / "link.png", tmp_path / "plain"
    plain.touch()
    save(path, noise(GREY, "u1"))
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    save(link, noise(RGB, "u1"))
    assert (link.is_symlink(), load(path).shape, path.stat().st_mode & 0o777) == (True, RGB, 0o640)


def test_a_shape_that_may_be_planes_needs_axes(tmp_path):
    path, stack = tmp_path / "a.tif", noise((6, 20, 30), "u2")
    with pytest.raises(InputError, match='axes="reversed"'):
        save(path, stack)
    for axes, pages, samples in (("reversed", 6, 1), ("image", 1, 30)):
        save(path, stack, axes=axes)
        with tifffile.TiffFile(path) as file:
            first = file.pages.first
            assert (len(file.pages), first.samplesperpixel, first.compression) == (pages, samples, 8)
            assert_array_equal(file.asarray(), stack)
