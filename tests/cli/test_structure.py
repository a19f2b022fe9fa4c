"""Frames, pages, stacks and bands stay what they were."""

import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from PIL import Image, ImageSequence

import pipe
from tests.lang.table import noise

SAME = "run box --set size=1"


def frames(path, mode="RGB"):
    with Image.open(path) as file:
        return [
            (np.asarray(each.convert(mode)).tolist(), each.info.get("duration"))
            for each in ImageSequence.Iterator(file)
        ]


def save_pages(path, images, **options):
    images[0].save(path, save_all=True, append_images=images[1:], **options)


def test_each_page_has_its_own_palette_and_orientation(shell):
    colours = [[255, 0, 0], [0, 255, 0], [0, 0, 255]]
    save_pages("in.tif", [Image.new("RGB", (4, 4), tuple(colour)).quantize(4) for colour in colours])
    assert pipe.load("in.tif")[:, 0, 0].tolist() == colours
    page = noise((2, 6))
    with tifffile.TiffWriter("in.tif") as file:
        for orientation in (1, 3):
            file.write(page, metadata=None, extratags=[(274, "H", 1, orientation, False)])
    shell(f"{SAME} in.tif -o out.tif")
    assert_array_equal(tifffile.imread("out.tif"), [page, page[::-1, ::-1]])


@pytest.mark.parametrize("shapes", [[(64, 64), (32, 32)], [(12, 8), (8, 12), (12, 8)]])
def test_pages_of_other_sizes_are_kept(shell, shapes):
    pages = [noise(shape) + np.uint8(n) for n, shape in enumerate(shapes)]
    save_pages("in.tif", list(map(Image.fromarray, pages)))
    with pytest.raises(pipe.InputError, match="page=0"):
        pipe.load("in.tif")
    assert_array_equal(pipe.load("in.tif", page=1), pages[1])
    assert "use .tif" in shell(f"{SAME} in.tif -o out.png", 1).err
    shell(f"{SAME} in.tif -o in.tif --overwrite")
    assert [pixels for pixels, _ in frames("in.tif", "L")] == [page.tolist() for page in pages]


def test_both_views_of_a_stereo_pair_are_kept(shell):
    save_pages("in.jpg", [Image.new("L", (8, 8), level) for level in (40, 200)], format="MPO")
    shell(f"{SAME} in.jpg -o out.jpg")
    assert frames("out.jpg") == frames("in.jpg") and len(frames("out.jpg")) == 2


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_an_animation_is_filtered_frame_by_frame(shell, photo, suffix):
    images, times = [photo, photo // 2, photo // 3], [30, 500, 70]
    save_pages("in.gif", list(map(Image.fromarray, images)), duration=times, loop=0)
    shell(f"run invert.py in.gif -o out.{suffix}")
    assert frames(f"out.{suffix}") == [((255 - image).tolist(), time) for image, time in zip(images, times)]
    assert "only the first of its 3 images" in shell("run invert.py in.gif -o out.jpg").err


def test_a_gif_with_a_full_palette_and_a_clear_colour_keeps_its_colours(shell):
    image = Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16))
    image.putpalette(noise((256, 3)).tobytes())
    image.save("in.gif", transparency=7)
    shell(f"{SAME} in.gif -o out.gif")
    before, after = (np.asarray(Image.open(name).convert("RGBA")) for name in ("in.gif", "out.gif"))
    assert_array_equal(after * (after[..., 3:] > 0), before * (before[..., 3:] > 0))


def test_a_fax_stays_small_and_has_one_bit(shell):
    page = np.ones((512, 512), bool)
    page[100:200:7, 50:400] = False
    Image.fromarray(page).save("in.tif", compression="group4", dpi=(204, 98))
    shell(f"{SAME} in.tif -o out.tif")
    with Image.open("out.tif") as out:
        assert (out.mode, out.info["compression"], out.info["dpi"]) == ("1", "group4", (204, 98))
        assert_array_equal(out, page)
    assert Path("out.tif").stat().st_size < 2 * Path("in.tif").stat().st_size
    shell("run resize in.tif -o out.tif --set scale=0.5")  # Its greys need 8 bits.
    with Image.open("out.tif") as out:
        assert (out.mode, out.info["compression"], out.info["dpi"]) == ("L", "tiff_adobe_deflate", (102, 49))


@pytest.mark.parametrize(("dtype", "bits"), [("u1", 4), ("u2", 12)])
def test_a_tiff_keeps_a_depth_between_the_types(shell, dtype, bits):
    counts = (noise((5, 7), np.uint16) % 2**bits).astype(dtype)
    tifffile.imwrite("in.tif", counts, bitspersample=bits)
    shell(f"{SAME} in.tif -o out.tif")
    assert_array_equal(tifffile.imread("out.tif"), counts, strict=True)
    assert_array_equal(pipe.load("out.tif", raw=True), counts, strict=True)


