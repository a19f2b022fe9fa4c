"""Wide Gaussians as sums of B-splines, whose cost grows with the logarithm of the window.

Level 0 is the image, and each further level blurs the one before by 1, 4, 6, 4, 1 at twice the stride. So a
pixel of a level is a cubic B-spline's worth of the image, and a few pixels of a high level make a Gaussian.
The splines that would cross the window's ends are split into those of the level below, down to single pixels.
All weights are then positive and inside the window, so a NaN or a bright pixel reaches just as far as in
the plain sum.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pipe.filters.arithmetic import Array, total
from pipe.filters.frame import Frame
from pipe.lang.expr import Expr

_BINOMIAL = np.array([1, 4, 6, 4, 1]) / 16
_LEVEL_COST = 16
"""Of computing and storing a level, in taps of a plain sum."""
_TAP_COST = 2
"""The taps of a plain sum are neighbours, and so share their loads. Those of a level do not."""


def _reach(level: int) -> int:
    return (2 << level) - 2


def _split(weights: Array, level: int) -> Array:
    """The weights of the level below that equal these weights of a level."""
    strided = np.zeros(4 * (1 << level - 1) + 1)
    strided[:: 1 << level - 1] = _BINOMIAL
    return np.convolve(weights, strided, "same")


class Splines(NamedTuple):
    """A Gaussian window as the weights, by their offsets, of each level."""

    levels: list[dict[int, float]]
    error: float
    """The sum of the errors of its weights, were they all written out."""

    @staticmethod
    @np.errstate(all="ignore")
    def of(sigma: float, radius: int, top: int) -> Splines:
        offsets = np.arange(-(end := radius + 2 * _reach(top)), end + 1)
        own_variance = (4**top - 1) / 3
        rest = np.exp(-0.5 * (offsets / sigma) ** 2 / (1 - own_variance / sigma / sigma))
        rest *= (offsets % (1 << top) == 0) & (abs(offsets) <= radius + _reach(top))
        kept, whole = [], np.zeros(len(offsets))
        for level in range(top, -1, -1):
            kept.append(rest * (abs(offsets) + _reach(level) <= radius))
            rest, whole = rest - kept[-1], whole + kept[-1]
            if level:
                rest, whole = _split(rest, level), _split(whole, level)
        exact = np.exp(-0.5 * (offsets / sigma) ** 2) * (abs(offsets) <= radius)
        levels = [dict(zip(offsets[w > 0].tolist(), (w[w > 0] / whole.sum()).tolist())) for w in kept[::-1]]
        return Splines(levels, float(abs(whole / whole.sum() - exact / exact.sum()).sum()))

    @staticmethod
    def cheapest(sigma: float, radius: int, most_error: float) -> Splines | None:
        """None if the plain sum costs less."""
        tops = range(1, int(math.log2(max(min(sigma, radius / 2), 1))) + 1)
        found = (each for top in tops if (each := Splines.of(sigma, radius, top)).error <= most_error)
        best = min(found, key=lambda each: each.cost, default=None)
        return best if best and best.cost < 2 * radius else None

    @property
    def cost(self) -> int:
        return _LEVEL_COST * (len(self.levels) - 1) + _TAP_COST * sum(map(len, self.levels))

    def applied(self, name: str, frame: Frame, dimension: int) -> Expr:
        """Blurs a padded frame of floats along one dimension."""

        def weighed(weights: dict[int, float]) -> list[Expr]:
            return [weight * frame.shifted(dimension, offset) for offset, weight in weights.items()]

        terms = weighed(self.levels[0])
        for level, weights in enumerate(self.levels[1:]):
            binomial = {k << level: weight for k, weight in enumerate(_BINOMIAL.tolist(), -2)}
            frame = frame.stage(f"{name}_level_{level + 1}", total(weighed(binomial))).kept()
            terms += weighed(weights)
        return total(terms)
