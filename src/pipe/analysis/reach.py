"""Measures how far from a point one step of a loop reads its state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from pipe.analysis.analysis import Analysis
from pipe.analysis.bounds import infer
from pipe.analysis.regions import Interval, Region
from pipe.graph.iteration import Iteration, enclosing_loops
from pipe.ir.evaluate import Evaluator, apply
from pipe.ir.node import Node, var, walk
from pipe.ir.ops import Op
from pipe.ir.ranges import COORDINATES
from pipe.ir.semantics import Array
from pipe.ir.types import INDEX

_PLACE = var("place", INDEX, COORDINATES)


def _at_each(root: Node, places: Array, evaluate: Evaluator) -> Array:
    """Evaluates a formula of `_PLACE` for many places at once."""
    known: dict[Node, Any] = {_PLACE: places}
    with np.errstate(all="ignore"):
        for part in walk([root], lambda each: each not in known):
            args = [known[arg] for arg in part.args]
            if not part.free:
                known[part] = np.array([evaluate(part)], part.type.dtype)
            elif part.op == Op.SUM:
                known[part] = sum(factor * arg for factor, arg in zip(part.attr[0], args)) + part.attr[1]
            else:
                known[part] = apply(part.op, part.type, args)
    return np.broadcast_to(known[root], places.shape)


def reach(analysis: Analysis, loop: Iteration, numbers: Mapping[Any, Any]) -> list[int]:
    """Gives, for each dimension, the greatest distance from a point to one that its next value depends on.

    The states must all have the same rank. Every place is tried, since edge rules differ from the interior.
    """
    stages, evaluate = analysis.pipeline.stages, Evaluator(numbers)
    around = enclosing_loops(stages)
    body = [stage for stage in stages if stage in around and stage not in loop.states]
    found = [0] * loop.nexts[0].dimensions
    for new in loop.nexts:
        whole = [Interval.starting(*new.bounds[d]) for d in range(new.dimensions)]
        for d, (low, high) in enumerate(whole):
            places = np.arange(evaluate(low), evaluate(high) + 1)
            line = Region((*whole[:d], Interval(_PLACE, _PLACE), *whole[d + 1 :]))
            needed = infer(analysis, [(new, line)], body).needed
            for read in (needed[state] for state in loop.states if state in needed):
                first, last, used = (_at_each(each, places, evaluate) for each in (*read.spans[d], read.used))
                found[d] = int(np.maximum(places - first, last - places).max(initial=found[d], where=used))
    return found
