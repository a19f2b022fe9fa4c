"""PBM, PGM, PPM and PFM, through netpbmfile: Pillow cuts 16-bit colour to 8 bits."""

import io
import re
from typing import BinaryIO

import netpbmfile
import numpy as np

from pipe.io.options import Reading, Writing
from pipe.io.picture import Document, Loss, Picture
from pipe.io.samples import size_of, stretch, unstretch, white
from pipe.io.tags.metadata import Metadata

_NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d++)"


def _with_plain_header(data: bytes) -> tuple[bytes, bytes]:
    """The file without its comments, and those. netpbmfile would shift the pixels after a line end of CR."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    kind = data[:2]
    header = re.match(rb"P\d" + _NUMBER * (2 if kind in (b"P1", b"P4") else 3) + rb"(?:#[^\r\n]*)?\s", data)
    if header is None:
        raise EOFError("the header gives no size")
    (width, height, *largest), raster = map(int, header.groups()), data[header.end() :]
    if kind in (b"P4", b"P5", b"P6") and header[0].endswith(b"\r") and raster.startswith(b"\n"):
        # The LF is the first pixel by the standard, but not if that leaves a byte over.
        row = width * (3 if kind == b"P6" else 1) * (1 + (largest[0] > 255)) if largest else (width + 7) // 8
        raster = raster[len(raster) > row * height :]
    comments = re.findall(rb"# ?([^\r\n]*)", header[0])
    return b"%s\n%s\n%s" % (kind, b" ".join(header.groups()), raster), b"\n".join(comments)


def read(file: BinaryIO, reading: Reading) -> Document:
    data = file.read()
    if data.startswith((b"Pf", b"PF")):
        return _read_floats(data, reading)
    data, comment = _with_plain_header(data)
    pnm = netpbmfile.NetpbmFile(io.BytesIO(data))
    reading.check(pnm.width * pnm.height)
    pixels = pnm.asarray()
    pixels = pixels[0] if pixels.ndim > (3 if pnm.depth > 1 else 2) else pixels
    stored = np.packbits(pixels, axis=-1) if pixels.dtype == bool else pixels
    if re.search(rb"P[1-6]\s", data[pnm.dataoffset + stored.nbytes * (data[1:2] in b"456") :]):
        reading.notes.append(Loss("only the first of its images is read"))
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    if not reading.raw:
        pixels = ~pixels if pixels.dtype == bool else stretch(pixels, pnm.maxval)  # in a PBM, 1 is black
    return Document([Picture.of(pixels, largest=pnm.maxval, metadata=Metadata(comment=comment or None))])


def _read_floats(data: bytes, reading: Reading) -> Document:
    """A PFM's rows run from the bottom up."""
    pfm = netpbmfile.NetpbmFile(io.BytesIO(data))
    reading.check(pfm.width * pfm.height)
    # netpbmfile takes a first pixel that looks like a line end for part of the header.
    pfm.dataoffset = min(
        pfm.dataoffset, max(len(data) - 4 * pfm.width * pfm.height * pfm.depth, len(pfm.header.rstrip()) + 1)
    )
    if abs(pfm.scale) != 1:
        reading.notes.append(Loss(f"its scale of {abs(pfm.scale)} is not kept"))
    pixels = pfm.asarray().reshape(pfm.height, pfm.width, *[3] * (pfm.depth == 3))
    return Document([Picture.of(pixels[::-1].astype(np.float32))])


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    (picture,) = document.pictures
    pixels = picture.pixels
    if pixels.dtype.kind == "f":
        file.write(b"%s\n%d %d\n-1.0\n" % (b"PF" if pixels.ndim == 3 else b"Pf", *size_of(pixels)))
        file.write(pixels[::-1].astype("<f4").tobytes())
        return
    coded = io.BytesIO()
    if pixels.dtype == bool:
        netpbmfile.imwrite(coded, ~pixels, magicnumber="P4", maxval=1)
    else:
        largest = picture.largest or white(pixels.dtype)
        kind = "P6" if pixels.ndim == 3 else "P5"
        netpbmfile.imwrite(coded, unstretch(pixels, largest), magicnumber=kind, maxval=largest)  # type: ignore[arg-type]
    comments = [b"\n# " + line for line in (picture.metadata.comment or b"").splitlines()]
    data = coded.getbuffer()
    file.writelines([data[:2], *comments, b"\n" if comments else data[2:3], data[3:]])
