"""Proves that an update's steps along an RVar touch different points, so that they may run at once."""

from __future__ import annotations

from pipe.analysis.indices import IndexConverter
from pipe.graph.loops import Split
from pipe.graph.stage import Definition, Stage
from pipe.ir.linear import terms_of
from pipe.ir.node import Node, is_const, substitution, var
from pipe.ir.ops import Op
from pipe.ir.ranges import COORDINATES
from pipe.ir.simplify import cast
from pipe.ir.types import I32, INDEX


def _independent_rvars(stage: Stage, update: Definition) -> set[str]:
    """Finds the RVars of which each value has its own slice of the stage, to write and to read."""
    limits = dict.fromkeys(filter(None, update.pure), COORDINATES)
    for name, low, extent in update.domain:
        last = low.range[1] + max(extent.range[1], 1) - 1
        limits[name] = low.range[0], min(last, I32.high)
    bounded = substitution({name: cast(I32, var(name, INDEX, ends)) for name, ends in limits.items()})
    to_index = IndexConverter()
    written = [to_index(bounded(coord)) for coord in update.coords]
    reads = [[to_index(bounded(arg)) for arg in read.args] for read in update.calls if read.ref is stage]

    def step_of(index: Node) -> tuple[str, int] | None:
        """Gives the var and the factor of an index that is a multiple of one var, plus an offset."""
        varying = [(atom, factor) for atom, factor in terms_of(index)[0].items() if atom.free]
        return (varying[0][0].attr, varying[0][1]) if [a.op for a, _ in varying] == [Op.VAR] else None

    def never_meet(read: Node, write: Node) -> bool:
        step, distance = step_of(write), read - write
        is_between = step and is_const(distance) and distance.attr % step[1]
        return bool(is_between) or read.range[1] < write.range[0] or write.range[1] < read.range[0]

    clashing = [read for read in reads if not any(map(never_meet, read, written))]
    steps = [step_of(index) for d, index in enumerate(written) if all(r[d] is index for r in clashing)]
    return {step[0] for step in steps if step}


def race_free_loops(stage: Stage, update: Definition) -> set[str]:
    """Gives the ids of the loops whose iterations provably touch different points."""
    free = _independent_rvars(stage, update) | set(filter(None, update.pure))
    for step in update.nest.steps:
        if isinstance(step, Split):
            free |= {step.outer, step.inner} if step.old in free else set()
        elif {step.inner, step.outer} <= free:
            free.add(step.fused)
    return free
