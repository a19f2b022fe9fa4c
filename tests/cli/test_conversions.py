import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms

from pipe.io import load, save

SOURCE = 'src = pipe.ImageParam(pipe.UInt(8), 3, "src")\n'
RGB_FILTERS = {
    "bound": "output[x, y, c] = 255 - src[x, y, c]\noutput.bound(c, 0, 3)",
    "edge": "edge = pipe.BoundaryConditions.repeat_edge(src)\n"
    "output[x, y, c] = 255 - edge[x, y, c]\noutput.bound(c, 0, 3)",
    "promise": "output[x, y, c] = 255 - src[x, y, c]\nsrc.dim(2).set_bounds(0, 3)",
    "names blue": "output[x, y, c] = 255 - pipe.select(c == 2, src[x, y, 2], src[x, y, c])",
}


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("kind", RGB_FILTERS)
def test_an_rgb_filter_takes_any_picture(shell, write_filter, photo, kind, count):
    write_filter("rgb", SOURCE + RGB_FILTERS[kind])
    colour = photo if count > 2 else photo[..., :1]
    alpha = [photo[::-1, :, 1]] if count in (2, 4) else []
    save("in.png", np.dstack([colour, *alpha]))
    err = shell("run rgb.py in.png -o out.png").err
    assert_array_equal(load("out.png"), np.dstack([np.broadcast_to(255 - colour, photo.shape), *alpha]))
    assert ("grey converted to RGB" in err, "alpha carried" in err) == (count < 3, bool(alpha))


def test_an_rgba_filter_gets_opaque_alpha(shell, write_filter):
    write_filter("alpha", SOURCE + "output[x, y] = src[x, y, 3]")
    assert "opaque alpha added" in shell("run alpha.py in.png -o out.png").err
    assert (load("out.png") == 255).all()


def test_a_filter_of_any_channels_gets_them_all(shell):
    save("in.png", np.uint8([[[100, 200]]]))
    assert "alpha was filtered" in shell("run gain.py in.png -o out.png --set gain=0.5").err
    assert load("out.png").tolist() == [[[50, 100]]]


def test_a_grey_filter_runs_on_each_channel(shell, write_filter, photo):
    write_filter("grey", 'output[x, y] = 255 - pipe.ImageParam(pipe.UInt(8), 2, "src")[x, y]')
    assert "each in turn" in shell("run grey.py in.png -o out.png").err
    assert_array_equal(load("out.png"), 255 - photo)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [8, 16])
def test_every_level_survives_floats(shell, bits, suffix):
    levels = np.arange(2**bits, dtype=f"uint{bits}").reshape(16, -1)
    save(f"in.{suffix}", levels)
    err = shell(f"run gain.py in.{suffix} -o out.{suffix}").err
    assert_array_equal(load(f"out.{suffix}"), levels, strict=True)
    assert f"from {bits} bits to 0..1 floats" in err
    assert f"from 0..1 floats to {bits} bits" in err


def test_floats_are_clipped_only_where_the_format_needs_it(shell, photo):
    assert "clipped" in shell("run gain.py in.png -o out.png --set gain=2").err
    assert_array_equal(load("out.png"), np.minimum(2 * photo.astype(int), 255))
    for out in ("out.npy", "out.tif"):
        assert "clipped" not in shell(f"run gain.py in.png -o {out} --set gain=2").err
        assert_array_equal(load(out), photo / np.float32(255) * 2, strict=True)


def test_lost_depth_is_announced(shell, photo):
    save("deep.png", photo * np.uint16(257))
    assert "from 16 bits to 8 bits" in shell("run invert.py deep.png -o out.png").err
    assert_array_equal(load("out.png"), 255 - photo, strict=True)


def test_what_is_not_plain_is_refused(shell, write_filter, photo):
    save("bright.tif", photo.astype(np.float32))
    assert "not within 0..1" in shell("run invert.py bright.tif -o out.png", 1).err
    write_filter("deep", 'output[x, y, c] = pipe.ImageParam(pipe.UInt(16), 3, "src")[x, y, c]')
    assert (
        "in.png: it holds uint8 and the filter takes uint16" in shell("run deep.py in.png -o out.png", 1).err
    )


def test_a_stack_runs_an_image_at_a_time(shell, photo):
    stack = np.stack([photo, photo // 2])
    save("stack.tif", stack)
    assert "each image in turn" in shell("run invert.py stack.tif -o out.tif").err
    assert_array_equal(load("out.tif"), 255 - stack)
    assert "use .tif" in shell("run invert.py stack.tif -o out.png", 1).err
    save("grey.npy", np.stack([stack[..., :1]] * 3))
    shell("run grey grey.npy -o out.npy")
    assert_array_equal(load("out.npy"), load("grey.npy"))


@pytest.mark.parametrize("count", [2, 4])
def test_a_microscopes_last_channel_is_not_alpha(shell, count):
    dyes = np.random.default_rng(0).integers(0, 256, (6, 8, count), np.uint8)
    dyes[..., -1] //= 200
    tifffile.imwrite("dyes.tif", dyes.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"})
    shell("run threshold dyes.tif -o out.tif --set level=0")
    assert_array_equal(load("out.tif"), (dyes > 0) * 255)
    shell("run box out.tif -o again.tif --set size=1")
    assert_array_equal(load("again.tif"), (dyes > 0) * 255)


def test_a_gifs_alpha_is_rounded(shell):
    save("in.png", np.uint8([[[9, 9, 9, level] for level in (0, 127, 128, 255)]]))
    assert "alpha rounded" in shell("run invert.py in.png -o out.gif").err
    assert load("out.gif")[0, :, 3].tolist() == [0, 0, 255, 255]


def test_only_opaque_alpha_is_dropped_for_jpeg(shell, photo):
    save("in.png", np.dstack([photo, photo[..., 0]]))
    assert "alpha" in shell("run invert.py in.png -o out.jpg", 1).err
    save("in.png", np.dstack([photo, photo[..., 0] | 255]))
    assert "opaque alpha dropped" in shell("run invert.py in.png -o out.jpg").err


def test_the_profile_is_kept_and_the_rotation_applied_once(shell, photo):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(photo).save("in.jpg", icc_profile=profile, exif=exif)
    shell("run invert.py in.jpg -o out.jpg")
    with Image.open("out.jpg") as image:
        assert (image.info["icc_profile"], image.size, dict(image.getexif())) == (profile, (6, 8), {})
