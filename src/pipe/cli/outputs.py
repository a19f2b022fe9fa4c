"""The conversions from a result to a file: its metadata, colour space, depth and alpha."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pipe.cli.conversions import DEPTHS, DType, is_light, rescale
from pipe.io.colour import LINEAR, ColourSpace, convert, is_srgb
from pipe.io.formats import GIF, NPY, PFM, RADIANCE, TIFF, ZARR, Format
from pipe.io.picture import Loss, Part, Picture
from pipe.io.samples import Array, channels, stretch, unstretch, white
from pipe.io.tags.exif import GPS
from pipe.io.tags.metadata import Metadata


@dataclass(frozen=True)
class Output:
    """A file to be written, and what is known of where its pixels came from."""

    format: Format
    source: DType | None
    same_format: bool
    keeps_light: bool
    """Whether the filter is known to leave the meaning of numbers alone, as a resize does."""
    metadata: Literal["all", "none"] | None
    srgb: bool
    notes: list[str]

    def fitted(self, picture: Picture, may_be_one_bit: bool) -> Picture:
        """The picture as the format can hold it. Floats return to the depth that they were made from."""
        depth = self._depth(picture.pixels, may_be_one_bit)
        if picture.premultiplied and (self.srgb or not self.same_format):
            picture = picture.straight()
        if depth.kind == "f":  # Colours are converted at the finer of the two depths.
            picture = self._at_depth(picture, depth)
        picture = self._at_depth(self._in_held_space(picture, depth), depth)
        return replace(
            self._with_held_alpha(picture),
            metadata=self._kept(picture.metadata),
            largest=self._largest(picture),
        )

    def _kept(self, metadata: Metadata) -> Metadata:
        if self.metadata == "none":
            return Metadata()
        try:
            metadata = metadata.current()
        except ValueError:  # It could hide a position.
            self.notes.append(Loss("damaged XMP data dropped"))
            metadata = replace(metadata, xmp=None).current()
        if self.metadata == "all":
            return metadata
        if metadata.exif.value(GPS):
            self.notes.append("GPS position left out; --metadata all keeps it")
        return metadata.public()

    def _depth(self, pixels: Array, may_be_one_bit: bool) -> DType:
        dtype, format, source = pixels.dtype, self.format, self.source
        if (
            format is NPY
            or not is_light(dtype)
            or (dtype.kind == "b" and (not format.dtypes or "uint8" in format.dtypes))
        ):
            return dtype
        was_one_bit = may_be_one_bit and source is not None and source.kind == "b" and channels(pixels) == 1
        if (
            was_one_bit
            and (format is TIFF or "bool" in format.dtypes)
            and ((pixels == 0) | (pixels == white(dtype))).all()
        ):
            return np.dtype(bool)
        from_integers = source is not None and source.name in DEPTHS
        original = (
            "uint16" if source is not None and (source.name == "uint16" or source.kind == "f") else "uint8"
        )
        if not format.dtypes:
            return np.dtype(original) if dtype.kind == "f" and self.same_format and from_integers else dtype
        own = (original, dtype.name) if dtype.kind == "f" and from_integers else (dtype.name,)
        finer = ("float32", original) if dtype.kind == "f" and not from_integers else (original,)
        return next(np.dtype(name) for name in (*own, *finer, "uint8", "float32") if name in format.dtypes)

    def _at_depth(self, picture: Picture, depth: DType) -> Picture:
        if depth.kind == "b":
            return replace(picture, pixels=picture.pixels.astype(bool))
        is_loss = self.source is not None and depth.itemsize < self.source.itemsize
        pixels = rescale(picture.pixels, depth, "result", self.notes, is_loss)
        return replace(picture, pixels=pixels)

    def _largest(self, picture: Picture) -> int | None:
        """A 12-bit file gives 12 bits again. One of fewer than 8 does so only if no level is lost."""
        pixels, largest = picture.pixels, picture.largest
        if largest is None or pixels.dtype != self.source or pixels.dtype.kind != "u":
            return None
        return (
            largest
            if largest >= 255 or (stretch(unstretch(pixels, largest), largest) == pixels).all()
            else None
        )

    def _in_held_space(self, picture: Picture, depth: DType) -> Picture:
        colour, parts, name = picture.colour, self.format.parts(depth), self.format.name
        if not picture.colours:
            return replace(picture, colour=None)
        if Part.LINEAR_LIGHT in parts:
            return self._in_linear_light(picture)
        if colour is None:
            return picture
        if self.srgb:
            return _converted(picture, None)
        if colour.is_implied:
            if not self.keeps_light or self.format in (NPY, ZARR, PFM):
                return replace(picture, colour=None)  # The filter may be what maps the tones.
            if depth == np.uint8 or (Part.PROFILE not in parts):  # 8 bits are too few for linear light.
                self.notes.append("linear light converted to sRGB")
                return _converted(picture, None)
        is_held = (colour.code_points and Part.CODE_POINTS in parts) or (
            colour == LINEAR and Part.GAMMA in parts
        )
        if is_held or self.format in (NPY, ZARR) or (self.same_format and self.format.keeps_own_colours):
            return picture
        if colour.is_hdr:
            self.notes.append(Loss(f"HDR highlights clipped: {name} holds none"))
        if Part.PROFILE in parts:
            return picture
        if not is_srgb(colour, picture.colours == 1):
            self.notes.append(Loss(f"colours converted to sRGB: {name} holds no profile"))
        return _converted(picture, None)

    def _in_linear_light(self, picture: Picture) -> Picture:
        colour = picture.colour
        if colour and colour.gamma == 1:
            holds_primaries = Part.WINDOWS in self.format.holds and not self.srgb
            return picture if holds_primaries or not colour.chromaticities else _converted(picture, LINEAR)
        if self.keeps_light and (colour or (self.source is not None and self.source.name in DEPTHS)):
            self.notes.append(f"colours converted to linear light, as {self.format.name} holds them")
            if colour and colour.is_hdr:
                self.notes.append(Loss("HDR highlights clipped"))
            return _converted(picture, LINEAR)
        if colour and not is_srgb(colour, picture.colours == 1):
            self.notes.append(Loss(f"colour profile dropped: {self.format.name} holds none"))
        return replace(picture, colour=None)

    def _with_held_alpha(self, picture: Picture) -> Picture:
        pixels, format, count = picture.pixels, self.format, channels(picture.pixels)
        if format is RADIANCE and pixels.dtype.kind == "f" and (pixels < 0).any():
            self.notes.append(f"negative values clipped: {format.name} holds none")
            pixels = pixels.clip(min=0)
        if not picture.is_transparent:
            return replace(picture, pixels=pixels)
        if (
            format.channels
            and count not in format.channels
            and (pixels[..., -1] == white(pixels.dtype)).all()
        ):
            self.notes.append(f"opaque alpha dropped: {format.name} holds none")
            return replace(picture, pixels=pixels[..., :-1], has_alpha=False, premultiplied=False)
        if format is GIF and pixels.dtype == np.uint8 and (pixels[..., -1] % 255).any():
            self.notes.append("alpha rounded to clear or opaque: GIF holds nothing between")
            pixels = np.dstack([pixels[..., :-1], pixels[..., -1] // 128 * 255])
        return replace(picture, pixels=pixels)


def _converted(picture: Picture, space: ColourSpace | None) -> Picture:
    picture = picture.straight()
    return replace(
        picture, pixels=convert(picture.pixels, picture.colours, picture.colour, space), colour=space
    )
