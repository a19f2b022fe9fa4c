"""The rewrite behind `hoist`: arithmetic that several points of a definition share gets its own stage."""

from __future__ import annotations

from dataclasses import replace

from pipe.analysis.redundancy import Redundancy, is_arithmetic
from pipe.graph.stage import Stage, call, coordinate, define
from pipe.graph.verify import verify_stages
from pipe.ir.node import Node, Rewriter, with_args


def hoist(stage: Stage, number: int, found: Redundancy) -> Stage:
    """Makes the stage of a formula, which is returned, and reads that in place of each of its parts."""
    definition, new = stage.definitions[number], Stage(stage.name_for("shared", "hoist"))
    point = list(map(coordinate, found.variables))
    new.definitions.append(define(new, point, [found.formula], location=definition.location))

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        return call(new, found.parts[old]) if old in found.parts else with_args(old, args)

    values = map(Rewriter(rule, is_arithmetic), definition.values)
    stage.definitions[number] = replace(definition, values=tuple(values))
    verify_stages([new, stage], "hoist")
    return new
