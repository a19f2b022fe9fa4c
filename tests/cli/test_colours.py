"""A result looks like its source, whatever their formats."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import OpenEXR
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms, PngImagePlugin

import pipe
from tests.io.samples import ADOBE, SRGB

SAME = "run box --set size=1"


def converted(colour, source, target):
    profiles = (io.BytesIO(each) for each in (source, target))
    return ImageCms.profileToProfile(Image.new("RGB", (1, 1), tuple(colour)), *profiles).getpixel((0, 0))


def shown(path):
    """The first pixel in sRGB, as a viewer that honours profiles shows it."""
    with Image.open(path) as image:
        return converted(image.convert("RGB").getpixel((0, 0)), image.info.get("icc_profile") or SRGB, SRGB)


def save_with_chunk(name, data, level):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(name, data)
    Image.new("RGB", (8, 8), (level,) * 3).save("in.png", pnginfo=chunks)


@pytest.mark.parametrize("logo_profile", [None, SRGB], ids=["untagged", "sRGB"])
def test_a_composite_takes_after_its_background(shell, logo_profile):
    Path("photos").mkdir()
    Image.new("RGB", (6, 4), (30, 200, 60)).save("photos/photo.png", icc_profile=ADOBE)
    Image.new("RGBA", (2, 2), (200, 40, 40)).save("logo.png", icc_profile=logo_profile)
    for number, photos in enumerate(("photos/photo.png", "photos")):
        shell(f"run composite logo.png {photos} -o {number}/")
        with Image.open(f"{number}/photo.png") as out:
            assert (out.info["icc_profile"], out.getpixel((5, 3))) == (ADOBE, (30, 200, 60))
            assert_allclose(out.getpixel((0, 0)), converted((200, 40, 40), SRGB, ADOBE), atol=1)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "avif", "jp2", "bmp", "gif", "tga", "ppm"])
def test_a_profile_is_kept_or_applied(shell, suffix):
    Image.new("RGB", (8, 8), (60, 160, 90)).save("in.png", icc_profile=ADOBE)
    err = shell(f"{SAME} in.png -o out.{suffix}").err
    assert ("converted to sRGB" in err) == (suffix in ("bmp", "gif", "tga", "ppm"))
    if suffix == "jp2":  # Pillow does not give its profile.
        assert ADOBE in Path("out.jp2").read_bytes()
    else:
        assert_allclose(shown(f"out.{suffix}"), shown("in.png"), atol=6 * (suffix in ("jpg", "avif")) + 1)


def test_srgb_converts_for_the_web(shell):
    Image.new("RGB", (8, 8), (60, 160, 90)).save("in.png", icc_profile=ADOBE)
    shell(f"{SAME} in.png -o out.png --srgb")
    assert "icc_profile" not in Image.open("out.png").info
    assert_allclose(pipe.load("out.png")[0, 0], shown("in.png"), atol=1)


@pytest.mark.parametrize(
    ("name", "data", "level", "looks"),
    [(b"gAMA", (100000).to_bytes(4), 64, 137), (b"cICP", bytes([9, 16, 0, 1]), 128, 182)],
    ids=["linear", "PQ"],
)
def test_a_pngs_curve_is_kept_or_applied(shell, name, data, level, looks):
    save_with_chunk(name, data, level)
    shell(f"{SAME} in.png -o out.png")
    assert name + data in Path("out.png").read_bytes()
    assert_array_equal(pipe.load("out.png"), pipe.load("in.png"))
    for out in ("out.jpg", "out.bmp", "out.png --srgb"):
        shell(f"{SAME} in.png -o {out}")
        assert_allclose(shown(out.split()[0]), [looks] * 3, atol=2)


def test_linear_light_is_converted_unless_the_filter_may_map_tones(shell):
    OpenEXR.File({}, {"RGB": np.full((8, 8, 3), 0.25, np.float32)}).write("in.exr")
    shell(f"{SAME} in.exr -o out.jpg")
    assert shown("out.jpg") == (137,) * 3
    shell(f"{SAME} out.jpg -o back.exr")
    assert_allclose(pipe.load("back.exr"), 0.25, atol=0.002)
    for line, level in (("gain.py", 64), ("linear_to_srgb", 137)):
        shell(f"run {line} in.exr -o out.jpg")
        assert shown("out.jpg") == (level,) * 3


@pytest.mark.parametrize("quality", [None, 95])
def test_a_deep_jpeg_xl_is_labelled_srgb(shell, quality):
    pipe.save("in.jxl", np.full((16, 16, 3), 64 * 257, np.uint16), quality=quality)
    assert_allclose(imagecodecs.jpegxl_decode(Path("in.jxl").read_bytes()) / 257, 64, atol=1)
    shell(f"{SAME} in.jxl -o out.bmp")
    assert_allclose(shown("out.bmp"), [64] * 3, atol=1)


def test_a_grey_result_gets_a_grey_profile(shell):
    Image.new("RGB", (8, 8), (90,) * 3).save("in.png", icc_profile=ADOBE)
    shell("run grey in.png -o out.png")
    assert Image.open("out.png").info["icc_profile"][16:20] == b"GRAY"


def test_a_colour_cube(shell, photo):
    rows = (f"{b} {r} {g}" for b in (0, 1) for g in (0, 1) for r in (0, 1))
    Path("look.cube").write_text("\n".join(['TITLE "turn"', "# note", "LUT_3D_SIZE 2", *rows]))
    shell("run lut3d in.png -o out.png --set table=look.cube")
    assert_array_equal(pipe.load("out.png"), photo[..., [2, 0, 1]])
    Path("look.cube").write_text("LUT_3D_SIZE 2\n0 0 0,5\n")
    assert "look.cube: line 2" in shell("run lut3d in.png -o out.png --set table=look.cube", 1).err


def test_a_jpeg_repacked_as_jpeg_xl_keeps_its_profile(shell, photo):
    Image.fromarray(photo).save("in.jpg", icc_profile=ADOBE)
    Path("in.jxl").write_bytes(imagecodecs.jpegxl_encode_jpeg(Path("in.jpg").read_bytes()))
    shell("run box in.jxl -o out.png --set size=1")
    with Image.open("out.png") as result:
        assert result.info["icc_profile"] == ADOBE
        np.testing.assert_array_equal(result, pipe.load("in.jpg"))
