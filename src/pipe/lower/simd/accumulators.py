"""Keeps the running results of reductions in registers.

An atomic store may be applied in any order. So where a stretch of code does nothing else with a buffer, the
terms for each element go into accumulators of their own, which are merged into the element once, at the end.
A vector of terms gets a vector accumulator, so its lanes also meet only at the end.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby

from pipe.analysis.reductions import identity_of
from pipe.ir.node import TRUE, ZERO, Node, const, node
from pipe.ir.ops import Op
from pipe.ir.range_rules import largest_magnitude
from pipe.ir.simplify import cast, compare, make
from pipe.ir.types import F32, F64, I32, Type, with_lanes
from pipe.lower.context import PassContext
from pipe.lower.loops.summation import BLOCK
from pipe.lower.program import (  # fmt: skip
    Allocate,
    Block,
    Buffer,
    For,
    Free,
    If,
    Kernel,
    Statement,
    Store,
    assigned,
    load,
    most_steps,
    own_nodes,
    statements,
    when,
    with_blocks,
)
from pipe.lower.simd.partial_sums import partial_sums
from pipe.lower.simd.whole_floats import EXACT, whole, whole_product
from pipe.lower.simd.wide_access import halves


def _read(register: Buffer) -> Node:
    return load(register, [ZERO], lanes=register.size.attr)


def _write(register: Buffer, value: Node) -> Store:
    return Store(register, (ZERO,), value)


def _across_lanes(op: Op, vector: Node) -> Node:
    """Combines the lanes of a vector into a scalar."""
    while vector.type.lanes % 2 == 0:
        low, high = halves(vector)
        vector = make(op, low.type, low, high)
    if vector.type.lanes == 1:
        return vector
    type = with_lanes(vector.type, 1)
    lanes = [node(Op.LANE, type, [vector], lane) for lane in range(vector.type.lanes)]
    return reduce(lambda a, b: make(op, type, a, b), lanes)


def _narrow_integer(term: Node) -> Node | None:
    """Gives a float vector as integers, if its lanes are whole and so small that their sum is exact."""
    exact = whole(term) if term.op != Op.MUL else whole_product(term)
    return exact if exact is not None and largest_magnitude(exact.range) * term.type.lanes <= EXACT else None


class _Accumulators:
    """Rewrites the atomic stores that combine terms into one buffer by one op."""

    def __init__(self, buffer: Buffer, op: Op, context: PassContext) -> None:
        self._buffer, self._op, self._cpu = buffer, op, context.machine.cpu
        self._may_fuse = self._cpu.has_fma and not context.strict
        self._is_float_sum = op == Op.ADD and buffer.type.is_float()
        self._total_type = F64 if self._is_float_sum else buffer.type
        self._registers: dict[tuple[Node, Type], Buffer] = {}
        """The accumulators of the stretch that is being rewritten, by the element's index and their type."""
        self._counters: dict[frozenset[tuple[Node, Type]], Buffer] = {}
        """For the float accumulators that are added to together, the steps since they were last emptied."""

    def _is_own(self, statement: Statement) -> bool:
        return isinstance(statement, Store) and (statement.buffer, statement.atomic) == (
            self._buffer,
            self._op,
        )

    def _has_own(self, statement: Statement) -> bool:
        return any(map(self._is_own, statements((statement,))))

    def _only_accumulates(self, statement: Statement) -> bool:
        """Whether a statement runs on one thread, and uses the buffer in no other way."""
        for each in statements((statement,)):
            if isinstance(each, Store | Allocate | Free) and each.buffer is self._buffer:
                if not self._is_own(each):
                    return False
            elif isinstance(each, For) and each.kind == "parallel" and self._has_own(each):
                return False
            if any(self._buffer in root.free for root in own_nodes(each)):
                return False
        return True

    def _register(self, index: Node, type: Type) -> Buffer:
        new = Buffer(f"{self._buffer.name}.partial", with_lanes(type, 1), "private", size=const(type.lanes))
        return self._registers.setdefault((index, type), new)

    def _identity(self, register: Buffer) -> Node:
        return identity_of(self._op, _read(register).type)

    def _parts(self, term: Node) -> Sequence[Node]:
        """Gives a term in the form in which it is accumulated."""
        if term.type.lanes == 1:
            return [cast(self._total_type, term)]
        if self._is_float_sum and (exact := _narrow_integer(term)) is not None:
            return [cast(term.type, cast(I32, part)) for part in partial_sums(exact, I32, self._cpu)]
        if self._is_float_sum:
            return [cast(F32, term) if term.type.width < 32 else term]
        return partial_sums(term, self._buffer.type, self._cpu) if self._op == Op.ADD else [term]

    def _accumulate(self, index: Node, part: Node) -> Store:
        register = self._register(index, part.type)
        if self._is_float_sum and self._may_fuse and part.op == Op.MUL:
            return _write(register, make(Op.FMA, part.type, *part.args, _read(register)))
        # The term comes first, so that a minimum or a maximum skips a NaN.
        return _write(register, make(self._op, part.type, part, _read(register)))

    def _empty_when_due(self, steps: Counter[tuple[Node, Type]]) -> Block:
        """Moves Float(32) sums into their Float(64) totals every `BLOCK` steps, to keep them accurate."""
        new = Buffer(f"{self._buffer.name}.steps", I32, "private")
        counter, code = self._counters.setdefault(frozenset(steps), new), []
        for index, type in steps:
            register, total = self._register(index, type), self._register(index, F64)
            code.append(_write(total, _read(total) + cast(F64, _across_lanes(Op.ADD, _read(register)))))
            code.append(_write(register, self._identity(register)))
        is_due, restart = _read(counter) >= BLOCK, _write(counter, const(0, I32))
        return (
            _write(counter, _read(counter) + max(steps.values())),
            If(is_due, (*code, restart), is_rare=True),
        )

    def _diverted(self, block: Block, changing: set[object], is_long: bool, keeps_scalars: bool) -> Block:
        """Sends to accumulators the terms of every element whose index is not `changing`."""
        code: list[Statement] = []
        steps: Counter[tuple[Node, Type]] = Counter()
        for each in block:
            if not isinstance(each, Store):
                keeps = keeps_scalars and not isinstance(each, For)
                inner = partial(self._diverted, changing=changing, is_long=is_long, keeps_scalars=keeps)
                code.append(with_blocks(each, inner))
            elif (
                not self._is_own(each)
                or not changing.isdisjoint(each.coords[0].free)
                or (keeps_scalars and each.value.type.lanes == 1)
            ):
                code.append(each)
            else:
                parts = self._parts(each.value)
                code += when(each.predicate, [self._accumulate(each.coords[0], part) for part in parts])
                steps.update((each.coords[0], p.type) for p in parts if is_long and p.type.width == 32)
        return (*code, *self._empty_when_due(steps)) if steps else tuple(code)

    def _merged(self, index: Node, registers: Sequence[Buffer], is_shared: bool) -> Block:
        """Merges accumulators into their element."""
        op, type = self._op, self._total_type
        totals = [cast(type, _across_lanes(op, _read(register))) for register in registers]
        total = reduce(lambda a, b: make(op, type, a, b), totals)
        value = total if is_shared else make(op, type, cast(type, load(self._buffer, [index])), total)
        store = Store(self._buffer, (index,), cast(self._buffer.type, value), TRUE, op if is_shared else None)
        # If no step ran, the element may be outside the buffer, or another thread's.
        return when(compare(Op.NE, total, identity_of(op, type)), [store])

    def _stretch(self, stretch: Block, is_shared: bool) -> Block:
        self._registers, self._counters = {}, {}
        registers, counters = self._registers, self._counters
        is_long = self._is_float_sum and most_steps(stretch) > BLOCK
        code = self._diverted(stretch, assigned(stretch), is_long, keeps_scalars=is_shared)
        starts = {each: self._identity(each) for each in registers.values()}
        starts |= dict.fromkeys(counters.values(), const(0, I32))
        before = [
            s for each, start in starts.items() for s in (Allocate(each, each.size), _write(each, start))
        ]
        after: Block = ()
        for index in dict.fromkeys(index for index, _ in registers):
            after += self._merged(
                index, [each for (i, _), each in registers.items() if i is index], is_shared
            )
        return (*before, *(new for each in code for new in self._within(each, is_shared)), *after)

    def _within(self, statement: Statement, is_shared: bool) -> Block:
        """Rewrites the stores in a statement that no stretch around it could take."""
        if isinstance(statement, Store) and self._is_own(statement):
            is_needed = is_shared and statement.value.type.lanes == 1
            return (statement,) if is_needed else self._stretch((statement,), is_shared)
        is_shared |= isinstance(statement, For) and statement.kind == "parallel" and statement.ordered
        return (with_blocks(statement, lambda body: self.block(body, is_shared)),)

    def block(self, block: Block, is_shared: bool = False) -> Block:
        """`is_shared` says whether other threads update the buffer while this block runs."""
        is_shared &= not any(isinstance(each, Allocate) and each.buffer is self._buffer for each in block)
        code: list[Statement] = []
        for is_stretch, (*group,) in groupby(block, self._only_accumulates):
            own = [i for i, each in enumerate(group) if self._has_own(each)]
            if is_stretch and own:
                first, end = own[0], own[-1] + 1
                code += (*group[:first], *self._stretch(tuple(group[first:end]), is_shared), *group[end:])
            else:
                code += (new for each in group for new in self._within(each, is_shared))
        return tuple(code)


def accumulate_in_registers(kernel: Kernel, context: PassContext) -> Kernel:
    """Gives reductions their accumulators. A store stays atomic only if threads share its element."""
    body = kernel.body
    stores = [each for each in statements(body) if isinstance(each, Store)]
    for buffer, op in dict.fromkeys((each.buffer, each.atomic) for each in stores if each.atomic):
        body = _Accumulators(buffer, op, context).block(body)
    return replace(kernel, body=body)
