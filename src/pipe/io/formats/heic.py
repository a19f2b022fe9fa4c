"""HEIC, through pillow-heif, which is an extra. libheif turns the pixels upright itself."""

from dataclasses import replace
from importlib.util import find_spec
from typing import Any, BinaryIO

import numpy as np

from pipe.io.colour import ColourSpace
from pipe.io.options import Reading, Unsupported, Writing
from pipe.io.picture import Document, Loss, Picture
from pipe.io.samples import channels, size_of, stretch, unstretch
from pipe.io.tags import embedding
from pipe.io.tags.metadata import Metadata

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def _library() -> Any:
    if not find_spec("pillow_heif"):
        raise Unsupported("without the `heic` extra, HEIC", "run: pip install pillow-heif")
    import pillow_heif

    return pillow_heif


def read(file: BinaryIO, reading: Reading) -> Document:
    images = _library().open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    wanted = sorted(images, key=lambda image: not image.info["primary"])[: reading.most]
    reading.check(sum(image.size[0] * image.size[1] for image in wanted))
    return Document([_picture(image, reading) for image in wanted], "views")


def _picture(image: Any, reading: Reading) -> Picture:
    info, counts = image.info, np.array(image)[:, : image.size[0]]
    largest = 2 ** info["bit_depth"] - 1
    if info.get("aux") or info.get("depth_images"):
        reading.notes.append(Loss("its HDR gain map or depth map is not kept"))
    if info.get("content_light_level") or info.get("mastering_display_colour_volume"):
        reading.notes.append(Loss("its HDR light levels are not kept"))
    if len(set(info.get("pixel_aspect_ratio", ()))) > 1:
        reading.notes.append(Loss("its pixels' shape is not kept"))
    if info.get("metadata"):
        reading.notes.append(Loss("its metadata other than EXIF and XMP is not kept"))
    picture = Picture.of(counts if reading.raw else stretch(counts, largest), largest=largest)
    if points := info.get("nclx_profile"):
        primaries, transfer = points["color_primaries"], points["transfer_characteristics"]
        if primaries > 2 or transfer not in (1, 2, 13):
            picture = replace(picture, colour=ColourSpace(code_points=(primaries, transfer, 1)))
    metadata = Metadata(embedding.parse_exif(info.get("exif"), reading.notes), info.get("xmp"))
    picture = replace(picture, premultiplied=image.premultiplied_alpha)
    return embedding.described(picture, metadata, info.get("icc_profile"))


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    images = _library().HeifFile()
    for picture in document.pictures:
        pixels, mode = picture.pixels, _MODES[channels(picture.pixels)]
        if pixels.dtype == np.uint16:
            bits = 12 if picture.largest == 4095 else 10
            if picture.largest != 2**bits - 1:
                writing.notes.append(Loss("16 bits rounded to 10: HEIC holds no more"))
            pixels, mode = unstretch(pixels, 2**bits - 1), f"{mode};{bits}"
        info = images.add_frombytes(mode, size_of(pixels), pixels.tobytes()).info
        info |= {"exif": embedding.exif_block(picture, writing.notes) or None, "xmp": picture.metadata.xmp}
        if picture.colour and picture.colour.code_points:
            primaries, transfer, _ = picture.colour.code_points
            info["nclx_profile"] = {
                "color_primaries": primaries,
                "transfer_characteristics": transfer,
                "matrix_coefficients": 6,
                "full_range_flag": 1,
            }
        elif profile := embedding.profile_block(picture):
            info["icc_profile"] = profile
    images.save(file, quality=writing.quality or 95)
