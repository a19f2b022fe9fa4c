"""What other programs put beside the pixels is kept, or else stops `--overwrite`."""

import base64
import io
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms, ImageSequence, PngImagePlugin

import pipe
from pipe.io.tags.boxes import box, find
from tests.io.samples import ADOBE, COPYRIGHT, SRGB, XMP, resource

GREEN, NAME = (30, 200, 60), "© Zoë 東京".encode()
# By `cjxl -d 0`: GREEN in Adobe RGB; and red for 70 ms and blue for 300.
JXL_WITH_PROFILE = base64.b64decode(
    "/woIEBDCW8WAnJgIIKxk21QsbUizOd/PlwgzuMC9/GwRQ23pBQ27DRgjDRAzDRjf+9cSFrSfkopEJgaLTIif++GTbBwAyBw25/IT"
    "vMV9rQQbh9x4AKADn4mGVoXM5Cho4rMZTDr+kO8g8SksBS37tCgodPhsQoPUpJBZKnlBng5I8KHAQgEt6UMLCijEgQ8bQgxIMaFA"
    "hoVKPggnnWwGj8Xhk1gczpc5OmHDgAcLDnxIeN6dfAb+NT+PNXckfvdIL4a3GO4B6Dcl3BYPF00DAxbD+VRQdgUk6mH84YDYrgEI"
    "AgEAOABLGIsVwkmC5QGcOLZBHA=="
)
JXL_ANIMATION = base64.b64decode("/woIEMEAAopLAggCGgkAADAASxiLFcJJQR5ABOgPCAKzBAAABAAwAEsYixXCSUEeQIT+AA==")


def copy(shell, source, result, status=0):
    return shell(f"run box {source} -o {result} --overwrite --set size=1", status).err


def coded(format, **options):
    Image.new("RGB", (8, 6), GREEN).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def green_in_srgb():
    profiles = io.BytesIO(ADOBE), io.BytesIO(SRGB)
    return ImageCms.profileToProfile(Image.new("RGB", (1, 1), GREEN), *profiles).getpixel((0, 0))


def gif_with(name, content):
    blocks = (content[start : start + 255] for start in range(0, len(content), 255))
    extension = b"!\xff\x0b" + name + b"".join(bytes([len(each)]) + each for each in blocks) + b"\0"
    return coded("GIF")[:-1] + extension + b";"


def jpeg_with(marker, content):
    return b"\xff\xd8" + struct.pack(">BBH", 255, marker, len(content) + 2) + content + coded("JPEG")[2:]


def exif_with(type, value, offset=38):
    """Turned on its side, with this copyright."""
    entries = struct.pack("<HHLL", 274, 3, 1, 6) + struct.pack("<HHLL", COPYRIGHT, type, len(value), offset)
    return b"Exif\0\0II*\0\x08\0\0\0\2\0" + entries + bytes(4) + value


def test_a_gif_keeps_its_profile(shell):
    Path("in.gif").write_bytes(gif_with(b"ICCRGBG1012", ADOBE))
    copy(shell, "in.gif", "in.gif")
    assert b"ICCRGBG1012\xff" + ADOBE[:255] in Path("in.gif").read_bytes()
    copy(shell, "in.gif", "out.png")
    with Image.open("out.png") as out:
        assert (out.info["icc_profile"], out.convert("RGB").getpixel((0, 0))) == (ADOBE, GREEN)
    shell("run box in.gif -o web.gif --set size=1 --srgb")
    assert_allclose(pipe.load("web.gif")[0, 0], green_in_srgb(), atol=1)


