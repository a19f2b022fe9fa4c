"""A definition in plain numbers: its instructions, how neighbouring points share them, and its accesses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from pipe.autoschedule.affine import AffineForm, forms_of, vars_in
from pipe.autoschedule.gpu.features.stencils import Stencil, stencils_of
from pipe.autoschedule.model import Model
from pipe.autoschedule.reads import is_gather
from pipe.graph.stage import Definition, Source
from pipe.ir.node import Node, Rewriter, depends_on_data, is_const, walk, with_args
from pipe.ir.ops import Op
from pipe.ir.types import BOOL, INDEX

_INTEGER_SLOWNESS = 0.6


class _Placed(NamedTuple):
    """A value's pattern, which is the same at every point, and its offset along each variable."""

    pattern: int
    place: Mapping[str, int]


class SharedWork(NamedTuple):
    """Instructions that recur at several offsets in a definition, which neighbouring points share."""

    instructions: float
    spreads: tuple[tuple[str, int], ...]
    """The variables that they depend on, each with the distance between the first offset and the last."""
    places: int


class DefinitionFeatures(NamedTuple):
    """The instructions and the accesses of one definition."""

    work: Sequence[SharedWork]
    reads: Sequence[Stencil]
    store: Stencil
    slowness: float
    """The average cost of its instructions.

    Integer ones cost more, since a GPU has half as many lanes for them.
    """


def _instructions(part: Node) -> float:
    if part.type is INDEX and not depends_on_data(part) and part.op in (Op.SUM, Op.MIN, Op.MAX, Op.SELECT):
        return 0  # Away from the edges, these fold into addresses.
    if part.op == Op.MUL and not part.type.is_float():
        return 0.3  # It mostly joins an add.
    if part.op == Op.CAST:
        return 3 if part.args[0].type.is_float() else 1 if part.type.is_float() else 0
    if part.op in (Op.DIV, Op.MOD) and is_const(part.args[1]):
        return 8 if part.type.is_float() else 2
    return part.op.info.gpu_cost * (2 if part.type.width == 64 and part.type is not INDEX else 1)


def _live_parts(model: Model, definition: Definition, values: Sequence[Node]) -> list[Node]:
    """Lists the nodes that an interior point evaluates. An edge test has only one outcome there."""
    plane = set(model.long_vars(definition))

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == Op.SELECT and old.type is not INDEX and old.args[0].free and old.args[0].free <= plane:
            is_periodic = any(
                part.op in (Op.MOD, Op.AND) and part.type is not BOOL for part in walk(old.args[:1])
            )
            if not is_periodic:
                return args[1 if model.at_centre(definition, old.args[0]) else 2]
        return with_args(old, args)

    roots = *definition.coords, *values, definition.predicate, *(definition.flag or ())
    return walk(map(Rewriter(rule, lambda part: bool(part.free)), roots), lambda part: bool(part.free))


def _pattern(
    part: Node, forms: Mapping[Node, AffineForm], known: Mapping[Node, _Placed]
) -> tuple[Hashable, dict[str, int]]:
    """Splits a value into a pattern that is the same at every point, and the offset where it occurs."""
    place: dict[str, int] = {}
    if part.op == Op.CALL and not is_gather(part):
        rest = []
        for form in (forms[coord] for coord in part.args):
            is_plain = len(form.slopes) == 1 and not form.others
            for name, slope in form.slopes.items():
                place.setdefault(name, int(form.offset // slope) if is_plain and slope >= 1 else 0)
            moved = sum(place[name] * slope for name, slope in form.slopes.items())
            rest.append((*form.slopes.items(), form.others, form.offset - moved))
        return (part.ref, part.attr, *rest), place
    if part.type is INDEX or part.op == Op.CALL:
        return part, dict.fromkeys(vars_in([part]), 0)
    operands = [known.get(arg) or _Placed(id(arg), {}) for arg in part.args]
    for name, at in (entry for operand in operands for entry in operand.place.items()):
        place[name] = min(place.get(name, at), at)
    relative = (sorted((name, at - place[name]) for name, at in each.place.items()) for each in operands)
    return (part.op, *sorted((each.pattern, *at) for each, at in zip(operands, relative))), place


def _work(parts: Sequence[Node], forms: Mapping[Node, AffineForm]) -> list[SharedWork]:
    """Groups a definition's instructions by how points share them.

    A row's sum, for one, serves the rows nearby.
    """
    numbers: dict[Hashable, int] = {}
    known: dict[Node, _Placed] = {}
    alike: dict[int, list[Node]] = defaultdict(list)
    for part in parts:
        pattern, place = _pattern(part, forms, known)
        known[part] = _Placed(numbers.setdefault(pattern, len(numbers)), place)
        alike[known[part].pattern].append(part)
    totals: dict[tuple[tuple[tuple[str, int], ...], int], float] = defaultdict(float)
    for group in alike.values():
        places = {
            name: [known[part].place.get(name, 0) for part in group] for name in sorted(vars_in(group[:1]))
        }
        spreads = tuple((name, max(at) - min(at)) for name, at in places.items())
        totals[spreads, len(group)] += _instructions(group[0])
    return [SharedWork(instructions, *key) for key, instructions in totals.items() if instructions]


def summarise(
    model: Model, source: Source, definition: Definition, values: Sequence[Node]
) -> DefinitionFeatures:
    """Extracts the features of a definition. `values` are its values after reassociation."""
    parts = _live_parts(model, definition, values)
    accesses = list(dict.fromkeys((part.ref, part.args) for part in parts if part.op == Op.CALL))
    forms = forms_of(
        model, definition, [*definition.coords, *(coord for _, coords in accesses for coord in coords)]
    )
    (store,) = stencils_of(forms, [(source, definition.coords)])
    on_integers = sum(_instructions(part) for part in parts if not part.type.is_float())
    slowness = 1 + _INTEGER_SLOWNESS * on_integers / (sum(map(_instructions, parts)) or 1)
    return DefinitionFeatures(_work(parts, forms), stencils_of(forms, accesses), store, slowness)
