"""The weights of interpolation, as functions of a distance in pixels. They are OpenCV's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from pipe.lang import functions as fn
from pipe.lang.expr import Expr

_SHARPNESS = -0.75
_LOBES = 4


class Kernel(NamedTuple):
    radius: int
    weight: Callable[[Expr], Expr]
    """Of a distance from 0 to the radius."""


def _cubic(d: Expr) -> Expr:
    near = ((_SHARPNESS + 2) * d - (_SHARPNESS + 3)) * d * d + 1
    return Expr(fn.select(d < 1, near, _SHARPNESS * (d - 1) * (d - 2) ** 2))


def _lanczos(d: Expr) -> Expr:
    angle = math.pi * d
    return Expr(fn.select(d < 1e-4, 1, _LOBES * fn.sin(angle) * fn.sin(angle / _LOBES) / (angle * angle)))


KERNELS = {
    "bilinear": Kernel(1, lambda d: 1 - d),
    "cubic": Kernel(2, _cubic),
    "lanczos": Kernel(_LOBES, _lanczos),
}
