"""The rewrite behind `block_scan`: it cuts a scan into blocks that can run in parallel."""

from __future__ import annotations

from collections.abc import Sequence

from pipe.analysis.recurrences import Recurrence
from pipe.analysis.reductions import identity_of
from pipe.graph.stage import Axis, Definition, Stage, call, coordinate, define
from pipe.graph.verify import verify_stages
from pipe.ir.node import Node, const, node, replaced, substitution
from pipe.ir.ops import Op
from pipe.ir.simplify import clamp, compare, maximum, minimum, select
from pipe.ir.types import I32
from pipe.transforms.peel import at_step
from pipe.transforms.staging import moved_to


def _power(base: Node, exponent: Node, most: int) -> Node:
    result = const(1, base.type)
    for bit in range(most.bit_length()):
        result, base = result * select(compare(Op.NE, exponent & 1 << bit, 0), base, 1), base * base
    return result


class _BlockScanBuilder:
    """Builds the stages of a blocked scan.

    Blocks start at multiples of their size, so that every crop of an image has the same blocks and the same
    bits.
    """

    def __init__(self, stage: Stage, update: Definition, scan: Recurrence, size: int) -> None:
        self._stage, self._update, self._scan, self._size = stage, update, scan, size
        (self._axis,), self._step = update.domain, scan.step
        self._own, self._rvar = stage.definitions[0].coords, coordinate(self._axis.name)
        self._place = self._own[scan.dimension]
        self._identity = identity_of(scan.op, stage.types[0])
        self._start, self._end = (0, size - 1)[:: scan.step]
        # The point that the first step reads counts as a term, so that the scan starts from nothing.
        seed, last = (self._position(self._axis.min + r) for r in (const(-1, I32), self._axis.extent - 1))
        self._low, high = (seed, last)[:: scan.step]
        self._high = select(self._axis.extent > 0, high, self._low - 1)
        self._seed = self._low if scan.step > 0 else self._high

    def _position(self, r: Node) -> Node:
        return at_step(self._axis, r)(self._update.coords[self._scan.dimension])

    def _at(self, *coords: Node) -> list[Node]:
        return [*self._own[: self._scan.dimension], *coords, *self._own[self._scan.dimension + 1 :]]

    def _combined(self, old: Node, new: Node, steps: Node) -> Node:
        gain = self._scan.gain
        return node(
            self._scan.op, old.type, [old if gain is None else _power(gain, steps, self._size) * old, new]
        )

    def _define(self, stage: Stage, coords: Sequence[Node], value: Node, steps: Node | None = None) -> None:
        domain = [] if steps is None else [Axis(self._axis.name, const(0, I32), steps)]
        stage.definitions.append(define(stage, coords, [value], domain, location=self._update.location))

    def terms(self, before: Stage) -> Stage:
        terms, place, update = Stage(self._stage.name_for("terms", "block_scan")), self._place, self._update
        names = {name: coord for name, coord in zip(update.pure, self._own) if name}
        names[self._axis.name] = (place - self._position(const(0, I32))) * self._step
        reads = {
            self._scan.previous: self._identity,
            call(self._stage, update.coords): call(before, update.coords),
        }
        term = substitution(names, simplifying=False)(replaced(update.values[0], reads))
        is_seed = place <= self._seed if self._step > 0 else place >= self._seed
        is_inside = (self._low <= place) & (place <= self._high)
        self._define(
            terms,
            self._own,
            select(is_inside, select(is_seed, call(before, self._own), term), self._identity),
        )
        return terms

    def blocks(self, terms: Stage) -> Stage:
        blocks, place, name = (
            Stage(self._stage.name_for("blocks", "block_scan")),
            self._place,
            f"{self._place.attr}_block",
        )
        while name in self._stage.vars:
            name += "_"
        block, earlier = coordinate(name), self._rvar * self._step + self._start
        self._define(blocks, self._at(place, block), call(terms, self._at(block * self._size + place)))
        here = self._at(earlier + self._step, block)
        value = self._combined(call(blocks, self._at(earlier, block)), call(blocks, here), const(1, I32))
        self._define(blocks, here, value, const(self._size - 1, I32))
        return blocks

    def carries(self, blocks: Stage) -> Stage:
        carries, size = Stage(self._stage.name_for("carries", "block_scan")), self._size
        self._define(carries, self._own, self._identity)
        earlier = self._seed // size + self._rvar * self._step
        total = call(blocks, self._at(const(self._end, I32), earlier))
        value = self._combined(call(carries, self._at(earlier)), total, const(size, I32))
        self._define(carries, self._at(earlier + self._step), value, self._high // size - self._low // size)
        return carries

    def result(self, before: Stage, blocks: Stage, carries: Stage) -> Definition:
        # A plain test of the Var would be a guard, and make the bounds of all that is upstream conditional.
        place, size = self._place, self._size
        is_outside = compare(Op.NE, maximum(place, self._low), place) | compare(
            Op.NE, minimum(place, self._high), place
        )
        inside = clamp(place, self._low, self._high)
        carried, own = (
            call(carries, self._at(inside // size)),
            call(blocks, self._at(inside % size, inside // size)),
        )
        value = self._combined(carried, own, (place % size - self._start) * self._step + 1)
        value = select(is_outside, call(before, self._own), value)
        return define(self._stage, self._own, [value], location=self._update.location)


def block_scan(stage: Stage, number: int, scan: Recurrence, size: int) -> list[Stage]:
    """Replaces a stage's definitions, up to the scan `number`, by one pure definition.

    Gives the new stages: its values before the scan, the scan's terms, the scan of each block by itself, and
    the carry into each block.
    """
    builder = _BlockScanBuilder(stage, stage.definitions[number], scan, size)
    before = moved_to(stage, stage.definitions[:number], stage.name_for("before", "block_scan"))
    terms = builder.terms(before)
    blocks = builder.blocks(terms)
    carries = builder.carries(blocks)
    stage.definitions[: number + 1] = [builder.result(before, blocks, carries)]
    verify_stages([before, terms, blocks, carries, stage], "block_scan")
    return [before, terms, blocks, carries]
