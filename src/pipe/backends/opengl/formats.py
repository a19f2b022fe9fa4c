"""The formats of textures."""

from __future__ import annotations

from typing import NamedTuple

from pipe.ir.types import F32, I32, U32, Type

_SAMPLED = {"uint": "unsigned", "int": "signed", "float": "floating"}


class TextureFormat(NamedTuple):
    code: str
    """moderngl's name for the format, which it calls a dtype."""
    kind: str
    """What a shader sees: `float`, `int` or `uint`."""
    dtype: str
    """The NumPy dtype of a component."""
    scale: int = 1
    """The integer that a normalised texture shows as 1.0."""
    is_wide: bool = False
    """Each texel holds the bytes of several pixels, as lower/shaders/wide_texels.py has them."""

    @property
    def size(self) -> int:
        """The bytes of one component."""
        return int(self.code[-1])

    @property
    def sampled(self) -> str:
        """What a shader sees, in the words of an export's manifest and hosts."""
        return "normalized" if self.scale > 1 else _SAMPLED[self.kind]


FORMATS = {
    format.code: format
    for format in (
        TextureFormat("f1", "float", "uint8", 255),
        TextureFormat("nu1", "float", "uint8", 255),
        TextureFormat("nu2", "float", "uint16", 65535),
        *(TextureFormat(f"f{size}", "float", f"float{8 * size}") for size in (2, 4)),
        *(TextureFormat(f"{k[0]}{size}", k, f"{k}{8 * size}") for k in ("int", "uint") for size in (1, 2, 4)),
    )
}
UNIFORM_TYPES = {"float": F32, "int": I32, "uint": U32}
BYTES = FORMATS["f1"]
WIDE = FORMATS["u4"]._replace(is_wide=True)


def own_format(type: Type, only_bytes: bool) -> TextureFormat:
    """Returns the format of `pipe`'s own textures. Floats are kept as bits: ES 3.0 cannot render them."""
    if only_bytes or (type.is_uint() and type.width <= 8):
        return BYTES
    return FORMATS[f"{'i' if type.is_int() else 'u'}{type.bytes()}"]


def natural_format(type: Type, only_bytes: bool) -> TextureFormat | None:
    """Returns the format that other programs would expect for a type, or None if the dialect lacks it."""
    if type.width == 64 or (only_bytes and type.dtype != "uint8") or type.is_bool():
        return None
    return FORMATS[f"f{type.bytes()}"] if type.is_float() else own_format(type, only_bytes)
