"""PBM, PGM and PPM, through netpbmfile: Pillow cuts 16-bit colour to 8 bits."""

import io
import re
from typing import BinaryIO

from pipe.io.picture import FIRST_ONLY, Picture, check_size, stretch, white

_NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d++)"
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
MAGIC = rb"(%s)?P[1-6](\s*#|\s+\d)" % _BYTE_ORDER_MARK


def _tidied(data: bytes) -> bytes:
    """The file with a plain header: netpbmfile knows no line end but LF."""
    data = data.removeprefix(_BYTE_ORDER_MARK)
    kind = data[:2]
    header = re.match(rb"P\d" + _NUMBER * (2 if kind in (b"P1", b"P4") else 3) + rb"(?:#[^\r\n]*)?\s", data)
    if header is None:
        raise EOFError("the header gives no size")
    (width, height, *largest), raster = map(int, header.groups()), data[header.end() :]
    if kind in (b"P1", b"P2", b"P3"):
        raster = re.sub(rb"#[^\r\n]*", b"", raster)
    elif header[0].endswith(b"\r") and raster.startswith(b"\n"):
        # The LF is the first pixel by the standard, but not if that leaves a byte over.
        row = width * (3 if kind == b"P6" else 1) * (1 + (largest[0] > 255)) if largest else (width + 7) // 8
        raster = raster[len(raster) > row * height :]
    return b"%s\n%s\n%s" % (kind, b" ".join(header.groups()), raster)


def read(file: BinaryIO, max_pixels: int | None) -> Picture:
    from netpbmfile import NetpbmFile

    pnm = NetpbmFile(io.BytesIO(_tidied(file.read())))
    check_size(pnm.width * pnm.height, max_pixels)
    pixels, notes = pnm.asarray(), []
    if pixels.ndim > (3 if pnm.depth > 1 else 2):
        pixels = pixels[0]
        notes.append(FIRST_ONLY)
    pixels = ~pixels if pixels.dtype == bool else stretch(pixels, pnm.maxval)  # in a PBM, 1 is black
    return Picture(pixels, notes=tuple(notes))


def write(file: BinaryIO, picture: Picture) -> None:
    import netpbmfile

    pixels = picture.pixels
    if pixels.dtype == bool:
        netpbmfile.imwrite(file, ~pixels, magicnumber="P4", maxval=1)
    else:
        netpbmfile.imwrite(
            file, pixels, magicnumber="P6" if pixels.ndim == 3 else "P5", maxval=white(pixels.dtype)
        )
