"""Random files, written by the libraries, go through an identity filter. The libraries must read the same.

No code of `pipe.io` writes an input or reads a result here.
"""

import io
import random

import cv2
import imagecodecs
import numpy as np
import OpenEXR
import pillow_heif
import png
import pytest
import tifffile
import zarr
from PIL import Image, ImageOps, ImageSequence, IptcImagePlugin, PngImagePlugin, TiffImagePlugin

from tests.io.samples import ADOBE, CAMERA, GPS, GREY_PROFILE, XMP, camera_exif

SEEDS = range(12)


class Dice(random.Random):
    def shape(self):
        return self.randint(5, 20), self.randint(5, 20)

    def pixels(self, shape, dtype="u1", top=None):
        numbers, dtype = np.random.default_rng(self.getrandbits(32)), np.dtype(dtype)
        if dtype.kind in "bf":
            return numbers.random(shape) > 0.5 if dtype.kind == "b" else numbers.random(shape).astype(dtype)
        return numbers.integers(0, top or min(np.iinfo(dtype).max, 1 << 20), shape, dtype, endpoint=True)

    def image(self, mode, shape, is_smooth=False):
        if mode == "P":
            image = Image.fromarray(self.pixels(shape, top=15))
            image.putpalette(self.pixels(48).tobytes())
            return image
        if is_smooth:  # for a lossy format
            return self.image(mode, (1, 1)).resize(shape[::-1])
        dtype, rest = (
            {"1": "bool", "I;16": "u2"}.get(mode, "u1"),
            (len(mode),) * (mode in ("LA", "RGB", "RGBA")),
        )
        return Image.fromarray(self.pixels((*shape, *rest), dtype))

    def some(self, **options):
        return {key: value for key, value in options.items() if self.random() < 0.6}

    def tags(self, mode, turns=True):
        exif = camera_exif(self.randint(1, 8) if turns else 1).tobytes()
        return self.some(exif=exif, xmp=XMP, icc_profile=ADOBE if mode[0] in "RP" else GREY_PROFILE)

    def animation(self, mode, shape, is_smooth=False):
        count = self.choice([0, 1, 3])
        frames = [self.image(mode, shape, is_smooth) for _ in range(count)]
        times = [10 * self.randint(2, 50) for _ in range(count + 1)]
        options = {"save_all": True, "append_images": frames, "duration": times, "loop": self.randint(0, 3)}
        return options if frames else {}


def by_pillow(path):
    facts = []
    with Image.open(path) as file:
        for frame in ImageSequence.Iterator(file):
            is_turned = frame.getexif().get(274, 1) > 4  # Loading a TIFF's page removes the tag.
            frame.load()
            exif, info, upright = frame.getexif(), frame.info, ImageOps.exif_transpose(frame)
            dpi = (exif.get(282, 1), exif.get(283, 1)) if file.format == "TIFF" else info.get("dpi", (1, 1))
            dpi = dpi[::-1] if is_turned else dpi
            is_stated = file.format != "JPEG" or info.get("jfif_unit")
            is_indexed = frame.mode == "P" and file.format in ("PNG", "TIFF", "BMP", "TGA")
            facts.append(
                {
                    "pixels": np.asarray(upright.convert("RGBA") if frame.mode != "I;16" else upright),
                    "indices": np.asarray(upright) if is_indexed else None,
                    "one bit": frame.mode == "1",
                    "dpi": tuple(round(float(each)) for each in dpi) if is_stated else None,
                    "camera": (
                        exif.get(271),
                        exif.get(33432),
                        dict(exif.get_ifd(0x8769)),
                        dict(exif.get_ifd(0x8825)),
                    ),
                    "time": (info.get("duration"), info.get("loop"))
                    if getattr(file, "is_animated", 0)
                    else None,
                    "iptc": IptcImagePlugin.getiptcinfo(frame),
                    **{key: info.get(key) for key in ("icc_profile", "xmp", "gamma", "Title")},
                    "comment": None if facts else info.get("comment"),
                }
            )
    return facts


def make_png(dice, path):
    mode, shape = dice.choice(["1", "L", "LA", "P", "RGB", "RGBA", "I;16"]), dice.shape()
    options, text = dice.tags(mode) | dice.some(dpi=(300, 150)), PngImagePlugin.PngInfo()
    text.add_itxt("Title", "Größe 图")
    if xmp := options.pop("xmp", None):
        text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    if "icc_profile" not in options:
        text.add(b"gAMA", dice.choice([100000, 55556]).to_bytes(4))
    options |= dice.animation(mode, shape) if mode in ("RGB", "RGBA") else {}
    dice.image(mode, shape).save(path, pnginfo=text, **options)


