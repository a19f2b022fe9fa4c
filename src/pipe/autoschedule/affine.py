"""Approximates indices by affine forms: a slope along each variable, and a constant."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pipe.autoschedule.model import Model
from pipe.graph.stage import Definition
from pipe.ir.node import Node, depends_on_data, is_const, walk
from pipe.ir.ops import Op
from pipe.ir.types import INDEX

_STRIDE = 64


class AffineForm(NamedTuple):
    """The affine approximation of an index."""

    slopes: Mapping[str, float]
    offset: float = 0
    others: frozenset[Node] = frozenset()
    """The parts of it that are not affine, or that are known only at run time."""
    is_clamped: bool = False


def vars_in(parts: Iterable[Node]) -> frozenset[str]:
    return frozenset(name for part in parts for name in part.free if isinstance(name, str))


def _scaled_sum(parts: Iterable[tuple[AffineForm, float]], offset: float) -> AffineForm:
    slopes: dict[str, float] = defaultdict(float)
    others, is_clamped = frozenset[Node](), False
    for form, factor in parts:
        for name, slope in form.slopes.items():
            slopes[name] += slope * factor
        offset += form.offset * factor
        others |= form.others
        is_clamped |= form.is_clamped
    return AffineForm(slopes, offset, others, is_clamped)


def _slope(model: Model, definition: Definition, index: Node, name: str) -> float:
    moved = model.at_centre(definition, index, {name: _STRIDE}) - model.at_centre(definition, index)
    return float(moved / _STRIDE)


def forms_of(model: Model, definition: Definition, coords: Iterable[Node]) -> dict[Node, AffineForm]:
    """Gives the affine approximation of each index within some coordinates."""
    forms: dict[Node, AffineForm] = {}
    for part in walk(coords, lambda index: index.type is INDEX):
        moving = [forms[arg] for arg in part.args[-2:] if arg.free and arg.type is INDEX]
        if part.op == Op.CONST:
            form = AffineForm({}, part.attr)
        elif part.op == Op.VAR:
            form = AffineForm({part.attr: 1})
        elif part.op == Op.SUM:
            form = _scaled_sum(zip((forms[arg] for arg in part.args), part.attr[0]), part.attr[1])
        elif moving and part.op == Op.DIV and is_const(part.args[1]):
            form = _scaled_sum([(moving[0], 1 / part.args[1].attr)], 0)
        elif moving and part.op == Op.MOD and is_const(part.args[1]):
            form = moving[0]
        elif moving and part.op in (Op.MIN, Op.MAX, Op.SELECT):
            form = moving[0]._replace(is_clamped=True)
        else:
            names = sorted(vars_in([part]))
            if depends_on_data(part):
                # A table along one variable, as of a resize's first taps, most likely rises with it.
                slopes = dict.fromkeys(names if len(names) == 1 else (), 1.0)
            else:
                slopes = {name: _slope(model, definition, part, name) for name in names}
            form = AffineForm(slopes, 0, frozenset([part]))
        forms[part] = form
    return forms