def test_a_gif_keeps_its_gamma_and_xmp(shell):
    xmp = b"!\xff\x0bXMP DataXMP" + XMP + bytes([1, *range(255, -1, -1), 0])
    Path("in.gif").write_bytes(gif_with(b"ImageMagick", b"gamma=1")[:-1] + xmp + b";")
    copy(shell, "in.gif", "in.gif")
    assert xmp in Path("in.gif").read_bytes()
    copy(shell, "in.gif", "out.png")
    info = Image.open("out.png").info
    assert info["gamma"] == 1 and b"All mine" in info["xmp"] and b"GPS" not in info["xmp"]


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_a_bmp_keeps_its_profile(shell, mode):
    pixels = bytes([*GREEN[::-1], 9][: len(mode)]) * 4
    masks = (0xFF0000, 0xFF00, 0xFF, 0xFF000000)
    layout = struct.pack("<IiiHHI20x4I", 124, 4, 1, 1, 8 * len(mode), 3 * (mode == "RGBA"), *masks)
    header = layout + struct.pack("<4s52xII4x", b"DEBM", 124 + len(pixels), len(ADOBE))
    Path("in.bmp").write_bytes(struct.pack("<2s8xI", b"BM", 138) + header + pixels + ADOBE)
    copy(shell, "in.bmp", "in.bmp")
    assert Image.open("in.bmp").getpixel((3, 0)) == (*GREEN, 9)[: len(mode)]
    copy(shell, "in.bmp", "out.png")
    assert Image.open("out.png").info["icc_profile"] == ADOBE


@pytest.mark.parametrize("type", [2, 129], ids=["ASCII", "UTF-8"])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic", "jxl", "jp2"])
def test_exif_text_keeps_its_bytes(shell, suffix, type):
    Path("in.jpg").write_bytes(jpeg_with(0xE1, exif_with(type, NAME + b"\0")))
    copy(shell, "in.jpg", path := f"out.{suffix}")
    copy(shell, path, path)
    assert NAME + b"\0" in Path(path).read_bytes()


def test_exif_text_outlives_an_orientation_that_the_file_overrules(shell):
    turned = exif_with(2, NAME + b"\0")
    plain = turned.replace(b"\x12\x01", b"\x13\x01")
    Path("in.avif").write_bytes(coded("AVIF", exif=plain).replace(plain[6:], turned[6:]))
    images = pillow_heif.from_pillow(Image.new("RGB", (8, 6)))
    images.save("in.heic", exif=turned)
    for path, shape in (("in.avif", (6, 8, 3)), ("in.heic", (8, 6, 3))):
        copy(shell, path, path)
        assert NAME in Path(path).read_bytes() and pipe.load(path).shape == shape


@pytest.mark.parametrize("count", [3, 4])
def test_a_deep_avif_keeps_its_profile_and_metadata(shell, count):
    counts = np.random.default_rng(0).integers(0, 4096, (6, 8, count), np.uint16)
    pixels = np.rint(counts * (65535 / 4095)).astype(np.uint16)
    tags = [(COPYRIGHT, 2, 0, NAME), (700, 1, len(XMP), XMP)]
    tifffile.imwrite("in.tif", pixels, photometric="rgb", iccprofile=ADOBE, extratags=tags)
    copy(shell, "in.tif", "out.avif")
    copy(shell, "out.avif", "out.avif")
    info = Image.open("out.avif").info
    assert info["icc_profile"] == ADOBE and NAME in info["exif"] and b"All mine" in info["xmp"]
    assert_array_equal(imagecodecs.avif_decode(Path("out.avif").read_bytes()), counts)


@pytest.mark.parametrize("plays", [0, 1, 3])
def test_an_avif_keeps_its_count_of_plays(shell, plays):
    first, second = (Image.new("RGBA", (8, 6), (level,) * 4) for level in (50, 200))
    first.save("in.png", save_all=True, append_images=[second], duration=[70, 300], loop=plays)
    copy(shell, "in.png", "out.avif")
    milliseconds = find(Path("out.avif").read_bytes(), b"moov", b"trak", b"tkhd")[28:36]
    assert int.from_bytes(milliseconds) == (370 * plays or 2**64 - 1)
    copy(shell, "out.avif", "out.webp")
    assert Image.open("out.webp").info["loop"] == plays


