"""Checks what the user assigns to a Func, and records it as a definition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pipe.errors import DefinitionError
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Definition, Stage, coordinate, define
from pipe.ir.node import TRUE, Node, Rewriter, walk, with_args
from pipe.ir.ops import Op
from pipe.ir.types import short_name
from pipe.lang.annotations import settled
from pipe.lang.expr import Tuple, literal, number, refuse_output_sizes, to_node
from pipe.lang.location import user_location
from pipe.lang.rdom import Domain, domains_in
from pipe.limits import DIMENSIONS


def elements_of(value: Any) -> list[Any]:
    elements = list(value) if isinstance(value, Tuple | tuple | list) else [value]
    if not elements:
        raise DefinitionError("a Func needs at least one value")
    return elements


def _binder(names: Sequence[str], domain: Domain | None) -> Rewriter:
    """Turns RVars into the definition's variables, and gives each random draw the coordinates."""
    variables = [coordinate(name) for name in names]

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == Op.RVAR and domain is not None:
            return coordinate(domain.variables[old.attr].name)
        return with_args(old, [*args, *variables] if old.op == Op.RANDOM and len(args) == 1 else args)

    return Rewriter(rule)


def _check_vars(stage: Stage, names: Sequence[str], roots: Sequence[Node]) -> None:
    refuse_output_sizes(roots, f"a definition of {stage.name!r}")
    if len(set(names)) < len(names):
        raise DefinitionError(
            f"a definition of {stage.name!r} uses one name for two dimensions; use distinct Vars"
        )
    for name in sorted({name for root in roots for name in root.free if isinstance(name, str)} - set(names)):
        raise DefinitionError(
            f"a definition of {stage.name!r} uses the Var {name!r}, which is not by itself one of the "
            "indices on the left; put it there, or use an RDom to loop over it"
            + "; for an implicit Var, put `_` there"
            * name.startswith("_")
        )


def add_pure_definition(stage: Stage, coords: Sequence[Node], value: Any) -> None:
    values = [to_node(element) for element in elements_of(value)]
    DIMENSIONS.check(len(coords), f"Func {stage.name!r}")
    if any(c.op != Op.VAR for c in coords):
        raise DefinitionError(
            f"the first definition of {stage.name!r} takes plain Vars on the left, "
            f"not [{', '.join(map(repr, coords))}]; define it everywhere first, as in {stage.name}[x, y] = "
            "0, then update it"
        )
    if domains_in(values):
        raise DefinitionError(
            f"the first definition of {stage.name!r} uses an RDom; reduce over it with pipe.sum(...) or its "
            "kin, or use +="
        )
    names = [c.attr for c in coords]
    _check_vars(stage, names, values)
    pure = define(stage, coords, list(map(_binder(names, None), values)), location=user_location())
    stage.definitions.append(settled(stage, pure))


def _typed_values(stage: Stage, value: Any) -> list[Node]:
    elements = elements_of(value)
    if len(elements) != len(stage.types):
        raise DefinitionError(
            f"{stage.name!r} has {len(stage.types)} values, but an update gives it {len(elements)}"
        )
    values = []
    for element, type in zip(elements, stage.types):
        plain = number(element)
        adapts = plain is not None and (type.is_float() or not isinstance(plain, float))
        values.append(literal(plain, type) if adapts and plain is not None else to_node(element))
        if values[-1].type is not type:
            raise DefinitionError(
                f"an update would change the type of {stage.name!r} from {type} to {values[-1].type}; cast "
                f"the update with pipe.cast({type}, ...), or the first definition with "
                f"pipe.{short_name(values[-1].type)}(...)"
            )
    return values


def _check_own_reads(stage: Stage, update: Definition) -> None:
    for read in update.calls:
        if read.ref is stage:
            for name, index, written in zip(update.pure, read.args, update.coords):
                if name is not None and index is not written:
                    raise DefinitionError(
                        f"an update of {stage.name!r} reads {read!r}, but the Var {name!r} must stand there "
                        "as it does on the left; use an RDom to scan along that dimension"
                    )
    others = {
        read.ref: None for read in update.calls if isinstance(read.ref, Stage) and read.ref is not stage
    }
    for other in producers_first(others, Stage.sources):
        if stage in other.sources():
            raise DefinitionError(
                f"an update of {stage.name!r} depends on {other.name!r}, which reads {stage.name!r}: Funcs "
                f"cannot be recursive; read {stage.name!r} directly in the update, or put the result in a "
                "new Func"
            )


def add_update(stage: Stage, coords: Sequence[Node], value: Any, domain: Domain | None = None) -> None:
    if stage.role and stage.compute:
        raise DefinitionError(
            f"{stage.name!r} belongs to a loop that is finished, so it takes no more updates; update it "
            "within the step, or update what pipe.iterate gives"
        )
    values = _typed_values(stage, value)
    domain = domain or next(iter(domains_in([*coords, *values])), None)
    predicate = domain.predicate if domain else TRUE
    roots = [*coords, *values, predicate]
    if any(found.op == Op.RVAR and found.ref is not domain for found in walk(roots)):
        raise DefinitionError(
            f"an update of {stage.name!r} uses two RDoms; make one with all of their dimensions"
        )
    axes = domain.variables if domain else []
    names = [*{c.attr: None for c in coords if c.op == Op.VAR}] + [axis.name for axis in axes]
    _check_vars(stage, names, roots)
    bind = _binder(names, domain)
    update = define(stage, [*map(bind, coords)], [*map(bind, values)], axes, bind(predicate), user_location())
    _check_own_reads(stage, update)
    stage.definitions.append(settled(stage, update))
