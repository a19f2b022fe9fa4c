import subprocess
import sys

import numpy as np
import png
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from pipe.errors import InputError, LimitError
from pipe.io import load, save
from pipe.io.pillow import pixels


def noise(*shape, dtype=np.uint8, top=None):
    return np.random.default_rng(0).integers(0, top or np.iinfo(dtype).max, shape, dtype, endpoint=True)


def assert_same(got, expected):
    assert_array_equal(got, expected, strict=True)
    assert got.flags.c_contiguous and got.flags.writeable


@pytest.fixture
def path(tmp_path):
    """No extension: the content decides."""
    return tmp_path / "image"


def write_png(path, rows, **options):
    with path.open("wb") as file:
        png.Writer(rows.shape[1], len(rows), **options).write(file, rows.reshape(len(rows), -1).tolist())


@pytest.mark.parametrize("interlace", [False, True])
@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_png(path, caplog, count, bits, interlace):
    image = noise(9, 11, count, dtype=np.dtype(f"uint{bits}"))
    write_png(path, image, bitdepth=bits, greyscale=count < 3, alpha=count in (2, 4), interlace=interlace)
    assert_same(load(path), image.squeeze())
    assert not caplog.records


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 16])
def test_grey_png_with_a_transparent_value(path, bits):
    dtype = np.uint16 if bits == 16 else np.uint8
    full, top = np.iinfo(dtype).max, 2**bits - 1
    write_png(path, np.array([[0, 1, top - 1]]), bitdepth=bits, greyscale=True, transparent=1)
    assert_same(load(path), np.array([[[0, full], [full // top, 0], [full - full // top, full]]], dtype))


def test_one_bit_png_gives_real_bools(path):
    write_png(path, np.array([[0, 1]]), bitdepth=1, greyscale=True)
    assert load(path).dtype == bool
    assert load(path).tobytes() == b"\0\1"


@pytest.mark.parametrize("palette", [[(1, 2, 3), (9, 8, 7)], [(1, 2, 3, 40), (9, 8, 7, 255)]])
def test_palette_png(path, palette):
    write_png(path, np.array([[1, 0]]), bitdepth=2, palette=palette)
    assert_same(load(path), np.uint8([palette[::-1]]))


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_orientation(path, format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(noise(5, 8, 3)).save(path, format, exif=exif)
    with Image.open(path) as image:
        assert_same(load(path), np.asarray(ImageOps.exif_transpose(image)))


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_progressive_jpeg(path, mode):
    colour = Image.new("RGB", (16, 8), (200, 100, 30)).convert(mode)
    colour.save(path, "JPEG", progressive=True, quality=100)
    expected = np.asarray(colour.convert("L" if mode == "L" else "RGB"))
    assert load(path).shape == expected.shape
    assert np.abs(load(path).astype(int) - expected).max() <= 1


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i2", "f2", "f4", "f8"])
@pytest.mark.parametrize("options", [{}, {"tile": (16, 16), "compression": "zlib"}, {"compression": "lzw"}])
@pytest.mark.parametrize("planar", [False, True])
def test_tiff(path, dtype, options, planar):
    image = noise(20, 35, 3, dtype=np.uint16).astype(dtype) if "f" not in dtype else noise(20, 35, 3) / 7
    image = image.astype(dtype)
    stored, layout = (image.transpose(2, 0, 1), "separate") if planar else (image, "contig")
    tifffile.imwrite(path, stored, photometric="rgb", planarconfig=layout, **options)
    assert_same(load(path), image.astype(image.dtype.newbyteorder("=")))


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("P", None), ("CMYK", None), ("YCbCr", "jpeg"), ("YCbCr", "tiff_lzw"), ("LAB", None)],
)
def test_tiff_colour_spaces(path, mode, compression):
    source = Image.new("RGB", (16, 16), (204, 102, 51)).convert(mode)
    source.save(path, "TIFF", compression=compression)
    expected = np.asarray(source.convert("RGB"))
    if mode == "1":
        assert_same(load(path), expected[..., 0] > 0)
    else:
        assert np.abs(load(path).astype(int) - expected).max() <= (2 if mode == "YCbCr" else 0)


def test_tiff_with_a_deep_palette_and_alpha(path):
    image = Image.fromarray(np.uint8([[[0, 255], [1, 51]]]))
    colormap = (np.arange(768) * 7 + 1).tolist()
    image.save(path, "TIFF", tiffinfo={320: colormap})
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["PhotometricInterpretation"].overwrite(3)
    assert_same(load(path), np.uint16([[[1, 1793, 3585, 65535], [8, 1800, 3592, 51 * 257]]]))


def test_tiff_where_zero_is_white(path):
    tifffile.imwrite(path, np.uint8([[0, 55]]), photometric="miniswhite")
    assert_same(load(path), np.uint8([[255, 200]]))


def test_tiff_with_premultiplied_alpha(path):
    tifffile.imwrite(
        path, np.uint8([[[10, 20, 51, 51], [0] * 4]]), photometric="rgb", extrasamples=["assocalpha"]
    )
    assert_same(load(path), np.uint8([[[50, 100, 255, 51], [0] * 4]]))


def test_tiff_pages_and_microscope_channels(path):
    stack = noise(5, 6, 7)
    tifffile.imwrite(path, stack, photometric="minisblack", metadata=None)
    assert_same(load(path), stack[..., None])
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "CYX"})
    assert_same(load(path), stack.transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"P1\n# note\n2 1\n1 0\n", np.array([[False, True]])),
        (b"P4 2 1\n\x80", np.array([[False, True]])),
        (b"P2 3 1 15\n0 1 15\n", np.uint8([[0, 17, 255]])),
        (b"P3\r\n1 1\r\n255\r\n1 2 3\r\n", np.uint8([[[1, 2, 3]]])),
        (b"P2\r# note\r2 1\r255\r1 # 9\r2\r", np.uint8([[1, 2]])),
        (b"\xef\xbb\xbfP2#note\n2 1 255 1 2", np.uint8([[1, 2]])),
        (b"P5\r\n2 1\r\n255\r\n\1\2", np.uint8([[1, 2]])),
        (b"P5\r2 1\r255\r\n\2", np.uint8([[10, 2]])),
        (b"P5 2 1 255\n\n ", np.uint8([[10, 32]])),
        (b"P5 2 1 1023\n\0\0\x03\xff", np.uint16([[0, 65535]])),
        (b"P6 1 1 65535\n\1\2\3\4\5\6", np.uint16([[[0x102, 0x304, 0x506]]])),
        (b"#?RGBE\n\n+Y 2 +X 1\n\x80\x40\0\x81\x80\0\0\x83", np.float32([[[4, 0, 0]], [[1, 0.5, 0]]])),
    ],
)
def test_pnm_and_hdr(path, data, expected):
    path.write_bytes(data)
    assert_same(load(path), expected)