def make_deep_png(dice, path):
    (height, width), count = dice.shape(), dice.randint(1, 4)
    writer = png.Writer(
        width,
        height,
        greyscale=count < 3,
        alpha=count % 2 == 0,
        bitdepth=16,
        **dice.some(gamma=1.0, interlace=True),
    )
    with open(path, "wb") as file:
        writer.write(file, dice.pixels((height, width * count), "u2").tolist())


def by_pypng(path):
    *_, rows, info = png.Reader(filename=path).read()
    return [
        {"pixels": np.array(list(rows)), **{key: info.get(key) for key in ("bitdepth", "planes", "gamma")}}
    ]


def make_jpeg(dice, path):
    mode = dice.choice(["L", "RGB"])
    iptc = b"\x1c\x02\x74\0\x04(c) "
    block = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + len(iptc).to_bytes(4) + iptc + b"\0"
    extra = b"\xff\xed" + (len(block) + 2).to_bytes(2) + block
    options = dice.tags(mode) | dice.some(dpi=(300, 150), comment=b"hello", progressive=True, extra=extra)
    dice.image(mode, dice.shape(), True).save(path, **options)


def make_webp(dice, path):
    mode, shape = dice.choice(["RGB", "RGBA"]), dice.shape()
    dice.image(mode, shape).save(path, lossless=True, **dice.tags(mode), **dice.animation(mode, shape))


def make_avif(dice, path):
    mode, shape = dice.choice(["RGB", "RGBA"]), dice.shape()
    frames = dice.animation(mode, shape, True)  # Pillow crashes on writing one that is turned.
    dice.image(mode, shape, True).save(path, **dice.tags(mode, turns=not frames), **frames)


def make_heic(dice, path):
    mode = dice.choice(["RGB", "RGBA"])
    pillow_heif.from_pillow(dice.image(mode, (16, 24), True)).save(path, **dice.tags(mode, turns=False))


def by_libheif(path):
    image = pillow_heif.open_heif(path)
    exif = Image.Exif()
    exif.load(image.info["exif"] or b"")
    tags = {key: image.info.get(key) for key in ("icc_profile", "xmp")}
    return [{"pixels": np.array(image), "camera": (exif.get(271), dict(exif.get_ifd(0x8769))), **tags}]


def make_gif(dice, path):
    shape = dice.shape()
    options = dice.animation("P", shape) or dice.some(transparency=3)
    dice.image("P", shape).save(path, **options, **dice.some(comment=b"hello"))


def by_pillow_as_shown(path):
    """The colour of a GIF's clear pixel means nothing."""
    return [each | {"pixels": each["pixels"] * (each["pixels"][..., 3:] > 0)} for each in by_pillow(path)]


def make_bmp(dice, path):
    dice.image(dice.choice(["1", "L", "P", "RGB"]), dice.shape()).save(path, dpi=(dice.randint(50, 600), 96))


def make_tga(dice, path):
    image = dice.image(dice.choice(["L", "LA", "P", "RGB", "RGBA"]), dice.shape())
    image.save(path, **dice.some(compression="tga_rle", orientation=1))


def make_pages(dice, path):
    """Each page has its own size, mode and tags."""
    with open(path, "w+b") as file, TiffImagePlugin.AppendingTiffWriter(file) as pages:
        for number in range(dice.randint(1, 4)):
            mode = dice.choice(["1", "L", "P", "RGB", "RGBA", "I;16"])
            options = dice.tags(mode) | dice.some(dpi=(204, 98))
            options.pop("xmp", None)
            if "exif" not in options:
                options["compression"] = "group4" if mode == "1" else "tiff_lzw"
            elif number:  # Pillow appends a page with wrong offsets to its inner directories.
                (flat := Image.Exif()).load(options["exif"])
                del flat[CAMERA], flat[GPS]
                options["exif"] = flat
            dice.image(mode, dice.choice([(6, 8), (8, 6), (3, 4)])).save(pages, "TIFF", **options)
            pages.newFrame()


