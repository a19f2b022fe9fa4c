"""JPEG and MPO. imagecodecs decodes grey and RGB of any depth, with no copy; Pillow does the rest."""

import io
import re
import struct
from dataclasses import replace
from typing import Any, BinaryIO

import imagecodecs

from pipe.io import pillow
from pipe.io.options import Reading, Unsupported, Writing
from pipe.io.picture import Document, Loss, Picture, Resolution, affine
from pipe.io.samples import stretch
from pipe.io.tags import embedding, photoshop
from pipe.io.tags.metadata import Metadata

_FRAME = re.compile(rb"\xff[\xc0-\xc3\xc5-\xc7\xc9-\xcb\xcd-\xcf\xf7]")
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_UNREAD_FRAMES = {0xF7: "JPEG-LS"} | dict.fromkeys(b"\xc5\xc6\xc7\xcd\xce\xcf", "hierarchical JPEG")
_END = b"\xff\xd9"
_VIDEO = re.compile(rb"ftyp(mp4|iso|qt )")
_MOST_SEGMENT_BYTES = 65500
_AUXILIARY = re.compile(rb"hdrgm:|HDRGainMap|AuxiliaryImageType|urn:iso:std:iso:ts:21496")
_ATTACHMENTS = {
    "its HDR gain map or depth map is not kept": re.compile(_AUXILIARY.pattern + rb"|GDepth:"),
    "its motion photo's video is not kept": re.compile(rb"(MotionPhoto|MicroVideo)(=.|>)1"),
    "its extended XMP data is not kept": re.compile(rb"^http://ns.adobe.com/xmp/extension/"),
    "its content credentials are not kept": re.compile(rb"^JP.{10}jumb", re.DOTALL),
}
_UNDERSTOOD = re.compile(
    rb"JF(IF|XX)|AVI1|Exif\0|http://ns.adobe.com/x|ICC_PROFILE|MPF\0|FPXR|urn:iso|JP|Photoshop 3|Adobe|Ducky"
)
"""The starts of segments that are read, or noted, or only tell how the old file was coded."""
_PHOTOSHOP = b"Photoshop 3.0\0"


def read(file: BinaryIO, reading: Reading) -> Document:
    data = file.read()
    frame = _frame_header(data)
    if kind := _UNREAD_FRAMES.get(data[frame + 1]):
        raise Unsupported(kind)
    bits, height, width = struct.unpack_from(">BHH", data, frame + 4)
    reading.check(width * height)
    # Pillow refuses any other depth, and is needed only for the metadata.
    header = data if bits == 8 else data[: frame + 4] + b"\x08" + data[frame + 5 :]
    with pillow.allowing(width * height):
        image = pillow.open_image("Jpeg", io.BytesIO(header), reading)
    if image.mode == "CMYK" and bits != 8:
        raise Unsupported("CMYK JPEG of over 8 bits")
    attachments = [note for note, pattern in _ATTACHMENTS.items() if _says(image, pattern)]
    if not attachments and not data.rstrip(b"\0\xff\r\n ").endswith(_END):  # Phones append all sorts.
        attachments.append(
            f"the {'video' if _VIDEO.search(data) else 'data'} that follows its image is not kept"
        )
    reading.notes.extend(map(Loss, attachments))
    pictures, count = [], 0
    for index in _views(image, reading.notes)[: reading.most]:
        image.seek(index)
        if index and _says(image, _AUXILIARY):
            reading.notes.append(Loss(next(iter(_ATTACHMENTS))))
            continue
        reading.check(count := count + image.width * image.height)
        pictures.append(_picture(image, data[image.offset :] if index else data, 2**bits - 1, reading))
    return Document(pictures, "views")


def _frame_header(data: bytes) -> int:
    """Where the segment that gives the depth and the size starts."""
    start = 2
    while segment := _SEGMENT.search(data, start):
        if _FRAME.match(segment[0]):
            return segment.start()
        start = segment.end() + int.from_bytes(data[segment.end() : segment.end() + 2])
    raise EOFError("it has no frame")


def _says(image: Any, pattern: re.Pattern[bytes]) -> bool:
    return any(pattern.search(content) for _, content in image.applist)


def _views(image: Any, notes: list[str]) -> list[int]:
    """The frames of an MPO that are not previews."""
    if image.format != "MPO":
        return [0]
    kinds = [entry["Attribute"]["MPType"] for entry in image.mpinfo[0xB002]]
    if any(kind.startswith("Multi-Frame") for kind in kinds):
        notes.append(
            Loss("its images are kept, but not the mark that makes them a stereo pair or a panorama")
        )
    return [index for index, kind in enumerate(kinds) if index == 0 or "Thumbnail" not in kind]


