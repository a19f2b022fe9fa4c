"""Pixel size, map position and resolution follow the pixels."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.lang.table import noise


def make_map(pixels, is_point=False):
    keys = (1, 1, 0, 2, 1025, 0, 1, 1 + is_point, 3072, 0, 1, 32633)
    tags = [(33550, "d", 3, (30, 20, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)), (34735, "H", 12, keys)]
    tifffile.imwrite("in.tif", pixels, extratags=[*tags, (42113, "s", 0, "-9999")])
    return keys


def tags(path):
    with tifffile.TiffFile(path) as file:
        return {tag.code: tag.value for tag in file.pages.first.tags}


@pytest.mark.parametrize(("is_point", "origin"), [(False, (5e5, 4e6)), (True, (500015, 3999970))])
def test_a_resize_keeps_a_map_in_place(shell, is_point, origin):
    keys = make_map(np.ones((8, 8), np.int16), is_point)
    shell("run resize in.tif -o out.tif --size 4x2")
    found = tags("out.tif")
    assert (found[33550], found[33922][3:5], found[34735], found[42113]) == (
        (60, 80, 0),
        origin,
        keys,
        "-9999",
    )


@pytest.mark.parametrize(
    "line",
    [
        "rotate --set angle=90",
        "rotate --set angle=30",
        "pyramid_down",
        "warp_affine --set matrix=[[1,0.2,1],[0,1.1,-1]]",
    ],
)
def test_each_pixel_stays_at_its_place_on_the_map(shell, line):
    rows, columns = np.indices((20, 24), np.float64) + 0.5
    make_map(30 * columns + 7 * -20 * rows)  # A plane, in metres from the corner.
    shell(f"run {line} in.tif -o out.tif")
    found, result = tags("out.tif"), tifffile.imread("out.tif")
    row, column = (side // 2 for side in result.shape)
    if 34264 in found:
        east, north = (np.reshape(found[34264], (4, 4)) @ (column + 0.5, row + 0.5, 0, 1))[:2]
    else:
        east, north = np.add(found[33922][3:5], np.multiply(found[33550][:2], (column + 0.5, -row - 0.5)))
    assert_allclose(result[row, column], (east - 5e5) + 7 * (north - 4e6), atol=1e-3)


@pytest.mark.parametrize("line", ["gaussian", "resize --set scale=0.5", "rotate --set angle=45"])
def test_holes_in_a_map_are_not_blended_in(shell, line):
    heights = np.full((8, 8), 100, np.int16)
    heights[2:6, 2:6] = -9999
    make_map(heights)
    shell(f"run {line} in.tif -o out.tif")
    assert np.unique(tifffile.imread("out.tif")).tolist() == [-9999, 100]


def test_a_place_that_is_no_longer_known_is_dropped(shell, write_filter):
    make_map(np.ones((8, 8), np.float32))
    write_filter("half", 'output[x, y] = pipe.ImageParam(pipe.Float(32), 2, "src")[2 * x, 2 * y]')
    assert "map position dropped" in shell("run half.py in.tif -o out.tif --size 4x4").err
    assert 33550 not in tags("out.tif")
    shell("run half.py in.tif -o in.tif --size 4x4 --overwrite", 1)


def test_a_resize_adjusts_a_microscopes_pixel_size(shell):
    stack = noise((2, 3, 8, 8), np.uint16)
    own = {"axes": "ZCYX", "unit": "um", "spacing": 2.0}
    tifffile.imwrite("imagej.tif", stack, imagej=True, resolution=(4, 4), metadata=own)
    own = {"axes": "ZCYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2.0}
    tifffile.imwrite("ome.tif", stack, ome=True, photometric="minisblack", metadata=own)
    shell("run resize imagej.tif ome.tif -o out --size 4x2")
    with tifffile.TiffFile("out/imagej.tif") as out:
        assert (out.series[0].axes, out.series[0].shape, out.pages.first.resolution) == (
            "ZCYX",
            (2, 3, 2, 4),
            (2, 1),
        )
        assert (out.imagej_metadata["unit"], out.imagej_metadata["spacing"]) == ("um", 2)
    with tifffile.TiffFile("out/ome.tif") as out:
        pixels = tifffile.xml2dict(out.ome_metadata)["OME"]["Image"]["Pixels"]
        assert [pixels[f"PhysicalSize{axis}"] for axis in "XYZ"] == [0.5, 1, 2]
        assert_array_equal(out.asarray(), tifffile.imread("out/imagej.tif"))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp"])
def test_a_print_keeps_its_size(shell, photo, suffix):
    Image.fromarray(photo).save("in.jpg", dpi=(300, 200))
    for line, dpi in (("resize --set fit=4x4", (150, 100)), ("rotate --set angle=90", (200, 300))):
        shell(f"run {line} in.jpg -o out.{suffix}")
        assert_allclose(np.float64(Image.open(f"out.{suffix}").info["dpi"]), dpi, atol=0.02)
