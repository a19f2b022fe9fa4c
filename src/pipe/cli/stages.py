"""`pipe inspect`: writes each stage of a filter as a picture."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import pipe
from pipe.cli.reports import Report
from pipe.errors import InputError
from pipe.io.samples import Array

if TYPE_CHECKING:
    from pipe.runtime.inspection import Inspection

_MAGENTA = (255, 0, 255)


def _laid_flat(array: Array) -> Array:
    """Gives `(H, W, 1)` or `(H, W, 3)`. Other channels go side by side, and images one below another."""
    if array.ndim < 3:
        return np.atleast_2d(array)[..., None]
    rows = array.reshape(-1, *array.shape[-2:])
    return rows if rows.shape[2] in (1, 3) else np.hstack(np.dsplit(rows, rows.shape[2]))


def _picture(array: Array, low: float, high: float) -> Array:
    """Makes bytes to look at, with `low` as black, `high` as white, and NaN as magenta."""
    pixels = _laid_flat(array).astype(float)
    is_nan = np.isnan(pixels).any(axis=2)
    with np.errstate(all="ignore"):
        shades: Array = np.rint(np.nan_to_num((pixels - low) / (high - low or 1)).clip(0, 1) * 255).astype(
            np.uint8
        )
    if is_nan.any():
        shades = np.where(is_nan[..., None], np.array(_MAGENTA, np.uint8), shades)
    return shades[..., 0] if shades.shape[2] == 1 else shades


def _values(seen: Inspection) -> Iterator[tuple[str, str, Array]]:
    """Yields each stage's name, a label for one of its values, and that value's array."""
    for name, arrays in seen.items():
        if isinstance(arrays, tuple):
            yield from ((name, f"{name}.{i}", array) for i, array in enumerate(arrays))
        else:
            yield name, name, arrays


def write(seen: Inspection, folder: Path, inputs: Sequence[Path]) -> Report:
    """Writes a PNG for each value of each stage, and reports what they show."""
    stages: list[Report] = []
    pictures: dict[Path, tuple[Any, ...]] = {}
    for name, label, array in (each for each in _values(seen) if each[2].size):
        stem = re.sub(r"[^\w.]|^\.|^$", "_", label)[:100]
        while any(path.stem.casefold() == stem.casefold() for path in pictures):
            stem += "_"
        path, finite = folder / f"{stem}.png", array[np.isfinite(array)]
        if path.exists() and any(map(path.samefile, inputs)):
            raise InputError(
                f"the picture of {label!r} would replace the input {path}; choose another folder"
            )
        low, high = (finite.min().item(), finite.max().item()) if finite.size else (None, None)
        is_unit = low is None or high is None or (array.dtype.kind in "fb" and 0 <= low <= high <= 1)
        pictures[path] = array, *((0, 255) if array.dtype == np.uint8 else (0, 1) if is_unit else (low, high))
        stages.append(
            {"name": label, "type": array.dtype.name, "shape": list(array.shape)}
            | {"origin": list(seen.origins[name]), "min": low, "max": high, "file": path.name}
        )
    folder.mkdir(parents=True, exist_ok=True)
    for path, shown in pictures.items():
        pipe.save(path, _picture(*shown))
    return {"stages": stages, "warnings": seen.warnings}
