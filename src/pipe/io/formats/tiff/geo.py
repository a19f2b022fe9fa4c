"""GeoTIFF's tags, which place pixels on a map."""

from typing import Any

import numpy as np
from tifffile import TiffPage

from pipe.io.picture import affine
from pipe.io.samples import Array

Tags = dict[int, tuple[int, Any]]
"""The type and value of each tag."""

_SCALE, _TIE_POINTS, _MATRIX, _KEYS, _RPC = 33550, 33922, 34264, 34735, 50844
TAGS = (_SCALE, _TIE_POINTS, _MATRIX, _KEYS, 34736, 34737, _RPC)
_DOUBLE = 12
_PIXEL_IS_POINT = (1025, 0, 1, 2)


def read(page: TiffPage) -> Tags:
    return {tag.code: (int(tag.dtype), tag.value) for tag in page.tags if tag.code in TAGS}


def moved(tags: Tags, transform: Array) -> Tags:
    """The tags for pixels that were resized or turned. `transform` is as in `Picture`."""
    if np.array_equal(transform, np.eye(3)):
        return tags
    values = {
        code: np.array(tags[code][1], float).ravel()
        for code in (_SCALE, _TIE_POINTS, _MATRIX, _RPC)
        if code in tags
    }
    tags = {code: tag for code, tag in tags.items() if code not in values}
    centred = affine(1, 0, -0.5, 0, 1, -0.5) @ transform @ affine(1, 0, 0.5, 0, 1, 0.5)
    keys = tuple(tags.get(_KEYS, (0, ()))[1])
    if _PIXEL_IS_POINT in (keys[i : i + 4] for i in range(4, len(keys), 4)):
        transform = centred  # Places count from the first pixel's centre, and not from its corner.
    new = _grid(values, transform)
    if _RPC in values and not (centred[0, 1] or centred[1, 0]):
        new[_RPC] = values[_RPC]  # Its lines and samples each have an offset and a scale.
        for axis, offset, scale in ((1, 2, 7), (0, 3, 8)):
            new[_RPC][offset] -= centred[axis, 2]
            new[_RPC][[offset, scale]] /= centred[axis, axis]
    return tags | {code: (_DOUBLE, value.ravel().tolist()) for code, value in new.items()}


def loses_camera_model(tags: Tags, transform: Array) -> bool:
    """Whether there is a satellite's model of its camera, which cannot be turned."""
    return _RPC in tags and bool(transform[0, 1] or transform[1, 0])


def _grid(values: dict[int, Array], transform: Array) -> dict[int, Array]:
    """A scale and a tie point if north is still up, and otherwise a matrix. Control points stay such."""
    ties = values.get(_TIE_POINTS, np.zeros(0)).reshape(-1, 6)
    if _MATRIX in values:
        matrix = values[_MATRIX].reshape(4, 4)
    elif _SCALE in values and len(ties):
        matrix = np.diag([*(values[_SCALE][:3] * (1, -1, 1)), 1])
        matrix[:3, 3] = ties[0, 3:] - matrix[:3, :3] @ ties[0, :3]
    else:
        ties[:, :2] = (np.c_[ties[:, :2], np.ones(len(ties))] @ np.linalg.inv(transform).T)[:, :2]
        return {_TIE_POINTS: ties} if len(ties) else {}
    matrix[:, [0, 1, 3]] = matrix[:, [0, 1, 3]] @ transform
    (across, skew_x, _, _), (skew_y, down, _, _) = matrix[:2]
    if _MATRIX in values or skew_x or skew_y or across < 0 or down > 0:
        return {_MATRIX: matrix}
    return {_SCALE: np.array([across, -down, matrix[2, 2]]), _TIE_POINTS: np.r_[0, 0, 0, matrix[:3, 3]]}