@pytest.mark.parametrize("line", ["gamma --set gamma=0.5", "equalise", "gaussian"])
@pytest.mark.parametrize("kind", ["dye", "band"])
def test_a_fourth_dye_or_band_is_data(shell, line, kind):
    bands = noise((6, 8, 4)) // 2
    if kind == "dye":
        tifffile.imwrite("in.tif", bands.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"})
    else:
        tifffile.imwrite("in.tif", bands, photometric="rgb", extrasamples=["unspecified"])
    shell(f"run {line} in.tif -o out.tif")
    function = getattr(pipe.filters, line.split()[0])
    expected = function(bands, *[0.5] * ("gamma" in line), alpha=False).realize(target="reference")
    assert_array_equal(pipe.load("out.tif"), expected)
    with tifffile.TiffFile("out.tif") as out:
        assert out.pages.first.extrasamples == ((0,) if kind == "band" else ())
    assert "none is alpha" in shell(f"run {line} in.tif -o out.png", 1).err


def test_an_array_of_planes_needs_its_axes_named(shell):
    planes = noise((5, 6, 8))
    np.save("in.npy", planes)
    assert "--axes reversed" in shell("run gaussian in.npy -o out.npy", 1).err
    expected = [pipe.filters.gaussian(plane).realize(target="reference") for plane in planes]
    for name, read in (("out.npy", np.load), ("out.tif", tifffile.imread)):
        shell(f"run gaussian in.npy -o {name} --axes reversed")
        assert_array_equal(read(name), expected)
    assert len(frames("out.tif")) == 5


def make_ome_zarr(pixels, in_systems):
    axes = [{"name": "ch", "type": "channel"}, *({"name": name, "type": "space"} for name in "yx")]
    scale = {"type": "scale", "scale": [1, 0.5, 0.25]}
    pyramid = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": [scale]}]}
    if in_systems:
        scale |= {"input": "0", "output": "real"}
        pyramid["coordinateSystems"] = [{"name": "real", "axes": pyramid.pop("axes")}]
    group = zarr.create_group("in.zarr", attributes={"ome": {"multiscales": [pyramid]}, "lab": "ours"})
    group.create_array("0", data=pixels)
    return group


@pytest.mark.parametrize("in_systems", [False, True])
def test_ome_zarr_axes_go_by_their_type(shell, photo, in_systems):
    before = dict(make_ome_zarr(photo.transpose(2, 0, 1), in_systems).attrs)
    assert_array_equal(pipe.load("in.zarr"), photo)
    shell("run invert.py in.zarr -o in.zarr --overwrite")
    assert dict(zarr.open("in.zarr").attrs) == before
    assert_array_equal(zarr.open("in.zarr")["0"][:], 255 - photo.transpose(2, 0, 1))
    shell("run resize in.zarr -o half.zarr --set scale=0.5")
    steps = zarr.open("half.zarr").attrs["ome"]["multiscales"][0]["datasets"][0]["coordinateTransformations"]
    scale, shift = steps[0]["transformations"] if in_systems else steps
    assert (scale["scale"], shift["translation"]) == ([1, 1, 0.5], [0, 0.25, 0.125])


def test_what_would_be_lost_is_noted_and_never_replaces_its_input(shell, photo):
    make_ome_zarr(photo.transpose(2, 0, 1), False).create_array("1", data=photo[::2, ::2].transpose(2, 0, 1))
    Image.fromarray(photo).convert("CMYK").save("inks.jpg")
    pipe.save("deep.png", photo * np.uint16(257))
    with tifffile.TiffWriter("pyramid.tif") as file:
        file.write(noise((32, 32, 3)), tile=(16, 16), subifds=1)
        file.write(noise((16, 16, 3)), tile=(16, 16), subfiletype=1)
    notes = {
        "in.zarr": "smaller levels",
        "inks.jpg": "CMYK",
        "deep.png": "16 bits to 8",
        "pyramid.tif": "smaller levels",
    }

    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    for name, note in notes.items():
        assert note in shell(f"run invert.py {name} -o copies/").err
        before = contents()
        assert note in shell(f"run invert.py {name} -o {name} --overwrite", 1).err
        assert contents() == before


def test_a_streamed_stack_keeps_its_axes(shell):
    dyes = noise((2, 40, 50), np.uint16)
    tifffile.imwrite("in.tif", dyes, ome=True, tile=(16, 16), metadata={"axes": "CYX", "PhysicalSizeX": 0.5})
    shell(f"{SAME} in.tif -o out.tif --max-pixels 100")
    with tifffile.TiffFile("out.tif") as out:
        assert (out.series[0].axes, out.pages.first.is_tiled) == ("CYX", True)
        assert 'PhysicalSizeX="0.5"' in out.ome_metadata
        assert_array_equal(out.asarray(), dyes)


def test_every_image_in_a_folder_is_processed_or_fails(shell, photo):
    Path("many").mkdir()
    rgba = np.dstack([photo, photo[..., 0]])
    images = {
        "a.avif": np.broadcast_to(photo[0, 0], photo.shape),
        "b.jp2": photo,
        "c.tga": rgba,
        "d.pfm": photo[..., 0] / np.float32(255),
        "e.bmp": rgba,
    }
    for name, image in images.items():
        pipe.save(f"many/{name}", image)
    assert "5 of 5 files done" in shell(f"{SAME} many -o out").err
    for name, image in images.items():
        np.testing.assert_allclose(pipe.load(f"out/{name}"), image, atol=4 * (name == "a.avif"), strict=True)
    Path("many/f.svg").write_text("<svg/>")
    Path("many/g.ras").write_bytes(struct.pack(">I", 0))
    assert shell(f"{SAME} many -o out", 1).err.count("unsupported") == 2
