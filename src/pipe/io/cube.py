"""Colour cubes in the `.cube` text format."""

from pathlib import Path

import numpy as np

from pipe.errors import InputError
from pipe.io.samples import Array

_USUAL_RANGES = {"DOMAIN_MIN": [0, 0, 0], "DOMAIN_MAX": [1, 1, 1], "LUT_3D_INPUT_RANGE": [0, 1]}


def read_cube(path: Path) -> Array:
    """The table for `filters.lut3d`: `table[r, g, b]` is an RGB colour."""
    try:
        return _parse(path.read_text(encoding="utf-8-sig", errors="replace"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _parse(text: str) -> Array:
    side, rows = None, []
    for number, line in enumerate(text.splitlines(), 1):
        first, *rest = line.partition("#")[0].upper().split() or ["TITLE"]
        if first == "LUT_1D_SIZE":
            raise ValueError("it holds 1-D curves; export it as a 3-D table")
        if first == "LUT_3D_SIZE":
            side = int(_numbers(rest, 1, number)[0])
        elif first in _USUAL_RANGES:
            if _numbers(rest, len(_USUAL_RANGES[first]), number) != _USUAL_RANGES[first]:
                raise ValueError(f"line {number} sets an input range other than 0 to 1; export it for that")
        elif not first[0].isalpha():
            rows.append(_numbers([first, *rest], 3, number))
    if side is None or side < 2:
        raise ValueError("it has no LUT_3D_SIZE of 2 or more, so it is not a colour cube in UTF-8")
    if len(rows) != side**3:
        raise ValueError(f"LUT_3D_SIZE {side} needs {side**3} colours, and it has {len(rows)}")
    return np.array(rows, np.float32).reshape(side, side, side, 3).transpose(2, 1, 0, 3)  # Red runs fastest.


def _numbers(words: list[str], count: int, line: int) -> list[float]:
    try:
        if len(words) == count and np.isfinite(numbers := list(map(float, words))).all():
            return numbers
    except ValueError:
        pass
    raise ValueError(f"line {line} should have {count} of numbers such as 0.5, not {' '.join(words)!r}")