def _picture(image: Any, data: bytes, largest: int, reading: Reading) -> Picture:
    decoded, factor = None, _factor(image, reading) if largest == 255 and not image.tell() else 1
    if factor > 1:
        image.draft(None, (image.width // factor, image.height // factor))
        image.decodermaxblock = len(data)  # libjpeg is quicker with all of its input at hand.
    elif image.mode != "CMYK":
        if data.rfind(_END, _frame_header(data)) < 0:  # libjpeg would fill the rest with grey
            raise EOFError("pixels are missing")
        decoded = imagecodecs.jpeg8_decode(data)
        decoded = decoded if reading.raw else stretch(decoded, largest)
    if image.info.get("jfif_unit") not in (1, 2):
        image.info.pop("dpi", None)  # Pillow makes one up if EXIF has none.
    picture = pillow.picture_of(image, reading, decoded)
    across, down = image.info.get("jfif_density", (1, 1))
    if picture.resolution is None and across != down and across and down:
        shape = replace(picture, resolution=Resolution(across, down, 1)).moved(picture.transform)
        picture = replace(picture, resolution=shape.resolution)
    picture = picture.moved(affine(factor, 0, 0, 0, factor, 0))
    return replace(picture, largest=largest, metadata=_with_segments(picture.metadata, image, reading.notes))


def _with_segments(metadata: Metadata, image: Any, notes: list[str]) -> Metadata:
    comments = [content for name, content in image.applist if name == "COM"]
    parts = [
        content.removeprefix(_PHOTOSHOP) for _, content in image.applist if content.startswith(_PHOTOSHOP)
    ]
    others = tuple(
        (0xFFE0 + int(name[3:]), content)
        for name, content in image.applist
        if name != "COM" and not _UNDERSTOOD.match(content)
    )
    metadata = replace(metadata, comment=b"\n".join(comments) or None, segments=others)
    return photoshop.added(metadata, photoshop.resources(b"".join(parts)), notes)


def _factor(image: Any, reading: Reading) -> int:
    """How many times smaller libjpeg is to decode it. Only what divides both sides keeps pixels in place."""
    if reading.spare_factor is None or image.mode == "CMYK":
        return 1
    most = min(reading.spare_factor(*image.size), reading.spare_factor(*image.size[::-1]))
    return next((n for n in (8, 4, 2) if n <= most and image.width % n == image.height % n == 0), 1)


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    first, *others = document.pictures
    views = [pillow.image_of(picture) for picture in others]
    for view, picture in zip(views, others):
        view.encoderinfo = _options(picture, writing)
    options = _options(first, writing)
    if views:
        if options.pop("extra"):  # Pillow puts the index of the views there.
            writing.notes.append(
                Loss("IPTC data and makers' segments dropped: a JPEG of several images holds none")
            )
        options |= {"save_all": True, "append_images": views}
    pillow.image_of(first).save(file, "MPO" if views else "JPEG", **options)


def _options(picture: Picture, writing: Writing) -> dict[str, Any]:
    metadata = picture.metadata
    dpi = picture.resolution.dpi if picture.resolution else None
    dpi = dpi if dpi and all(1 <= each < 65535 and abs(each - round(each)) < 0.01 for each in dpi) else None
    blocks = {
        "EXIF data": embedding.exif_block(picture, writing.notes, holds_resolution=dpi is not None),
        "XMP data": metadata.xmp,
        "IPTC data": (resources := photoshop.block(metadata)) and _PHOTOSHOP + resources,
        "comment": metadata.comment,
    }
    for name, block in blocks.items():
        if block and len(block) > _MOST_SEGMENT_BYTES:
            writing.notes.append(Loss(f"{name} dropped: JPEG holds at most 64 kB of it"))
            blocks[name] = None
    exif, xmp, iptc, comment = (block or b"" for block in blocks.values())
    segments = [*metadata.segments, *([(0xFFED, iptc)] if iptc else [])]
    return {
        "quality": writing.quality or 95,
        "subsampling": writing.subsampling or "4:4:4",
        "progressive": writing.progressive,
        "dpi": dpi or (0, 0),
        "icc_profile": embedding.profile_block(picture),
        "exif": exif,
        "xmp": xmp,
        "comment": comment,
        "extra": b"".join(
            struct.pack(">HH", marker, len(content) + 2) + content for marker, content in segments
        ),
    }
