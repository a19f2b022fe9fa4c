"""Dead store elimination: a pure definition skips the box that the stage's first update overwrites.

That saves a pass through memory. Where the update reads the point that it is about to write, it computes the
pure value inline.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from pipe.analysis.bounds import Scope
from pipe.analysis.overwritten import overwritten_box
from pipe.analysis.regions import Interval
from pipe.graph.loops import CONCURRENT
from pipe.graph.stage import Stage
from pipe.ir.node import Node
from pipe.ir.simplify import all_of
from pipe.lower.loops.iteration_space import IterationSpace


class OverwrittenBox(NamedTuple):
    """The points that a stage's first update is sure to write, as an interval for some of its vars."""

    box: Mapping[str, Interval]

    def covers(self, scope: Scope) -> Node:
        """Gives the condition that all of `scope` lies inside the box."""
        pairs = ((scope.spans[name], box) for name, box in self.box.items())
        return all_of([(span.low >= box.low) & (span.high <= box.high) for span, box in pairs])

    def depth_of_test(self, nest: IterationSpace) -> int:
        """Gives how many of the pure definition's loops go around the test of `covers`.

        The test stays outside vectorized loops. That may keep some dead stores, which is harmless.
        """
        for depth, loop in enumerate(nest.loops):
            spans = nest.scope(depth).spans
            if loop.kind == "vectorized" or all(spans[name].low is spans[name].high for name in self.box):
                return depth
        return len(nest.loops)


def overwritten_by_update(stage: Stage) -> OverwrittenBox | None:
    """Gives the box that a stage's pure definition can skip, or None if skipping would not be faster."""
    if (box := overwritten_box(stage)) is None:
        return None
    pure, update = (definition.nest for definition in stage.definitions[:2])
    # The pure definition's work must not move into slower loops, nor into ones that run across its rows.
    is_slower = stage.vars[0] in box or any(pure.has(kind) and not update.has(kind) for kind in CONCURRENT)
    return None if is_slower or update.atomic or update.needs_atomics else OverwrittenBox(box)
