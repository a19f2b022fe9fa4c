"""Sound files of kinds that one library or another misreads."""

import base64
import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, PngImagePlugin

from pipe import InputError, load
from tests.lang.table import noise


def tiff(tags, data):
    """One page, whose data starts at byte 8. Each tag has one number."""
    entries = b"".join(struct.pack("<HHII", code, 4, 1, value) for code, value in sorted(tags.items()))
    data += bytes(len(data) % 2)
    return io.BytesIO(
        b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)
    )


def test_a_fax_with_empty_runs():
    horizontal, white, black = (
        "001",
        {0: "00110101", 2: "0111", 4: "1011"},
        {0: "0000110111", 2: "11", 4: "011"},
    )
    first = horizontal + white[4] + black[4] + "1"
    second = horizontal + white[2] + black[2] + horizontal + white[4] + black[0] + "1"
    bits = (first + second + "000000000001" * 2).ljust(80, "0")
    tags = {256: 12, 257: 2, 258: 1, 259: 4, 262: 0, 273: 8, 277: 1, 278: 2, 279: 10}
    rows = ["".join(".#"[not bit] for bit in row) for row in load(tiff(tags, int(bits, 2).to_bytes(10)))]
    assert rows == ["....####....", "..##........"]


def test_old_style_jpeg_in_tiff():
    Image.new("RGB", (8, 8), (200, 100, 30)).save(file := io.BytesIO(), "JPEG", subsampling=0, quality=100)
    data = file.getvalue()
    scan = data.index(b"\xff\xda")
    tags = {256: 8, 257: 8, 258: 8, 259: 6, 262: 6, 273: 8 + scan, 277: 3, 278: 8, 279: len(data) - scan}
    assert_allclose(load(tiff(tags | {512: 1, 513: 8, 514: scan}, data))[4, 4], (200, 100, 30), atol=2)


def test_a_jpeg_of_twelve_bits():
    data = imagecodecs.jpeg8_encode(np.full((8, 8), 1024, np.uint16), 100, bitspersample=12)
    assert_array_equal(load(io.BytesIO(data), raw=True), np.full((8, 8), 1024, np.uint16), strict=True)
    assert load(io.BytesIO(data))[0, 0] == round(1024 / 4095 * 65535)


@pytest.mark.parametrize(
    ("bits", "masks", "pixel"),
    [(16, (0xF00, 0xF0, 0xF, 0xF000), 0x8123), (32, (0xFF00, 0xFF, 0xFF0000, 0xFF000000), 0x88331122)],
)
def test_bit_fields_in_bmp(bits, masks, pixel):
    header = struct.pack("<IiiHHI20x4I52x", 108, 1, 1, 1, bits, 3, *masks)
    data = struct.pack("<2sI4xI", b"BM", 126, 122) + header + struct.pack("<I", pixel)
    assert load(io.BytesIO(data)).tolist() == [[[0x11, 0x22, 0x33, 0x88]]]


def test_a_png_with_much_text_and_a_large_profile():
    text = PngImagePlugin.PngInfo()
    text.add_text("Notes", "x" * (2 << 20), zip=True)
    Image.new("L", (1, 1), 7).save(file := io.BytesIO(), "PNG", pnginfo=text, icc_profile=bytes(2 << 20))
    assert load(io.BytesIO(file.getvalue())).tolist() == [[7]]


def test_what_no_library_reads_is_unsupported_and_not_damaged():
    tags = {256: 1, 257: 1, 258: 8, 259: 34661, 262: 1, 273: 8, 277: 1, 278: 1, 279: 2}
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "JPEG")
    for sample in (tiff(tags, b"ab"), io.BytesIO(file.getvalue().replace(b"\xff\xc0", b"\xff\xc5"))):
        with pytest.raises(InputError, match="is unsupported"):
            load(sample)


@pytest.mark.parametrize("format", ["PNG", "GIF", "TIFF", "BMP"])
def test_raw_gives_palette_indices(format):
    image = Image.fromarray(indices := noise((16, 16)))
    image.putpalette(noise((256, 3)).tobytes())
    image.save(file := io.BytesIO(), format, optimize=False)
    assert_array_equal(load(io.BytesIO(file.getvalue()), raw=True), indices, strict=True)


def test_an_open_file(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", image := noise((5, 6)))
    with path.open("rb") as file:
        assert_array_equal(load(file), image)
        assert not file.closed
    with path.open() as file, pytest.raises(InputError, match="'rb'"):
        load(file)


def test_a_pfm_whose_first_byte_is_a_line_end():
    assert load(io.BytesIO(b"Pf\n1 1\n-1.0\n\n\0\x80\x3f")).tobytes() == b"\n\0\x80\x3f"


def test_a_lossy_jpeg_xl_with_a_profile_is_not_dark():
    """cjxl made it from (128, 100, 60) in Adobe RGB."""
    data = base64.b64decode(
        "/wpBQApvFQNyYiKAsBpugwolhmzO9/MltjN1gXv52SKG2tILGnYbMEYaIGYaML72jyUsaD8lFYlMDBaZEN/7w5tsPACQOWzO5Sd4"
        "iWOtBBsHGwUAHXhPNLQqZCZHQROfzWDS8Yd8B4lPYSlo2adFQaHDZxMapCaFzFLJE/J0QIIPBRYKaEkfWlBAIQ582BBiQIoJBTIs"
        "VPJGOOlkM3gsDp/E4nA+zdEJGwY8WHDgQ8J9OHkP/Gt+HmvuSPzukV4MLzHcN6DflPC5eLhoGhiwGM6ngrIrIFEP4w8HxHYNAAAS"
        "iAIA1ABd5RIAABUqo4wbvJzr+fJDh8W0jesMbbVtYUmiyDg2SSdwSBJLwMYFGIZtAMxcH5qBYFWSAA=="
    )
    assert_allclose(load(io.BytesIO(data))[4, 4], (139, 100, 55), atol=3)


@pytest.mark.parametrize("count", [1, 3, 4])
def test_each_frame_of_a_deep_avif(count):
    frames = np.random.default_rng(0).integers(0, 4096, (3, 6, 8, count), np.uint16)
    data = imagecodecs.avif_encode(frames, 100, bitspersample=12)
    for page, frame in enumerate(frames):
        assert_array_equal(load(io.BytesIO(data), page=page, raw=True), frame.squeeze())