def test_an_avif_is_cropped_as_it_says(shell, photo):
    """A property that libavif writes gives way to an aperture of 4 by 2 at the top left."""
    aperture = box(b"clap", struct.pack(">8i", 4, 1, 2, 1, -2, 1, -2, 1))
    Image.fromarray(photo).save(file := io.BytesIO(), "AVIF", icc_profile=bytes(28))
    data = file.getvalue().replace(box(b"colr", b"prof" + bytes(28)), aperture)
    table = find(find(data, b"meta")[4:], b"iprp", b"ipma")
    essential = table[:11] + bytes(each | 0x80 for each in table[11:])
    Path("in.avif").write_bytes(data.replace(table, essential))
    assert_array_equal(pipe.load("in.avif"), np.asarray(Image.open(file))[:2, :4])


def test_a_lossless_jpeg_xl_gives_its_profile_and_frame_times(shell):
    Path("in.jxl").write_bytes(JXL_WITH_PROFILE)
    assert "note" not in copy(shell, "in.jxl", "out.png")
    with Image.open("out.png") as out:  # A profile's first bytes tell when it was made.
        assert (out.info["icc_profile"][128:], out.getpixel((0, 0))) == (ADOBE[128:], GREEN)
    Path("in.jxl").write_bytes(JXL_ANIMATION)
    copy(shell, "in.jxl", "out.png")
    assert [each.info["duration"] for each in ImageSequence.Iterator(Image.open("out.png"))] == [70, 300]


def test_png_text_keeps_its_bytes_and_languages(shell):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"tEXt", label := b"Label\0" + NAME)
    chunks.add(b"tEXt", title := b"Title\0summer")
    chunks.add(b"iTXt", french := "Title\0\0\0fr\0Titre\0été".encode())
    Path("in.png").write_bytes(coded("PNG", pnginfo=chunks))
    copy(shell, "in.png", "in.png")
    assert all(each in Path("in.png").read_bytes() for each in (label, title, french))


