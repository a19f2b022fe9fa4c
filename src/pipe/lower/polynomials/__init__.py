"""Float(32) functions as polynomials, which vectorize where calls of the C library would not."""

from __future__ import annotations

from pipe.ir.ops import TRANSCENDENTALS, Op
from pipe.lower.legalize import Expansion
from pipe.lower.polynomials.angles import Angles
from pipe.lower.polynomials.exponentials import Exponentials


class _Functions(Exponentials, Angles):
    """Has a method with the name of each op."""


def expansions(has_fma: bool) -> dict[Op, Expansion]:
    """Returns the polynomial that the legalizer should put in place of each op."""
    functions = _Functions(has_fma)
    return {op: getattr(functions, op) for op in TRANSCENDENTALS if hasattr(functions, op)}
