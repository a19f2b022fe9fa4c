"""PBM, PGM and PPM, through netpbmfile: Pillow cuts 16-bit colour to 8 bits."""

from typing import BinaryIO

from pipe.io.picture import Picture, check_size, stretch, white


def read(file: BinaryIO, max_pixels: int | None) -> Picture:
    from netpbmfile import NetpbmFile

    pnm = NetpbmFile(file)
    check_size(pnm.width * pnm.height, max_pixels)
    pixels, notes = pnm.asarray(), []
    if pixels.ndim > (3 if pnm.depth > 1 else 2):
        pixels = pixels[0]
        notes.append("only the first frame was read")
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
