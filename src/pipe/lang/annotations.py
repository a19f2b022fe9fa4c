"""Functions that say something about a value without computing it: `print`, `require`, `undef` and the like.

Each makes a node that lasts only until its Expr is assigned to a Func, when `settled` takes it out.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pipe.errors import DefinitionError, InputError
from pipe.graph.stage import Definition, Probe, Requirement, Stage, call, define
from pipe.graph.uses import both, either, where_used
from pipe.ir.node import FALSE, TRUE, Node, Rewriter, const, node, walk, with_args
from pipe.ir.ops import Op
from pipe.ir.types import BOOL, Type, as_type
from pipe.lang.expr import Expr, Tuple, Value, to_condition, to_node
from pipe.lang.location import short_location, user_location


def _probe(function: str, fires: Node, value: Any, message: Sequence[Any]) -> Expr:
    if isinstance(value, str):
        raise DefinitionError(
            f"{function} gives back its first value, so put an Expr there, and the text after"
        )
    items = [item for part in message for item in (part if isinstance(part, Tuple) else [part])]
    template = tuple(item if isinstance(item, str) else None for item in items)
    operands = [to_node(value), fires, *(to_node(item) for item in items if not isinstance(item, str))]
    note = function == "require", template, user_location()
    return Expr._wrap(node(Op.PROBE, operands[0].type, operands, note))


def print(value: Value, *others: Value | Tuple | str) -> Expr:
    """Gives `value`. At each point where it is used, prints it on a line with the other Exprs and strings."""
    return _probe("print", TRUE, value, [value, *others])


def print_when(condition: Value, value: Value, *others: Value | Tuple | str) -> Expr:
    """Like `print`, but prints only where a condition holds."""
    return _probe("print_when", to_condition(condition, "print_when"), value, [value, *others])


def require(condition: Value, value: Value, *message: Value | Tuple | str) -> Expr:
    """Gives `value`. If it is used where the condition is false, the call raises an InputError instead."""
    holds = to_condition(condition, "require")
    return _probe("require", node(Op.NOT, BOOL, [holds]), value, [f"requirement failed: {holds!r}", *message])


def undef(type: Type) -> Expr:
    """A value that is not stored: a definition leaves alone each point whose value would depend on it."""
    return Expr._wrap(node(Op.UNDEF, as_type(type)))


def strict_float(value: Value) -> Expr:
    """Gives `value`, and makes any pipeline that uses it compile as with `strict=True`."""
    operand = to_node(value)
    return Expr._wrap(node(Op.STRICT_FLOAT, operand.type, [operand]))


def _bare(old: Node, args: tuple[Node, ...]) -> Node:
    if old.op in (Op.PROBE, Op.STRICT_FLOAT):
        return args[0]
    return const(0, old.type) if old.op == Op.UNDEF else with_args(old, args)


def _message(probe: Node, bare: Rewriter) -> list[str | Node]:
    operands, parts = iter(probe.args[2:]), []
    for text in probe.attr[1]:
        parts += [bare(next(operands)) if text is None else text, " "]
    return parts[:-1]


def _as_requirement(probe: Probe, used: Node, fails: Node) -> Requirement:
    """Makes a check of Params and sizes one that the host makes before anything runs."""
    message = (part if isinstance(part, str) or not part.free else repr(part) for part in probe.message)
    holds = node(Op.NOT, BOOL, [fails if used.free else both(used, fails)])
    return Requirement(holds, InputError, (f"{short_location(probe.location)}: ", *message))


def _leaving_undefined(stage: Stage, definition: Definition, bare: Rewriter) -> list[Node]:
    """Gives a definition's values. Each is the point's old value wherever it would depend on `undef`."""
    values = []
    for i, value in enumerate(definition.values):
        skipped, new = FALSE, bare(value)
        for condition in where_used([n for n in walk([value]) if n.op == Op.UNDEF], [value]).values():
            skipped = either(skipped, bare(condition))
        if skipped is not FALSE:
            if stage.definitions:
                old = call(stage, [*map(bare, definition.coords)], i)
            else:
                old, stage.starts_undefined = node(Op.INITIAL, new.type, definition.coords, i, stage), True
            new = old if skipped is TRUE else node(Op.SELECT, new.type, [skipped, old, new])
        values.append(new)
    return values


def settled(stage: Stage, definition: Definition) -> Definition:
    """Takes the annotations out of a stage's next definition, and records what they ask for."""
    marks = [found for found in walk(definition.roots) if found.op in (Op.PROBE, Op.STRICT_FLOAT, Op.UNDEF)]
    if not marks:
        return definition
    if any(found.op == Op.UNDEF for found in walk([*definition.coords, definition.predicate])):
        raise DefinitionError("undef is a value to assign, so it cannot be in an index or in an RDom's where")
    stage.is_strict |= any(mark.op == Op.STRICT_FLOAT for mark in marks)
    bare, probes = Rewriter(_bare), []
    asked = dict.fromkeys(mark for mark in marks if mark.op == Op.PROBE)
    for mark, used in where_used(asked, definition.roots, definition.predicate).items():
        (stops, _, location), used, fires = mark.attr, bare(used), bare(mark.args[1])
        probe = Probe(both(used, fires), tuple(_message(mark, bare)), stops, location)
        if stops and not fires.free:
            stage.requirements += (_as_requirement(probe, used, fires),)
        else:
            probes.append(probe)
    coords, values = [*map(bare, definition.coords)], _leaving_undefined(stage, definition, bare)
    plain = define(stage, coords, values, definition.domain, bare(definition.predicate), definition.location)
    return replace(plain, probes=tuple(probes))


def traced(stage: Stage, definition: Definition) -> Definition:
    """Makes a definition print each value that it stores."""

    def listed(items: Sequence[Node]) -> list[str | Node]:
        parts: list[str | Node] = [part for item in items for part in (item, ", ")]
        return parts[:-1]

    message = f"Store {stage.name}(", *listed(definition.coords), ") = ", *listed(definition.values)
    probe = Probe(definition.predicate, message, False, user_location())
    return replace(definition, probes=(*definition.probes, probe))
