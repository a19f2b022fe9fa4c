"""The OpenGL state that could spoil a pass. The driver and exported C both set it aside during a call."""

from __future__ import annotations

from typing import Literal, NamedTuple

DITHER = 0x0BD0
_FIXED_ONLY = 0x891D
_DESKTOP = 99


class StateGroup(NamedTuple):
    """Settings that are read and written alike."""

    kind: Literal["SWITCH", "PIXEL_STORE", "PIXEL_TRANSFER", "CLAMP"]
    version: int | Literal["LEGACY"]
    """The first version of OpenGL ES that has them, times ten. `LEGACY` is the compatibility profile."""
    codes: dict[str, int]
    neutral: int = 0


def _packing(version: int, neutral: int = 0, **names: tuple[int, int]) -> StateGroup:
    """Groups settings that each have one code for packing pixels and one for unpacking them."""
    codes = {f"{way}_{name}": names[name][i] for name in names for i, way in enumerate(("PACK", "UNPACK"))}
    return StateGroup("PIXEL_STORE", version, codes, neutral)


def _colours(name: str, neutral: int, *codes: int) -> StateGroup:
    names = (f"{colour}_{name}" for colour in ("RED", "GREEN", "BLUE", "ALPHA"))
    return StateGroup("PIXEL_TRANSFER", "LEGACY", dict(zip(names, codes)), neutral)


STATE = (
    StateGroup("SWITCH", 20, {"CULL_FACE": 0x0B44, "DEPTH_TEST": 0x0B71, "STENCIL_TEST": 0x0B90}),
    StateGroup("SWITCH", 20, {"SAMPLE_ALPHA_TO_COVERAGE": 0x809E, "SAMPLE_COVERAGE": 0x80A0}),
    StateGroup("SWITCH", 20, {"DITHER": DITHER}),
    StateGroup("SWITCH", 30, {"RASTERIZER_DISCARD": 0x8C89}),
    StateGroup("SWITCH", _DESKTOP, {"COLOR_LOGIC_OP": 0x0BF2, "POLYGON_SMOOTH": 0x0B41}),
    StateGroup("SWITCH", _DESKTOP, {"SAMPLE_MASK": 0x8E51}),
    StateGroup("SWITCH", _DESKTOP, {"FRAMEBUFFER_SRGB": 0x8DB9, "SAMPLE_ALPHA_TO_ONE": 0x809F}),
    StateGroup("SWITCH", "LEGACY", {"ALPHA_TEST": 0x0BC0, "POLYGON_STIPPLE": 0x0B42}),
    _packing(20, 1, ALIGNMENT=(0x0D05, 0x0CF5)),
    _packing(30, ROW_LENGTH=(0x0D02, 0x0CF2), SKIP_ROWS=(0x0D03, 0x0CF3), SKIP_PIXELS=(0x0D04, 0x0CF4)),
    _packing(_DESKTOP, SWAP_BYTES=(0x0D00, 0x0CF0), LSB_FIRST=(0x0D01, 0x0CF1)),
    _packing(_DESKTOP, SKIP_IMAGES=(0x806B, 0x806D), IMAGE_HEIGHT=(0x806C, 0x806E)),
    StateGroup("PIXEL_TRANSFER", "LEGACY", {"MAP_COLOR": 0x0D10}),
    _colours("SCALE", 1, 0x0D14, 0x0D18, 0x0D1A, 0x0D1C),
    _colours("BIAS", 0, 0x0D15, 0x0D19, 0x0D1B, 0x0D1D),
    StateGroup("CLAMP", _DESKTOP, {"CLAMP_READ_COLOR": 0x891C}, _FIXED_ONLY),
    StateGroup("CLAMP", "LEGACY", {"CLAMP_FRAGMENT_COLOR": 0x891B}, _FIXED_ONLY),
)
CLIP_DISTANCES = StateGroup("SWITCH", _DESKTOP, {f"CLIP_DISTANCE{i}": 0x3000 + i for i in range(8)})
"""The clip distances that every desktop context has. The driver asks how many there really are."""
