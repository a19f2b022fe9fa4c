"""Web copies of a folder of photos by Pillow in a process pool: the peer of `web_copies`.

    python web_copies_pillow.py PHOTOS OUT SIDE QUALITY GAP

The small image is the one that is turned and converted, and a worker builds each colour transform once.
libjpeg shrinks as it decodes, as long as a factor of GAP is left: 2 is Pillow's default, and 1 aliases.
"""

import io
import os
import sys
from functools import cache, partial
from multiprocessing import Pool
from pathlib import Path

from PIL import Image, ImageCms, ImageOps

_GPS = 0x8825


@cache
def _to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform:
    return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "RGB", "RGB")


def shrunk(path: Path, side: int, gap: int | None) -> Image.Image:
    """The photo within a square of this side, upright and in sRGB."""
    image = Image.open(path)
    width, height = (round(each * side / max(image.size)) for each in image.size)
    image.thumbnail((width, height), Image.Resampling.BILINEAR, reducing_gap=gap)
    ImageOps.exif_transpose(image, in_place=True)
    if profile := image.info.pop("icc_profile", None):
        ImageCms.applyTransform(image, _to_srgb(profile), inPlace=True)
    return image


def _copy(out: Path, side: int, quality: int, gap: int, path: Path) -> None:
    image = shrunk(path, side, gap)
    exif = image.getexif()
    exif.pop(_GPS, None)
    image.save(out / path.name, quality=quality, subsampling="4:2:0", exif=exif)


if __name__ == "__main__":
    photos, out = map(Path, sys.argv[1:3])
    out.mkdir(exist_ok=True)
    with Pool(os.cpu_count()) as pool:
        pool.map(partial(_copy, out, *map(int, sys.argv[3:])), sorted(photos.iterdir()), chunksize=1)
