"""Rewrites a loop's body from scalars to vectors, with one lane for each of several iterations."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from pipe.analysis.reductions import identity_of
from pipe.ir.linear import combine, split_constant, terms_of
from pipe.ir.node import TRUE, ZERO, Node, Rewriter, const, is_const, node, substitution, var, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import make, remake, select
from pipe.ir.types import BOOL, INDEX, with_lanes
from pipe.lower.program import (  # fmt: skip
    Allocate,
    Block,
    Buffer,
    For,
    Free,
    If,
    Let,
    Statement,
    Store,
    assigned,
    load,
    map_nodes,
    nodes_in,
    statements,
    with_blocks,
)
from pipe.lower.simd.moves import plan_moves
from pipe.lower.simd.permutes import as_resampling, permuted
from pipe.lower.simd.prefix_sums import as_prefix_sum, running_sums
from pipe.lower.simd.searches import improvement_test, skip_unless_any
from pipe.lower.simd.transposes import columns_of, power_of_two_runs, runs_of
from pipe.lower.simd.wide_access import (
    WIDEST_GATHER,
    direct_loads,
    interleave,
    merge_stores,
    mergeable_stores,
    offsets_by_base,
    strided_load,
)
from pipe.schedule.machine import Cpu

_PERIODS = (1, 2, 3, 4, 6, 8, 12)
"""The numbers of lanes after which an index such as `x // 2` or `x % 3` may repeat its pattern."""
_LONGEST_STRIDE = 8
"""The longest stride that is read with dense loads and shuffles, and not with a gather."""
_LONGEST_FULL_STRIDE = 12
"""The same for narrow elements, if all of those in between are read too."""
_SHORTEST_RUN = 4
"""The fewest adjacent elements for each lane that are worth a transpose."""


class NotVectorizable(Exception):
    """Raised when the lanes would diverge or conflict, so that the loop must stay scalar."""


def _broadcast(value: Node, lanes: int) -> Node:
    if value.type.lanes == lanes:
        return value
    type = with_lanes(value.type, lanes)
    return const(value.attr, type) if is_const(value) else node(Op.BROADCAST, type, [value])


def _complete_runs(offsets: Sequence[int], length: int) -> list[int]:
    """Gives the start of each disjoint run of `length` consecutive offsets."""
    starts: list[int] = []
    for offset in sorted(offsets):
        if (not starts or offset >= starts[-1] + length) and all(
            offset + i in offsets for i in range(length)
        ):
            starts.append(offset)
    return starts


class Vectorizer:
    """Vectorizes flattened code along one loop's var. In the result, that var is the first lane's value."""

    def __init__(
        self, loop_var: Node, lanes: int, body: Block, cpu: Cpu, starts_at_zero: bool = False
    ) -> None:
        self._var, self._lanes, self._cpu = loop_var, lanes, cpu
        self._first = ZERO if starts_at_zero else loop_var
        """The var's value in the first lane, which is known in a loop that has been aligned."""
        self._varying: set[Hashable] = {loop_var.attr}
        self._copies: dict[Buffer, Buffer] = {}
        """For each buffer allocated in the loop, a replacement with a copy of each element for each lane."""
        for statement in statements(body):
            if isinstance(statement, Allocate):
                self._varying.add(statement.buffer)
                self._copies.setdefault(
                    statement.buffer, replace(statement.buffer, size=statement.buffer.size * lanes)
                )
        self._offsets: dict[tuple[Buffer, Node], set[int]] = {}
        self._permuted: dict[Node, Node] | None = {}
        """The vectors of the loads that the enclosing fast path permutes, or None on a slow path."""
        self._vector = Rewriter(self._rule, self._varies)
        self._iota = node(Op.IOTA, with_lanes(INDEX, lanes), limits=(0, lanes - 1))

    def _varies(self, value: Node) -> bool:
        return not self._varying.isdisjoint(value.free)

    def _shifted(self, index: Node, steps: int) -> Node:
        return substitution({self._var.attr: self._var + steps})(index)

    def _stride(self, index: Node, period: int = 1, longest: int = _LONGEST_STRIDE) -> int | None:
        """Gives how far an index moves in `period` lanes, if that is a small constant."""
        if self._varying & index.free != {self._var.attr}:
            return None
        step = self._shifted(index, period) - index
        return step.attr if is_const(step) and 0 < abs(step.attr) <= max(longest, 2 * period) else None

    def _native(self, buffer: Buffer) -> int:
        """Gives the lanes of one register for a buffer's transposes, or 1 if none is possible."""
        return (
            min(self._cpu.vector_bytes // buffer.type.bytes(), self._lanes)
            if self._lanes.bit_count() == 1
            else 1
        )

    def _block(self, buffer: Buffer) -> int:
        """Gives the number of adjacent lanes within which any shuffle is fast."""
        has_permutes = buffer.type.bytes() > 1 or "avx512vbmi" in self._cpu.features
        quick_bytes = 64 if self._cpu.vector_bytes == 64 and has_permutes else 16
        return min(self._native(buffer), max(quick_bytes // buffer.type.bytes(), _SHORTEST_RUN))

    def _is_linear(self, index: Node) -> bool:
        """Whether an index follows from the loop's var by sums and products alone."""
        parts = walk([index], self._varies)
        return all(part is self._var or part.op in (Op.SUM, Op.MUL) for part in parts)

    def _of_lane(self, value: Node, lane: int) -> Node:
        """Gives the scalar that a value has in one lane."""
        if not self._varies(value):
            return value
        if value.type is INDEX and self._is_linear(value):
            return self._shifted(value, lane)
        terms, constant = terms_of(value) if value.type is INDEX else ({}, 0)
        still = [(atom, factor) for atom, factor in terms.items() if not self._varies(atom)]
        if still or constant:
            return self._of_lane(value - combine(still, constant), lane) + combine(still, constant)
        return node(Op.LANE, value.type, [self._vector(value)], lane, limits=value.range)

    def _from_runs(self, old: Node) -> Node | None:
        """If each lane reads several adjacent elements, loads them together and transposes them."""
        (base, offset), block = split_constant(old.args[0]), self._block(old.ref)
        runs = power_of_two_runs(self._offsets.get((old.ref, base), {offset}) | {offset}, block)
        run = next(run for run in runs if offset in run)
        is_dense = self._stride(base) == len(run)
        # The backend gathers a short run in one go, with the prefetches that a warp needs.
        longest_gather = 4 if self._is_linear(base) else WIDEST_GATHER
        if len(run) < _SHORTEST_RUN or (len(run) * old.type.bytes() <= longest_gather and not is_dense):
            return None
        if is_dense:
            starts = [base + run.start + i * block for i in range(len(run) * self._lanes // block)]
        else:
            starts = [self._of_lane(base, lane) + run.start for lane in range(self._lanes)]
        pieces = [
            load(old.ref, [start], old.limits, len(run) * self._lanes // len(starts)) for start in starts
        ]
        return columns_of(pieces, len(run), self._native(old.ref), block)[offset - run.start]

    def _from_whole_rows(self, old: Node) -> Node | None:
        """If the lanes read every element at a long stride, as in shrinking RGB, shuffles dense loads."""
        base = split_constant(old.args[0])[0]
        siblings = self._offsets.get((old.ref, base), set())
        stride = self._stride(base, longest=_LONGEST_FULL_STRIDE) or 0
        is_quick = self._block(old.ref) * old.type.bytes() == 64 and old.type.bytes() <= 2
        if is_quick and _LONGEST_STRIDE < stride <= len(siblings):
            return strided_load(old, old.args[0], stride, self._lanes, siblings)
        return None

    def _period(self, index: Node) -> int:
        """Gives the number of lanes after which an index has moved by a small constant, or 0 if none."""
        divides = any(part.op in (Op.DIV, Op.MOD) for part in walk([index], self._varies))
        periods = (p for p in (_PERIODS if divides else [1]) if self._lanes % p == 0 and self._lanes > p)
        return next((period for period in periods if self._stride(index, period)), 0)

    def _is_simple(self, period: int) -> bool:
        """Whether a period needs few loads. In an aligned loop, all of its phases share theirs."""
        return 0 < period <= 2 or (period > 0 and self._first is ZERO)

    def _periodic(self, old: Node, period: int) -> Node:
        """Interleaves a strided load for each phase of a period."""
        (base, offset), stride = split_constant(old.args[0]), self._stride(old.args[0], period) or 0
        starts = [substitution({self._var.attr: self._first + lane})(base) for lane in range(period)]
        near = self._offsets.get((old.ref, base), set()) if period == 1 else set()
        siblings: dict[Node, set[int]] = {}
        for moved, shift in map(split_constant, starts):
            siblings.setdefault(moved, set()).update(shift + each for each in (offset, *near))
        phases = [(start + offset, siblings[split_constant(start)[0]]) for start in starts]
        return interleave(
            [strided_load(old, first, stride, self._lanes // period, own) for first, own in phases]
        )

    def _own_lane(self, index: Node) -> Node:
        """Converts an index into a buffer to the index into its replacement in `_copies`."""
        return index * self._lanes + self._iota if index.type.lanes > 1 else index * self._lanes

    def _load(self, old: Node, index: Node) -> Node:
        """Vectorizes a load as a transpose, as dense or strided loads, or failing those as a gather."""
        if old.ref in self._copies:
            return load(self._copies[old.ref], [self._own_lane(index)], old.limits, self._lanes)
        if self._permuted and old in self._permuted:
            return self._permuted[old]
        if (whole := self._from_whole_rows(old)) is not None:
            return whole
        period = self._period(old.args[0])
        is_strided = self._is_simple(period) and self._stride(old.args[0]) not in (4, 8)
        if not is_strided and (column := self._from_runs(old)) is not None:
            return column
        return self._periodic(old, period) if period else load(old.ref, [index], old.limits, self._lanes)

    def _rule(self, old: Node, args: tuple[Node, ...]) -> Node:
        type = with_lanes(old.type, self._lanes)
        if old is self._var:
            return _broadcast(old, self._lanes) + self._iota
        if old.op == Op.VAR:
            return var(old.attr, type)
        if old.op == Op.LOAD:
            return self._load(old, args[0])
        if old.op == Op.SUM:
            terms, constant = terms_of(old)
            total = _broadcast(
                combine([(a, f) for a, f in terms.items() if not self._varies(a)], constant), self._lanes
            )
            for atom, new in zip(old.args, args):
                total = total + new * terms[atom] if self._varies(atom) else total
            return total
        return make(old.op, type, *(_broadcast(arg, self._lanes) for arg in args))

    def _merge_interleaved(self, block: Block) -> Block:
        """Merges stores to adjacent elements, such as the channels of a pixel, into one store."""
        runs = []
        for (buffer, base), positions in mergeable_stores(block).items():
            stride = self._stride(base) or 0
            if buffer in self._copies or not self._varies(base):
                continue
            starts = _complete_runs(list(positions), stride) if stride > 0 else []
            found = [range(start, start + stride) for start in starts]
            found = found if stride else power_of_two_runs(positions, self._block(buffer))
            runs += [[positions[offset] for offset in run] for run in found if len(run) > 1]
        return merge_stores(
            block,
            runs,
            lambda first, values: replace(first, value=node(Op.TOGETHER, first.value.type, values)),
        )

    def only_accumulates(self, block: Block) -> bool:
        """Whether a block writes nothing but its own scratch, and terms whose lanes all go to one element."""
        bound = {each.var.attr for each in statements(block) if isinstance(each, Let)} | self._varying
        return all(
            each.buffer in self._copies or (each.atomic and bound.isdisjoint(each.coords[0].free))
            for each in statements(block)
            if isinstance(each, Store)
        )

    def _prefix_sum(self, block: Block, total: Node, term: Node) -> Block:
        (store,) = block
        assert isinstance(store, Store)
        self._offsets = offsets_by_base((found.ref, found.args[0]) for found in direct_loads(block))
        sums = running_sums(_broadcast(self._vector(term), self._lanes), self._native(store.buffer))
        return (replace(store, value=sums + _broadcast(total, self._lanes)),)

    def in_order(self, block: Block) -> Block:
        """Runs a block one lane at a time. Values that do not depend on its stores are still vectors."""
        if not all(isinstance(s, Store | Let) or getattr(s, "speculative", False) for s in statements(block)):
            raise NotVectorizable
        if found := as_prefix_sum(block, self._var):
            return self._prefix_sum(block, *found)
        if (changes := improvement_test(block, self._var.attr)) is not None and self._varies(changes):
            self._offsets = offsets_by_base((found.ref, found.args[0]) for found in direct_loads(block))
            return (skip_unless_any(self._vector(changes), block, self._var),)
        changing = assigned(block)

        def for_lane(lane: int) -> Callable[[Node], Node]:
            def known(value: Node) -> Node:
                return self._of_lane(value, lane) if changing.isdisjoint(value.free) else rewriter(value)

            rewriter = Rewriter(
                lambda old, _: remake(old, [known(arg) for arg in old.args]),
                lambda value: not changing.isdisjoint(value.free),
            )
            return known

        code = tuple(new for lane in range(self._lanes) for new in map_nodes(block, for_lane(lane)))
        # Naming the vectors first keeps them from being worked out again under each lane's condition.
        vectors = dict.fromkeys(part.args[0] for part in nodes_in(code) if part.op == Op.LANE)
        return (*(Let(var(f" lanes {i}", v.type), v) for i, v in enumerate(vectors)), *code)

    def _stores(self, store: Store, mask: Node) -> Block:
        index = store.coords[0]
        if store.value.op == Op.TOGETHER:
            columns = [_broadcast(self._vector(value), self._lanes) for value in store.value.args]
            if self._stride(index):
                return (Store(store.buffer, store.coords, interleave(columns)),)
            runs = runs_of(columns, self._native(store.buffer), self._block(store.buffer))
            return tuple(Store(store.buffer, (self._of_lane(index, i),), run) for i, run in enumerate(runs))
        is_update = store.buffer in store.value.free and store.buffer not in self._copies
        if (
            is_update
            and mask is TRUE
            and any(isinstance(name, Buffer) for name in index.free)
            and self._varies(index)
        ):
            # A gather and a scatter take longer than scalar steps.
            return self.in_order((store,))
        return (self._store(store, mask),)

    def _store(self, store: Store, mask: Node) -> Store:
        vector = self._vector
        index, predicate = store.coords[0], vector(store.predicate)
        if store.atomic:
            if self._varies(index) or store.buffer in self._copies:
                raise NotVectorizable
            terms, taken = (_broadcast(each, self._lanes) for each in (vector(store.value), predicate))
            taken = taken if mask is TRUE else taken & mask
            return replace(
                store, value=select(taken, terms, identity_of(store.atomic, terms.type)), predicate=TRUE
            )
        if mask is not TRUE:
            predicate = _broadcast(predicate, self._lanes) & mask
        value = _broadcast(vector(store.value), self._lanes)
        if store.buffer in self._copies:
            return Store(self._copies[store.buffer], (self._own_lane(vector(index)),), value, predicate)
        if not self._varies(index):
            raise NotVectorizable
        return Store(store.buffer, (index if self._stride(index) == 1 else vector(index),), value, predicate)

    def block(self, block: Block, mask: Node = TRUE) -> Block:
        """Vectorizes a block whose iterations are independent. It stores only in the lanes of `mask`."""
        found = self._resampled(block) if self._permuted == {} else None
        if found is None:
            return self._statements(block, mask)
        quick, plain = (self._on_path(vectors, block, mask) for vectors in (found[1], None))
        return (If(found[0], quick, plain, is_fast_path=True),)

    def _resampled(self, block: Block) -> tuple[Node, dict[Node, Node]] | None:
        """Finds the gathers that permutes might replace, among those known at the start of a block."""
        unknown, self._offsets = assigned(block) | self._copies.keys(), {}
        known = (read for read in direct_loads(block) if unknown.isdisjoint(read.free))
        found = (as_resampling(read, self._var, self._varying) for read in known)
        gathers = [each for each in found if each and not self._is_simple(self._period(each.read.args[0]))]
        return permuted(gathers, Rewriter(self._rule, self._varies), self._lanes, self._cpu)

    def _on_path(self, vectors: dict[Node, Node] | None, block: Block, mask: Node) -> Block:
        outer, self._permuted = self._permuted, vectors
        code = self.block(block, mask)
        self._permuted = outer
        return code

    def _statements(self, block: Block, mask: Node) -> Block:
        block = self._merge_interleaved(block) if mask is TRUE else block
        offsets = offsets_by_base((found.ref, found.args[0]) for found in direct_loads(block))
        vector = Rewriter(self._rule, self._varies)
        code: list[Statement] = []
        for statement in block:
            self._offsets, self._vector = offsets, vector
            match statement:
                case Store():
                    code += self._stores(statement, mask)
                case Let(name, value):
                    if self._varies(value) or name.attr in self._varying:
                        self._varying.add(name.attr)
                        name, value = vector(name), _broadcast(vector(value), self._lanes)
                    code.append(Let(name, value))
                case If(condition, quick, plain, is_fast_path=True) if self._varies(condition):
                    test = node(Op.ALL, BOOL, [vector(condition)])
                    code.append(
                        If(test, self.block(quick, mask), self._on_path(None, plain, mask), is_fast_path=True)
                    )
                case If(condition, body) if self._varies(condition):
                    if not statement.speculative:
                        raise NotVectorizable
                    code += self.block(body, vector(condition) if mask is TRUE else vector(condition) & mask)
                case For(_, size) | Allocate(_, size) if self._varies(size):
                    raise NotVectorizable
                case Allocate(buffer, size):
                    code.append(Allocate(self._copies[buffer], size * self._lanes))
                case Free(buffer):
                    code.append(Free(self._copies[buffer]))
                case _:
                    code.append(with_blocks(statement, lambda inner: self.block(inner, mask)))
        return plan_moves(tuple(code), self._cpu)