def make_stack(dice, path):
    kind = dice.choice(["imagej", "ome", "shaped"])
    axes = "".join(
        axis for axis in ("TZC" if kind == "imagej" else dice.sample("TZC", 3)) if dice.random() < 0.6
    )
    dtype = dice.choice(["u1", "u2", "f4"] + ["i2", "f8", "i4"] * (kind != "imagej"))
    pixels = dice.pixels((*(dice.randint(2, 5) for _ in axes), *dice.shape()), dtype)
    own = {
        "imagej": {"spacing": 2.5, "unit": "um", "finterval": 0.1, "Info": "a note"},
        "ome": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2.0, "Name": "cells"},
        "shaped": {"exposure": [1, 2]},
    }[kind]
    options = dice.some(resolution=(4, 2), byteorder=">", compression="zlib")
    metadata = own | {"axes": axes + "YX"}
    tifffile.imwrite(
        path,
        pixels,
        imagej=kind == "imagej",
        ome=kind == "ome",
        photometric="minisblack",
        metadata=metadata,
        **options,
    )


def make_bands(dice, path):
    kinds = [dice.choice(["unspecified", "unassalpha"]), *["unspecified"] * dice.randint(0, 3)][
        :: dice.choice([1, -1])
    ]
    photometric, planar = dice.choice(["rgb", "minisblack"]), dice.choice(["contig", "separate"])
    pixels = dice.pixels(
        (*dice.shape(), len(kinds) + (3 if photometric == "rgb" else 1)), dice.choice(["u1", "u2", "f4"])
    )
    place = [(33550, "d", 3, (30, 20, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)), (42113, "s", 0, "0")]
    options = dice.some(
        extratags=place, description="a caption", tile=(16, 16), bigtiff=True, datetime="2020:01:02 03:04:05"
    )
    stored = pixels if planar == "contig" else np.moveaxis(pixels, -1, 0)
    tifffile.imwrite(
        path,
        stored,
        photometric=photometric,
        planarconfig=planar,
        extrasamples=kinds,
        metadata=None,
        **options,
    )


def by_tifffile(path):
    with tifffile.TiffFile(path) as file:
        (series,), page = file.series, file.pages.first
        own = file.imagej_metadata or (file.shaped_metadata or [{}])[0]
        if file.is_ome:
            image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
            own = {key: value for key, value in image["Pixels"].items() if key != "TiffData"} | {
                "Name": image["Name"]
            }
        tags = {code: page.tags.valueof(code) for code in (262, 282, 283, 306, 338, 33550, 33922, 42113)}
        caption = None if own else page.description
        return [{"pixels": series.asarray(), "axes": series.axes, "own": own, "caption": caption, **tags}]


def make_zarr(dice, path):
    names = [*dice.sample(["t", "z", "c"], dice.randint(0, 3)), "y", "x"]
    pixels = dice.pixels(
        (*(dice.randint(1, 3) for _ in names[:-2]), *dice.shape()), dice.choice(["u1", "i2", "f4"])
    )
    if dice.random() < 0.5:
        order = dice.sample(range(len(names)), len(names))
        zarr.create_array(
            path,
            data=pixels.transpose(order),
            dimension_names=[names[i] for i in order],
            attributes={"unit": "K"},
        )
        return
    axes = [{"name": name * 2, "type": {"t": "time", "c": "channel"}.get(name, "space")} for name in names]
    level = {"path": "s0", "coordinateTransformations": [{"type": "scale", "scale": [0.5] * len(names)}]}
    image, version = {"multiscales": [{"axes": axes, "datasets": [level]}]}, dice.choice([2, 3])
    group = zarr.create_group(path, zarr_format=version, attributes={"ome": image} if version == 3 else image)
    group.create_array("s0", data=pixels)


def by_zarr(path):
    node = zarr.open(path, mode="r")
    array = node["s0"] if isinstance(node, zarr.Group) else node
    names = getattr(array.metadata, "dimension_names", None)
    return [
        {
            "pixels": array[...],
            "names": names,
            "attributes": dict(node.attrs),
            "version": array.metadata.zarr_format,
        }
    ]


def make_exr(dice, path):
    shape, names = dice.shape(), dice.choice(["Y", "RGB", "RGBA", "RGBAZ", "Z", "UV"])
    planes = {name: dice.pixels(shape, "f4" if name == "Z" else dice.choice(["f2", "f4"])) for name in names}
    corner = np.int32([dice.randint(-5, 5), dice.randint(-5, 5)])
    window = (corner, corner + np.int32(shape[::-1]) - 1)
    points = (0.713, 0.293, 0.165, 0.83, 0.128, 0.044, 0.32168, 0.33767)
    header = dice.some(owner="someone", dataWindow=window) | (
        dice.some(chromaticities=points) if "R" in names else {}
    )
    OpenEXR.File(header, planes).write(path)