@pytest.mark.parametrize("suffix", ["png", "ppm", "hdr", "gif"])
def test_comments_keep_their_bytes(shell, suffix):
    Path("in.jpg").write_bytes(jpeg_with(0xFE, b"Zo\xeb")[:9] + coded("JPEG", comment="two")[2:])
    copy(shell, "in.jpg", path := f"out.{suffix}")
    copy(shell, path, "out.jpg")
    assert (
        Image.open("out.jpg").info["comment"].decode("latin-1" if suffix != "png" else "utf-8") == "Zoë\ntwo"
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_photoshops_copyright_flag_is_kept(shell, suffix):
    Path("in.jpg").write_bytes(
        jpeg_with(0xED, b"Photoshop 3.0\0" + resource(1034, b"\1") + resource(1035, b"link"))
    )
    copy(shell, "in.jpg", f"between.{suffix}")
    copy(shell, f"between.{suffix}", "out.jpg")
    assert Image.open("out.jpg").info["photoshop"] == {1034: b"\1", 1035: b"link"}


def test_a_makers_segment_stays_in_place_and_leaves_a_copy(shell):
    Path("in.jpg").write_bytes(jpeg_with(0xE3, b"temperatures"))
    copy(shell, "in.jpg", "in.jpg")
    copy(shell, "in.jpg", "out.jpg")
    assert Image.open("in.jpg").app["APP3"] == b"temperatures" and "APP3" not in Image.open("out.jpg").app


def test_one_physical_size_is_adjusted(shell):
    tifffile.imwrite("in.ome.tif", np.zeros((6, 8), np.uint8), metadata={"PhysicalSizeX": 0.25})
    shell("run resize in.ome.tif -o out.ome.tif --size 4x2")
    with tifffile.TiffFile("out.ome.tif") as out:
        assert 'PhysicalSizeX="0.5"' in out.ome_metadata and 'PhysicalSizeY="0.75"' in out.ome_metadata


WEBP = coded("WebP", xmp=b"ab").replace(b"XMP ", b"C2PA")
UNKEPT = {
    "clipping paths": ("jpg", jpeg_with(0xED, b"Photoshop 3.0\0" + resource(2000, bytes(26)))),
    "data that follows": ("jpg", coded("JPEG") + b"a depth map"),
    "damaged EXIF": ("jpg", jpeg_with(0xE1, exif_with(2, NAME, offset=9999))),
    "'MGKIPTC0000' extension": ("gif", gif_with(b"MGKIPTC0000", b"\x1c")),
    "resolution dropped": ("gif", coded("GIF")[:12] + b"\x71" + coded("GIF")[13:]),
    "'C2PA' chunk": ("webp", WEBP),
    "'jhgm' box": (
        "jxl",
        imagecodecs.jpegxl_encode(np.zeros((6, 8), "u1"), usecontainer=True) + box(b"jhgm", b""),
    ),
    "extension area": ("tga", coded("TGA")[:-26] + b"\1" + coded("TGA")[-25:]),
    "only the first": ("ppm", coded("PPM") + b"P5 1 1 255 a"),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("loss", UNKEPT)
def test_what_is_not_kept_stops_overwriting(shell, loss):
    suffix, data = UNKEPT[loss]
    (path := Path(f"in.{suffix}")).write_bytes(data)
    assert loss in copy(shell, path, f"out.{suffix}")
    assert loss in copy(shell, path, path, status=1) and path.read_bytes() == data


@pytest.mark.parametrize("sidecar", ["in.pgw", "in.wld", "in.png.aux.xml"])
def test_a_map_is_not_moved_from_under_its_world_file(shell, sidecar):
    Path(sidecar).write_text("10\n0\n0\n-10\n5\n5\n")
    assert "beside it" not in copy(shell, "in.png", "in.png")
    assert "beside it" in copy(shell, "in.png", "out.png")
    assert "beside it" in shell("run resize in.png -o in.png --size 4x --overwrite", 1).err


@pytest.mark.parametrize("filter", ["grey", "rgb_to_hsv"])
def test_a_colour_filter_does_not_drop_a_band_in_silence(shell, filter):
    tifffile.imwrite("in.tif", np.ones((6, 8, 4), np.uint8), photometric="rgb", extrasamples=[0])
    assert "not all colours" in shell(f"run {filter} in.tif -o in.tif --overwrite", 1).err


@pytest.mark.parametrize("suffix", ["png", "bmp"])
@pytest.mark.parametrize("filter", ["grey", "colour_matrix --set matrix=[[0,1,0],[1,0,0],[0,0,1]]"])
def test_a_colour_filter_keeps_alpha(shell, photo, filter, suffix):
    pipe.save(path := f"in.{suffix}", np.dstack([photo, photo[..., 0]]))
    shell(f"run {filter} {path} -o {path} --overwrite")
    assert_array_equal(pipe.load(path)[..., -1], photo[..., 0])


@pytest.mark.parametrize("suffix", ["avif", "j2k"])
def test_colours_are_converted_where_one_form_of_a_format_holds_no_profile(shell, suffix):
    frames = np.full((1 + (suffix == "avif"), 6, 8, 3), GREEN, np.uint16) * 257
    data = bytes(imagecodecs.apng_encode(frames))
    PngImagePlugin.putchunk(chunk := io.BytesIO(), b"iCCP", b"a\0\0" + zlib.compress(ADOBE))
    Path("in.png").write_bytes(data[:33] + chunk.getvalue() + data[33:])
    copy(shell, "in.png", f"out.{suffix}")
    assert_allclose(pipe.load(f"out.{suffix}")[0, 0] / 257, green_in_srgb(), atol=2)


def test_a_bigtiffs_thumbnail_is_not_taken_for_damage(shell, photo):
    with tifffile.TiffWriter("in.tif", bigtiff=True) as tiff:
        tiff.write(photo, subifds=1, metadata=None)
        tiff.write(photo[::2, ::2], subfiletype=1, metadata=None)
    assert "damaged" not in copy(shell, "in.tif", "out.tif")
