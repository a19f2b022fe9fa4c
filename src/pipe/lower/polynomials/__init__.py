"""Float functions as polynomials, which vectorize where calls of the C library would not."""

from __future__ import annotations

from pipe.ir.ops import TRANSCENDENTALS, Op
from pipe.lower.legalize import Expansion
from pipe.lower.polynomials.angles import Angles
from pipe.lower.polynomials.exponentials import Exponentials


class _Functions(Exponentials, Angles):
    """Has a method with the name of each op."""


def expansions(has_fma: bool) -> dict[tuple[Op, int], Expansion]:
    """Returns the polynomial that the legalizer should put in place of an op on floats of some width."""
    functions = _Functions(has_fma)
    singles = {(op, 32): getattr(functions, op) for op in TRANSCENDENTALS if hasattr(functions, op)}
    return singles | {(Op.EXP, 64): functions.exp, (Op.LOG, 64): functions.log}
