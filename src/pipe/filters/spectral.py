"""Large kernels, by a Fourier transform down each strip of rows.

In a strip, each frequency needs only one row of weights, so the cost grows with the kernel's width and not
its area. The transform is a product of matrices, which every target does well and which needs no transpose.
Its waves have odd numbers of half-cycles about the strip's middle. So the cosines take the sums of mirrored
rows and the sines their differences, with no special first or last term.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from pipe.filters.arithmetic import Array
from pipe.filters.frame import Frame, stored, x, y
from pipe.filters.windows import run
from pipe.ir.types import Type
from pipe.lang import functions as fn
from pipe.lang import reductions
from pipe.lang.casts import cast
from pipe.lang.expr import Expr, Value, Var
from pipe.lang.func import Func
from pipe.lang.inputs import Buffer
from pipe.lang.rdom import RDom

_OVERHEAD = 300
"""The time that a pixel's stages spend in memory, as a number of multiply-adds."""
_MOST_CONTRAST = 256
_LARGEST_PIXEL = 1e30

strip, row, wave = map(Var, ("strip", "row", "wave"))


@dataclass(frozen=True)
class Strips:
    """Cuts an image into strips of `height` rows, which overlap by what a kernel reaches."""

    kernel: Array
    height: int

    @staticmethod
    def cheapest(kernel: Array) -> Strips | None:
        """None if the plain sum costs less."""
        best = min((Strips(kernel, kernel.shape[0] // 2 * 2 + 16 * n) for n in range(1, 33)), key=Strips.cost)
        return best if best.cost() + _OVERHEAD < kernel.size else None

    @property
    def step(self) -> int:
        """The rows of the result that a strip gives."""
        return self.height - len(self.kernel) // 2 * 2

    def cost(self) -> float:
        """The multiply-adds for each pixel: to transform, to weigh, and to transform back."""
        return (self.height / 2 + 2 * len(self.kernel[0])) * self.height / self.step + self.height / 2

    def _read(self, frame: Frame, offset: Value) -> Expr:
        """A pixel of the strip, by its offset from the first row after the middle."""
        return frame.at(row=frame.span(1).min + self.step * strip + self.step // 2 + offset)

    @np.errstate(all="ignore")
    def correlated(self, name: str, frame: Frame, work: Type, sign: int) -> Expr:
        """A padded frame under the kernel, which a `sign` of -1 mirrors."""
        half, rest, (height, width) = self.height // 2, [strip, *frame.vars[2:]], self.kernel.shape
        frequencies = (2 * np.arange(half) + 1) * math.pi / self.height

        def table(part: str, numbers: Array) -> Buffer:
            return Buffer(numbers.astype(work.dtype), f"{name}_{part}")

        def stage(part: str, var: Var, value: Value) -> Func:
            func = Func(f"{name}_{part}")
            func[[x, var, *rest]] = value
            return func

        def transformed(part: str, source: Func, var: Var, matrix: Buffer) -> Func:
            func, k = stored(Func(f"{name}_{part}")), RDom([(0, half)], "k")
            func[[x, var, *rest]] += matrix[var, k.x] * source[[x, k.x, *rest]]
            return func

        # The matrices are symmetric, so the same two transform there and back.
        angles = np.outer(np.arange(half) + 0.5, frequencies)
        cos, sin = table("cos", np.cos(angles)), table("sin", np.sin(angles))
        below, above = (cast(work, self._read(frame, offset)) for offset in (row, -1 - row))
        even = transformed("even", stage("sums", row, below + above), wave, cos)
        odd = transformed("odd", stage("differences", row, below - above), wave, sin)

        turns = np.exp(1j * np.outer(frequencies, sign * (np.arange(height) - height // 2)))
        spectrum, k = turns @ self.kernel / half, RDom([(0, width)], "k")
        a, b = table("real", spectrum.real)[k.x, wave], table("imaginary", spectrum.imag)[k.x, wave]
        p, q = (each[[x + sign * (k.x - width // 2), wave, *rest]] for each in (even, odd))
        weighed = stored(Func(f"{name}_weighed"))
        weighed[[x, wave, *rest]] += [p * a + q * b, q * a - p * b]

        # A tile of the result would need whole strips.
        back, k = stored(Func(f"{name}_back"), whole=True), RDom([(0, half)], "k")
        p, q = weighed[[x, k.x, *rest]]
        back[[x, row, *rest]] += [cos[row, k.x] * p, sin[row, k.x] * q]
        place = y - frame.span(1).min
        offset = place % self.step - self.step // 2
        p, q = back[
            [
                x,
                fn.clamp(fn.max(offset, -1 - offset), 0, self.step // 2 - 1),
                place // self.step,
                *frame.vars[2:],
            ]
        ]
        return p + fn.select(offset < 0, -q, q)

    def is_accurate(self, name: str, frame: Frame, work: Type, sign: int) -> Expr:
        """Whether all that a pixel's transform mixes is finite and of about one size.

        Otherwise a NaN would spread, and the rounding of bright pixels would show in a dark window. Each
        window holds a whole band of half its height, so the brightest pixels of the bands tell.
        """
        (height, width), rest = self.kernel.shape, frame.vars[2:]
        band = (height + 1) // 2
        k, bands = RDom([(0, band)], "k"), RDom([(0, -(-self.height // band))], "band")
        columns, peaks, fits = (Func(f"{name}_{part}") for part in ("column_peaks", "peaks", "is_accurate"))
        size = abs(
            cast(work, self._read(frame, fn.min(band * row, self.height - band) + k.x - self.height // 2))
        )
        columns[[x, row, strip, *rest]] = reductions.maximum(
            k, fn.select(size < _LARGEST_PIXEL, size, math.inf)
        )
        lines, first = Frame.of_table(columns, name), -((width if sign > 0 else width - 1) // 2)
        peaks[lines.vars] = run(f"{name}_peaks", lines, 0, first, width, "max")
        peak = peaks[[x, bands.x, strip, *rest]]
        greatest, least = reductions.maximum(bands, peak), reductions.minimum(bands, peak)
        fits[[x, strip, *rest]] = (greatest <= _MOST_CONTRAST * least) & (greatest < math.inf)
        return stored(fits, whole=True)[[x, (y - frame.span(1).min) // self.step, *rest]]