def by_openexr(path):
    part = OpenEXR.File(path, separate_channels=True).parts[0]
    header = {
        key: str(part.header.get(key)) for key in ("owner", "dataWindow", "displayWindow", "chromaticities")
    }
    return [
        {"pixels": channel.pixels, "name": name, **header} for name, channel in sorted(part.channels.items())
    ]


def coded(encode, dtypes, counts):
    def make(dice, path):
        dtype, bits = dice.choice(dtypes)
        pixels = dice.pixels((*dice.shape(), dice.choice(counts)), dtype, bits and 2**bits - 1)
        with open(path, "wb") as file:
            file.write(encode(pixels[..., 0] if pixels.shape[2] == 1 else pixels, bits))

    return make


def decoded(decode):
    return lambda path: [{"pixels": decode(np.fromfile(path, np.uint8))}]


def as_npy(pixels, _bits):
    np.save(file := io.BytesIO(), pixels)
    return file.getvalue()


def by_opencv(suffix, dtypes, counts):
    make = coded(lambda pixels, _: cv2.imencode(suffix, pixels)[1], dtypes, counts)
    return suffix, make, decoded(lambda data: cv2.imdecode(data, cv2.IMREAD_UNCHANGED)), 0


DEPTHS, FLOATS, ANY = [("u1", 8), ("u2", 12), ("u2", 16)], [("f4", None)], [1, 2, 3, 4]
JXL = coded(
    lambda pixels, bits: imagecodecs.jpegxl_encode(pixels, lossless=True, bitspersample=bits),
    DEPTHS + FLOATS,
    ANY,
)
JP2 = coded(
    lambda pixels, bits: imagecodecs.jpeg2k_encode(
        pixels, codecformat="jp2", bitspersample=bits, planar=False
    ),
    DEPTHS,
    ANY,
)
DEEP_AVIF = coded(
    lambda pixels, bits: imagecodecs.avif_encode(pixels, 100, bitspersample=bits),
    [("u2", 10), ("u2", 12)],
    [3, 4],
)
KINDS = {  # the extension, the writer, the reader, and the levels by which a lossy format may differ
    "png": (".png", make_png, by_pillow, 0),
    "deep png": (".png", make_deep_png, by_pypng, 0),
    "jpeg": (".jpg", make_jpeg, by_pillow, 3),
    "webp": (".webp", make_webp, by_pillow, 0),
    "avif": (".avif", make_avif, by_pillow, 3),
    "deep avif": (".avif", DEEP_AVIF, decoded(imagecodecs.avif_decode), 0),
    "heic": (".heic", make_heic, by_libheif, 3),
    "gif": (".gif", make_gif, by_pillow_as_shown, 0),
    "bmp": (".bmp", make_bmp, by_pillow, 0),
    "tga": (".tga", make_tga, by_pillow, 0),
    "tiff pages": (".tif", make_pages, by_pillow, 0),
    "tiff stack": (".tif", make_stack, by_tifffile, 0),
    "tiff bands": (".tif", make_bands, by_tifffile, 0),
    "zarr": (".zarr", make_zarr, by_zarr, 0),
    "exr": (".exr", make_exr, by_openexr, 0),
    "jxl": (".jxl", JXL, decoded(imagecodecs.jpegxl_decode), 0),
    "jp2": (".jp2", JP2, decoded(imagecodecs.jpeg2k_decode), 0),
    "pnm": by_opencv(".pnm", [("u1", 8), ("u2", 16)], [1, 3]),
    "pfm": by_opencv(".pfm", FLOATS, [1, 3]),
    "hdr": by_opencv(".hdr", FLOATS, [3]),
    "npy": (".npy", coded(as_npy, DEPTHS + FLOATS, ANY), decoded(lambda data: np.load(io.BytesIO(data))), 0),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_an_identity_filter_keeps_pixels_and_meaning(shell, kind, seed):
    suffix, make, read, levels = KINDS[kind]
    make(Dice(f"{kind} {seed}"), path := f"image{suffix}")
    before = read(path)
    shell(f"run box {path} -o {path} --overwrite --set size=1")  # In place, any loss is an error.
    after = read(path)
    assert len(after) == len(before)
    for old, new in zip(before, after):
        pixels, expected = new.pop("pixels"), old.pop("pixels")
        np.testing.assert_allclose(pixels, expected, rtol=0, atol=levels, strict=True)
        np.testing.assert_equal(new, old)