def test_an_animation_gives_its_first_frame(path):
    red, blue = Image.new("RGB", (2, 1), "red"), Image.new("RGB", (2, 1), "blue")
    red.save(path, "GIF", save_all=True, append_images=[blue])
    assert_same(load(path), np.asarray(red))
    assert_same(load(path, page=1), np.asarray(blue))


def test_a_tiffs_thumbnail_is_not_its_image(path):
    def write(image, photometric):
        with tifffile.TiffWriter(path) as file:
            file.write(noise(2, 2, 3), subfiletype=1, subifds=1, metadata=None)
            file.write(image, photometric=photometric, metadata=None)

    write(noise(6, 7, 3), "rgb")
    assert_same(load(path), noise(6, 7, 3))
    write(noise(6, 7), "cfa")
    with pytest.raises(InputError, match="camera's raw file"):
        load(path)


@pytest.mark.parametrize("kept", [0.02, 0.5, 0.95])
@pytest.mark.parametrize(
    "name",
    [
        "png",
        "16.png",
        "jpg",
        "tif",
        "webp",
        "bmp",
        "gif",
        "ppm",
        "hdr",
        "npy",
        "avif",
        "heic",
        "jxl",
        "jp2",
        "exr",
        "tga",
        "pfm",
    ],
)
def test_truncated(tmp_path, name, kept):
    path = tmp_path / f"cut.{name}"
    save(
        path, noise(40, 50, 3).astype({"hdr": "f4", "exr": "f4", "pfm": "f4", "16.png": "u2"}.get(name, "u1"))
    )
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match=rf"cut\.{name}.*truncated"):
        load(path)


def test_tiff_cut_between_pages(path):
    with tifffile.TiffWriter(path) as tiff:
        for page in noise(3, 8, 8):
            tiff.write(page, metadata=None)
    with tifffile.TiffFile(path) as tiff:
        end = tiff.pages[2].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(InputError, match="truncated"):
        load(path)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "folder"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_text("BMW service history, 2019"), "not an image"),
    ],
)
def test_no_image(tmp_path, make, cause):
    make(tmp_path / "a.png")
    with pytest.raises(InputError, match=rf"a\.png: .*{cause}"):
        load(tmp_path / "a.png")


@pytest.mark.parametrize(
    "suffix", ["png", "jpg", "tif", "bmp", "gif", "ppm", "hdr", "avif", "jxl", "jp2", "tga"]
)
def test_the_limit_on_pixels_is_ours_alone(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"big.{suffix}"
    save(path, np.zeros((10, 10, 3), "f4" if suffix == "hdr" else "u1"))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(LimitError, match=r"big\..*max_pixels=100"):
        load(path, max_pixels=99)
    assert load(path, max_pixels=100).shape == load(path, max_pixels=None).shape
    assert Image.MAX_IMAGE_PIXELS == 10


def test_webp_has_two_limits(tmp_path, monkeypatch):
    save(tmp_path / "big.webp", noise(10, 10, 3))
    with pytest.raises(LimitError, match="max_pixels=100"):
        load(tmp_path / "big.webp", max_pixels=99)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(LimitError, match="MAX_IMAGE_PIXELS"):
        load(tmp_path / "big.webp")


@pytest.mark.parametrize("mode", ["P", "RGBX", "CMYK", "HSV"])
def test_a_pillow_image_gives_its_colours(mode):
    image = Image.new("RGB", (2, 1), (255, 0, 0))
    assert_array_equal(pixels(image.convert(mode)), np.asarray(image), strict=True)


def test_a_big_endian_pillow_image():
    assert_array_equal(pixels(Image.frombytes("I;16B", (1, 1), b"\1\2")), np.uint16([[0x102]]), strict=True)


def test_importing_loads_no_codec():
    code = "import sys, pipe.io; print(*{'PIL', 'imagecodecs', 'tifffile', 'netpbmfile'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
