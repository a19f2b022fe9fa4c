"""What a copy passes on, and what it keeps back."""

from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, IptcImagePlugin, JpegImagePlugin, PngImagePlugin

from pipe.io.tags import exif
from tests.io.samples import CAMERA, COPYRIGHT, DATE_TAKEN, GPS, SERIAL_NUMBER, XMP, camera_exif

SAME = "run box --set size=1"
PREVIEW = b"\xff\xd8what was cropped away\xff\xd9"


@pytest.fixture(autouse=True)
def phone_photo(photo):
    block = exif.PREFIX + exif.pack(exif.parse(camera_exif(6).tobytes()), PREVIEW)
    Image.fromarray(photo).save("in.jpg", exif=block, xmp=XMP)


def tags(path):
    if path.endswith("heic"):
        (found := Image.Exif()).load(pillow_heif.open_heif(path).info["exif"])
    else:
        found = Image.open(path).getexif()
    return {**found, **found.get_ifd(CAMERA), GPS: found.get_ifd(GPS)}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic", "jxl", "jp2"])
def test_a_copy_keeps_credit_and_date_but_not_place_or_serial_number(shell, suffix):
    assert "GPS position left out" in shell(f"{SAME} in.jpg -o out.{suffix}").err
    data = Path(f"out.{suffix}").read_bytes()
    assert all(kept in data for kept in (b"(c) 2020", b"2020:01:02 03:04:05", b"Maker", b"All mine"))
    assert not any(secret in data for secret in (b"SN-12345", b"GPSLatitude", PREVIEW))
    if suffix not in ("jxl", "jp2"):
        found = tags(f"out.{suffix}")
        assert (found[COPYRIGHT], found[DATE_TAKEN], found[GPS]) == ("(c) 2020", "2020:01:02 03:04:05", {})
        assert found.get(274, 1) == 1


@pytest.mark.parametrize("out", ["in.jpg --overwrite", "out.jpg --metadata all", "out.tif --metadata all"])
def test_the_position_stays_in_place_or_when_asked_for(shell, out):
    shell(f"{SAME} in.jpg -o {out}")
    found = tags(name := out.split()[0])
    assert (found[GPS][2], found[SERIAL_NUMBER]) == ((51, 30, 30), "SN-12345")
    assert PREVIEW not in Path(name).read_bytes()


def test_no_metadata(shell):
    shell(f"{SAME} in.jpg -o out.jpg --metadata none")
    assert [name for name, _ in Image.open("out.jpg").applist] == ["APP0"]
    assert "all or none" in shell(f"{SAME} in.jpg -o out.jpg --metadata some", 2).err


def test_what_a_format_cannot_hold_is_noted(shell):
    assert "EXIF data, XMP data dropped: BMP" in shell(f"{SAME} in.jpg -o out.bmp").err


@pytest.mark.parametrize(
    ("flags", "sampling"), [("", 0), ("--subsampling 4:2:0 --progressive", 2), ("--subsampling 422", 1)]
)
def test_jpeg_coding(shell, flags, sampling):
    shell(f"{SAME} in.jpg -o out.jpg {flags}")
    with Image.open("out.jpg") as out:
        assert (JpegImagePlugin.get_sampling(out), "progressive" in out.info) == (sampling, "prog" in flags)


def test_web_copies_are_upright_and_not_aliased(shell):
    Path("photos").mkdir()
    stripes = np.full((64, 128, 3), 255, np.uint8)
    stripes[:, ::8] = 0
    Image.fromarray(stripes).save("photos/a.jpg", exif=camera_exif(6), quality=100)
    pillow_heif.from_pillow(Image.fromarray(stripes)).save("photos/b.heic", quality=100)
    shell("run resize photos -o web --set fit=16x16 --srgb --format jpg")
    for name, inner in (("a", (16, 8)), ("b", (8, 16))):
        copy = np.asarray(Image.open(f"web/{name}.jpg"))
        assert copy.shape[:2] == inner
        assert np.abs(copy[1:-1, 1:-1].astype(int) - 223).max() <= 3


@pytest.mark.parametrize("name", ["iptc", "IPTC profile"])
def test_a_caption_in_png_as_imagemagick_and_exiftool_write_it(shell, photo, name):
    block = b"8BIM\x04\x04\0\0\0\0\0\x08\x1c\x02\x78\0\x03cat"
    text = PngImagePlugin.PngInfo()
    text.add_text("Raw profile type iptc", f"\n{name}\n      20\n{block.hex()}\n")
    Image.fromarray(photo).save("in.png", pnginfo=text)
    shell(f"{SAME} in.png -o out.jpg")
    with Image.open("out.jpg") as result:
        assert IptcImagePlugin.getiptcinfo(result) == {(2, 120): b"cat"}


def test_a_video_after_a_photo_is_not_lost(shell):
    Path("in.jpg").write_bytes(data := Path("in.jpg").read_bytes() + b"\0\0\0\x18ftypmp42" + bytes(range(99)))
    assert "video" in shell(f"{SAME} in.jpg -o in.jpg --overwrite", 1).err
    assert Path("in.jpg").read_bytes() == data
