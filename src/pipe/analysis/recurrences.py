"""Recognises the scans that are associative, which `block_scan` can run in parallel."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from pipe.analysis.reductions import operand_of
from pipe.graph.stage import Definition, Stage, call, coordinate
from pipe.ir.node import TRUE, Node, Rewriter, const, node, replaced, walk, with_args
from pipe.ir.ops import Op
from pipe.ir.simplify import remake
from pipe.ir.types import F16, I32


@dataclass(frozen=True)
class Recurrence:
    """An update `f[p] = gain * f[p - step] op term`, along one dimension."""

    dimension: int
    step: int
    op: Op
    gain: Node | None
    """The factor on the previous value, which is the same at every point. Only a sum has one."""
    previous: Node
    """The read of `f[p - step]`."""


def _terms(index: Node) -> dict[Node | None, int]:
    """Maps each term of an Int(32) sum to its factor. The constant is under None."""
    terms: dict[Node | None, int] = defaultdict(int)
    pending = [(index, 1)]
    while pending:
        part, sign = pending.pop()
        if part.op in (Op.ADD, Op.SUB, Op.NEG):
            pending += zip(part.args[::-1], (sign if part.op == Op.ADD else -sign, sign))
        elif part.op == Op.CONST:
            terms[None] += sign * part.attr
        else:
            terms[part] += sign
    return {part: factor for part, factor in terms.items() if factor}


def _gain(value: Node, previous: Node) -> Node | None:
    """Gives the factor of `previous` in `value`, or None unless it is the same at every point."""
    gains, zero = {previous: const(1, value.type)}, const(0, value.type)
    for part in walk([value]):
        linked = [arg in gains for arg in part.args]
        if part is previous or not any(linked):
            continue
        is_scaled = part.op == Op.MUL or (part.op == Op.DIV and part.type.is_float() and linked[0])
        if part.op in (Op.ADD, Op.SUB, Op.NEG):
            gains[part] = with_args(part, [gains.get(arg, zero) for arg in part.args])
        elif is_scaled and sum(linked) == 1 and not part.args[linked.index(False)].free:
            gains[part] = with_args(part, [gains.get(arg, arg) for arg in part.args])
        else:
            return None
    return gains[value]


def as_recurrence(stage: Stage, update: Definition) -> Recurrence | None:
    """Gives an update as a Recurrence, or None if it is not provably one."""
    along = [d for d, name in enumerate(update.pure) if name is None]
    is_plain = len(along) == len(update.domain) == len(update.values) == 1 and update.predicate is TRUE
    others = [read for read in update.calls if read.ref is stage and read.args != update.coords]
    is_plain = is_plain and not any(stage in coord.free for coord in update.coords)
    if not is_plain or len(others) != 1 or update.nest.steps or stage.types[0] is F16:
        return None
    (d,), (previous,), (value,) = along, others, update.values
    moving = {part: n for part, n in _terms(update.coords[d]).items() if part is not None and part.free}
    step = moving.get(coordinate(update.domain[0].name), 0)
    is_in_line = all(a is b for i, (a, b) in enumerate(zip(previous.args, update.coords)) if i != d)
    behind = _terms(node(Op.SUB, I32, [update.coords[d], previous.args[d]]))
    if len(moving) != 1 or abs(step) != 1 or not is_in_line or behind != {None: step}:
        return None
    # Where the previous value folds away, the first one is not read, and may not exist.
    if (simplified := Rewriter(remake))(previous) not in walk([simplified(value)]):
        return None
    if not value.type.is_bool() and (gain := _gain(value, previous)) is not None:
        return Recurrence(d, step, Op.ADD, gain, previous)
    alone = replaced(value, {call(stage, update.coords): const(0, value.type)})
    found = operand_of(stage, alone, previous)
    return None if found is None else Recurrence(d, step, found[0], None, previous)
