"""A Photoshop file's merged image, with what the file says of it."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pipe
from pipe.io.options import Reading
from pipe.io.picture import Loss
from pipe.io.reading import read_stream
from tests.io.samples import ADOBE, COPYRIGHT, XMP, camera_exif, resource

GREY, RGB, CMYK = 1, 3, 4
BY_PHOTOSHOP = resource(1057, b"\0\0\0\1\1")


def psd(pixels, mode=RGB, layers=-1, resources=BY_PHOTOSHOP, packed=False):
    """A negative count of layers says that the channel after the colours is transparency."""
    planes = np.moveaxis(pixels, -1, 0).astype(pixels.dtype.newbyteorder(">"))
    rows = [row.tobytes() for plane in planes for row in plane]
    if packed:
        rows = [bytes(imagecodecs.packbits_encode(row)) for row in rows]
        rows.insert(0, b"".join(len(row).to_bytes(2) for row in rows))
    sections = b"", resources, struct.pack(">Ih", 2, layers) if layers else b""
    header = struct.pack(">4sH6xHIIHH", b"8BPS", 1, *planes.shape, 8 * planes.itemsize, mode)
    sized = b"".join(len(section).to_bytes(4) + section for section in sections)
    return io.BytesIO(header + sized + packed.to_bytes(2) + b"".join(rows))


def image(*pixel, dtype="u1"):
    return np.tile(np.array(pixel, dtype), (2, 3, 1))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("mode", "stored", "shown"),
    [
        (RGB, image(255, 204, 224, 51), (255, 0, 100, 51)),
        (RGB, image(255, 204, 224, 51, 9), (255, 0, 100, 51)),
        (RGB, image(65535, 204 * 257, 224 * 257, 51 * 257, dtype="u2"), (65535, 0, 100 * 257, 51 * 257)),
        (GREY, image(224, 51), (100, 51)),
        (CMYK, image(255, 204, 224, 255, 51), (255, 0, 100, 51)),
    ],
    ids=["RGBA", "with a selection", "16 bits", "grey", "CMYK"],
)
def test_the_white_matte_is_removed(mode, stored, shown, packed):
    assert_array_equal(
        pipe.load(psd(stored, mode, packed=packed)), image(*shown, dtype=stored.dtype), strict=True
    )


def test_colours_that_cannot_be_matted_stay():
    assert_array_equal(pipe.load(psd(image(200, 0, 100, 51))), image(200, 0, 100, 51))


def test_a_saved_selection_is_not_alpha():
    picture = read_stream(psd(image(1, 2, 3, 0), layers=2), "a.psd", reading := Reading()).pictures[0]
    assert_array_equal(picture.pixels, image(1, 2, 3))
    layers, selections = reading.notes
    assert "layers" in layers and "selections" in selections
    assert isinstance(layers, Loss) and isinstance(selections, Loss)


def test_its_resources_are_read():
    dpi = struct.pack(">I4xI4x", 300 << 16, 150 << 16)
    found = {1005: dpi, 1028: b"\x1c\2\x19\0\1a", 1039: ADOBE, 1058: camera_exif().tobytes()[6:], 1060: XMP}
    file = psd(image(1, 2, 3), layers=0, resources=b"".join(resource(*each) for each in found.items()))
    picture = read_stream(file, "a.psd", reading := Reading()).pictures[0]
    assert_allclose(picture.resolution.dpi, (300, 150))
    assert (picture.colour.profile, picture.metadata.xmp, picture.metadata.iptc) == (ADOBE, XMP, found[1028])
    assert (picture.metadata.exif.value(COPYRIGHT), reading.notes) == (b"(c) 2020", [])


def test_a_blank_stand_in_for_the_merged_image_is_refused():
    with pytest.raises(pipe.InputError, match="unsupported"):
        pipe.load(psd(image(255, 255, 255), resources=resource(1057, b"\0\0\0\1\0")))
