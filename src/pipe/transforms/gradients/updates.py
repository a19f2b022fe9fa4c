"""Differentiates an update, which makes one version of a stage from the version before it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from pipe.analysis.reductions import identity_of, operand_of
from pipe.errors import DefinitionError
from pipe.graph.stage import Definition, Stage, call, coordinate, define
from pipe.ir.linear import terms_of
from pipe.ir.node import FALSE, TRUE, Node, Rewriter, const, node, substitution, with_args
from pipe.ir.ops import Op
from pipe.ir.simplify import all_of, cast, compare, select
from pipe.ir.types import I32
from pipe.limits import DIMENSIONS
from pipe.transforms.gradients.chain_rule import merged
from pipe.transforms.gradients.contributions import Flow, Reads, scaled
from pipe.transforms.gradients.stages import (
    Adjoint,
    Adjoints,
    Box,
    add_in_turn,
    add_sum,
    hull,
    pure_coords,
    pure_stage,
    total,
    var_names,
    within,
)
from pipe.transforms.gradients.symbols import Spans, Symbols, conjuncts, variables


def _redirect(old: Stage, read: Callable[[Sequence[Node], int], Node]) -> Rewriter:
    """Gives a function that replaces each read of a stage, given its coordinates and its value's number."""
    return Rewriter(
        lambda part, args: read(args, part.attr) if part.ref is old else with_args(part, args),
        lambda part: old in part.free,
    )


def _copy_of(source: Stage, name: str, extra: Sequence[Node] = (), dimensions: int = 0) -> Stage:
    at = pure_coords(source.dimensions)
    values = [*(call(source, at, i) for i in range(len(source.types))), *extra]
    return pure_stage(name, values, var_names(source.dimensions + dimensions))


def _updated(before: Stage, stage: Stage, update: Definition, name: str) -> Stage:
    """Makes a stage that applies one of the updates of `stage` to `before`."""
    after = _copy_of(before, name)
    own = update.map_nodes(_redirect(stage, lambda coords, i: call(after, coords, i)))
    after.definitions.append(define(after, own.coords, own.values, own.domain, own.predicate, own.location))
    return after


def versions(stage: Stage) -> list[Stage]:
    """Gives a stage for the result of each definition: the first alone, and then with one update each."""
    first = stage.definitions[0]
    found = [pure_stage(f"{stage.name}_start", first.values, stage.vars, first.location)]
    for number, update in enumerate(stage.updates):
        found.append(_updated(found[-1], stage, update, f"{stage.name}_update{number}"))
    return found


def pure_flow(values: Sequence[Node], names: Sequence[str], adjoints: Adjoints) -> Flow:
    box = next(iter(adjoints.values())).box
    pairs = [(values[i], adjoint) for i, adjoint in adjoints.items()]
    return Flow(pairs, list(map(coordinate, names)), dict(zip(names, box)))


class _Walk(NamedTuple):
    """An RVar that moves along a dimension, by `stride` at each step."""

    dimension: int
    stride: int


class Update:
    """The last definition of `stage`, applied to `before`. Its result may be read from `after`."""

    def __init__(self, symbols: Symbols, name: str, stage: Stage, before: Stage, after: Stage) -> None:
        self.symbols, self.name, self.stage, self.before, self.after = symbols, name, stage, before, after
        self.update = stage.definitions[-1]
        self.own = [call(stage, self.update.coords, i) for i in range(len(stage.types))]
        self.history: Update | None = None
        """Another update that `flows` has put in this one's place, and which must be differentiated next."""
        self._reads_only_results = False

    def flows(self, adjoints: Adjoints) -> list[Flow]:
        """Restates the update as loops with no read of the stage itself."""
        if not any(self.stage in coord.free for coord in self.update.coords):
            for attempt in (self._accumulation, self._scan, self._overwrite, self._recurrence):
                if (found := attempt(adjoints)) is not None:
                    return found
        raise DefinitionError(
            f"{self.update.location}: {self.name!r} cannot be differentiated, because this update may write "
            "a point many times, from values that it then loses; use +=, -=, min or max, or give each step "
            "a point of its own"
        )

    def _spans(self, box: Box) -> Spans:
        update = self.update
        spans = {axis.name: self.symbols.span(axis.min, axis.extent) for axis in update.domain}
        return spans | {name: span for name, span in zip(update.pure, box) if name is not None}

    def _loop(self, values: Mapping[int, Node], adjoints: Adjoints, predicate: Node = TRUE) -> Flow:
        """Makes the flow of values that the update's own loops compute."""
        spans = self._spans(next(iter(adjoints.values())).box)
        pairs = [(value, adjoints[i]) for i, value in values.items()]
        rvars = frozenset(axis.name for axis in self.update.domain)
        return Flow(pairs, self.update.coords, spans, rvars, predicate)

    def _kept(self, adjoints: Adjoints, change: Callable[[Node, int], Node]) -> Flow:
        """Makes the flow from the version before, each of whose values goes through `change`."""
        at = pure_coords(self.stage.dimensions)
        values = [call(self.before, at, i) for i in range(len(self.own))]
        values = [change(value, i) if i in adjoints else value for i, value in enumerate(values)]
        return pure_flow(values, var_names(len(at)), adjoints)

    def _accumulation(self, adjoints: Adjoints) -> list[Flow] | None:
        """Handles `+=`, `min` and `max`, at any coordinates."""
        update, terms = self.update, dict[int, tuple[Op, Node]]()
        for i in adjoints:
            if update.values[i] is not self.own[i]:
                found = operand_of(self.stage, update.values[i], self.own[i])
                if found is None or found[0] == Op.MUL or self.stage in update.predicate.free:
                    return None
                terms[i] = found
        if not update.domain and any(op != Op.ADD for op, _ in terms.values()):
            return None
        shares = {i: self._shares(i, op, term) for i, (op, term) in terms.items() if op != Op.ADD}
        values = {i: shares[i][0](term) if i in shares else term for i, (_, term) in terms.items()}
        return [
            self._loop(values, adjoints, update.predicate),
            self._kept(adjoints, lambda value, i: shares[i][1](value) if i in shares else value),
        ]

    def _shares(self, i: int, op: Op, term: Node) -> list[Callable[[Node], Node]]:
        """Splits the gradient of a minimum or a maximum evenly among the terms that equal it.

        It gives the share of a step's term, and that of the value before the update.
        """
        update, at, name = self.update, pure_coords(self.stage.dimensions), self.name
        start, best, candidate = call(self.before, at, i), self.after, term
        if term.op != Op.CALL:
            # Rounding could differ between two definitions, so the terms and their best come from one.
            names = [axis.name for axis in update.domain] + [each for each in update.pure if each]
            names = [each for each in names if each in variables(term, update.predicate)]
            value = select(update.predicate, term, identity_of(op, term.type))
            candidate = call(pure_stage(f"{name}_terms", [value], names), list(map(coordinate, names)))
            best = pure_stage(f"{name}_{op}", [start], var_names(len(at)))
            value = node(op, term.type, [candidate, call(best, update.coords)])
            best.definitions.append(define(best, update.coords, [value], update.domain, update.predicate))

        def is_best(value: Node, coords: Sequence[Node]) -> Node:
            return compare(Op.EQ, value, call(best, coords, i if best is self.after else 0))

        ties = pure_stage(f"{name}_ties", [cast(I32, is_best(start, at))], var_names(len(at)))
        add_sum(
            ties,
            update.coords,
            [cast(I32, is_best(candidate, update.coords))],
            update.domain,
            update.predicate,
        )

        def share(tested: Node, coords: Sequence[Node]) -> Callable[[Node], Node]:
            return lambda value: select(
                is_best(tested, coords), value / cast(value.type, call(ties, coords)), 0
            )

        return [share(candidate, update.coords), share(start, at)]

    def _choice(self) -> tuple[Sequence[Node], Node]:
        """Gives the new values, and the condition for a step to write them and not the old ones again."""
        values, predicate = self.update.values, self.update.predicate
        if all(value.op == Op.SELECT for value in values):
            (test, *others), taken, otherwise = map(list, zip(*(value.args for value in values)))
            for new, old, happens in ((taken, otherwise, test), (otherwise, taken, ~test)):
                if old == self.own and all(other is test for other in others):
                    return new, predicate & happens
        return values, predicate

    def _overwrite(self, adjoints: Adjoints) -> list[Flow] | None:
        """Handles steps that either replace a point or leave it, as in `argmin`. The last to write counts."""
        update, stage = self.update, self.stage
        values, happens = self._choice()
        if not update.domain or any(stage in values[i].free for i in adjoints):
            return None
        steps = [coordinate(axis.name) for axis in update.domain]
        never = [axis.min - 1 for axis in update.domain]
        last = _copy_of(self.before, f"{self.name}_last_step", never)
        own = _redirect(stage, lambda coords, i: call(last, coords, i))
        numbers = range(len(values), len(values) + len(steps))
        recorded = [*map(own, values), *steps]
        held = [call(last, update.coords, i) for i in range(len(recorded))]
        choice = own(all_of([test for test in conjuncts(happens) if stage in test.free]))
        allowed = all_of([test for test in conjuncts(happens) if stage not in test.free])
        recorded = [node(Op.SELECT, old.type, [choice, new, old]) for new, old in zip(recorded, held)]
        last.definitions.append(
            define(last, update.coords, recorded, update.domain, allowed, update.location)
        )
        is_last = all_of([compare(Op.EQ, held[i], step) for i, step in zip(numbers, steps)])
        is_kept = compare(Op.EQ, call(last, pure_coords(stage.dimensions), numbers[0]), never[0])
        return [
            self._loop({i: select(is_last, values[i], 0) for i in adjoints}, adjoints, allowed),
            self._kept(adjoints, lambda value, _: select(is_kept, value, 0)),
        ]

    @cached_property
    def _walks(self) -> dict[str, _Walk] | None:
        """Gives the walk of each RVar in the coordinates, or None unless each has a dimension to itself."""
        rvars, found = {axis.name for axis in self.update.domain}, dict[str, _Walk]()
        for d, (name, coord) in enumerate(zip(self.update.pure, self.update.coords)):
            match [term for term in terms_of(self.symbols.index(coord))[0].items() if term[0].free]:
                case [(atom, stride)] if (
                    name is None and atom.op == Op.VAR and atom.attr in rvars - set(found)
                ):
                    found[atom.attr] = _Walk(d, stride)
                case moving if moving and name is None:
                    return None
        return found

    def _is_written(self, walks: Mapping[str, _Walk], box: Box) -> Node:
        """Gives the condition that some step writes the point at the usual Vars."""
        symbols, at, tests = self.symbols, pure_coords(len(box)), []
        intervals, strides = symbols.intervals(self._spans(box)), dict(walks.values())
        for d, (name, coord) in enumerate(zip(self.update.pure, self.update.coords)):
            if name is None:
                reach = intervals(symbols.index(coord))
                tests.append(within(symbols, at[d], reach))
                tests.append(compare(Op.EQ, (at[d] - symbols.written(reach.low)) % strides.get(d, 1), 0))
        return all_of(tests)

    def _is_behind(self, walks: Mapping[str, _Walk], coords: Sequence[Node]) -> Node:
        """Gives the condition that a point comes before the one that this step writes."""
        found, index = FALSE, self.symbols.index
        for axis in self.update.domain:
            d, stride = walks[axis.name]
            ahead = (index(coords[d]) - index(self.update.coords[d])) * (1 if stride > 0 else -1)
            found = (ahead < 0) | (compare(Op.EQ, ahead, 0) & found)
        return self.symbols.written(found)

    def _scan(self, adjoints: Adjoints) -> list[Flow] | None:
        """Handles an update that writes each point at most once, and so loses nothing that it computes."""
        update, walks = self.update, self._walks
        if walks is None or len(walks) < len(update.domain):
            return None

        def resolved(coords: Sequence[Node], i: int) -> Node:
            is_behind = TRUE if self._reads_only_results else self._is_behind(walks, coords)
            return select(is_behind, call(self.after, coords, i), call(self.before, coords, i))

        resolve = _redirect(self.stage, resolved)
        values = [resolve(select(update.predicate, new, old)) for new, old in zip(update.values, self.own)]
        adjoints = self._with_feedback(values, adjoints)
        is_written = self._is_written(walks, next(iter(adjoints.values())).box)
        return [
            self._loop({i: values[i] for i in adjoints}, adjoints),
            self._kept(adjoints, lambda value, _: select(is_written, 0, value)),
        ]

    def _with_feedback(self, values: Sequence[Node], adjoints: Adjoints) -> Adjoints:
        """Adds to each point's adjoint what it gains through later steps, by running the scan backwards."""
        symbols, update, box = self.symbols, self.update, next(iter(adjoints.values())).box
        floats = [i for i, value in enumerate(values) if value.type.is_float()]
        reads = Reads(symbols, values, self._spans(box))
        links = [
            (i, read, merged(slopes, read.type))
            for i in floats
            for read, slopes in reads.slopes(values[i], lambda leaf: leaf.ref is self.after)
        ]
        if not links:
            return adjoints
        reach = hull(
            [box, *(reads.place(read)[1] for read in (self.own[0], *(read for _, read, _ in links)))]
        )
        types = [values[i].type for i in floats]
        stage = pure_stage(
            f"d_{self.name}_scan",
            [
                cast(t, _anywhere(symbols, adjoints[i], update)) if i in adjoints else const(0, t)
                for i, t in zip(floats, types)
            ],
            var_names(len(box)),
        )
        has_holes = any(each.has_holes for each in adjoints.values()) or any(s.choices for _, _, s in links)
        found = {i: Adjoint(stage, reach, n, has_holes) for n, i in enumerate(floats)}
        gains: dict[tuple[Node, ...], dict[int, list[Node]]] = defaultdict(lambda: defaultdict(list))
        for i, read, slope in links:
            gain = scaled(found[i].read(symbols, update.coords), found[i], slope, read.type)
            gains[tuple(map(reads.portable, read.args))][read.attr].append(select(slope.when, gain, 0))
        backwards = substitution(
            {axis.name: axis.min * 2 + axis.extent - 1 - coordinate(axis.name) for axis in update.domain},
            simplifying=False,
        )
        places = [list(map(backwards, place)) for place in gains]
        terms = [[backwards(total(gain[i], t)) for i, t in zip(floats, types)] for gain in gains.values()]
        add_in_turn(stage, places, terms, update.domain)
        return found

    def _recurrence(self, adjoints: Adjoints) -> list[Flow] | None:
        """Handles steps that each change one point in place, by keeping every value that the point takes."""
        update, stage, walks = self.update, self.stage, self._walks
        if walks is None or any(read.ref is stage and read.args != update.coords for read in update.calls):
            return None
        repeats = [axis for axis in update.domain if axis.name not in walks]
        DIMENSIONS.check(stage.dimensions + len(repeats), f"the history of {self.name!r}")
        steps, ends = [coordinate(axis.name) for axis in repeats], [a.min + a.extent - 1 for a in repeats]
        previous, carries = [], TRUE
        for axis, step, end in zip(repeats, steps, ends):
            wraps = carries & compare(Op.EQ, step, axis.min) if axis is not repeats[-1] else FALSE
            previous.append(select(wraps, end, select(carries, step - 1, step)))
            carries = wraps
        start = _copy_of(self.before, f"{self.name}_history_start", dimensions=len(repeats))
        history = _copy_of(start, f"{self.name}_history")
        earlier = _redirect(stage, lambda coords, i: call(history, [*coords, *previous], i))
        values = [earlier(select(update.predicate, new, old)) for new, old in zip(update.values, self.own)]
        history.definitions.append(
            define(history, [*update.coords, *steps], values, update.domain, TRUE, update.location)
        )
        self.history = Update(self.symbols, self.name, history, start, history)
        self.history._reads_only_results = True
        at = pure_coords(stage.dimensions)
        return [
            pure_flow(
                [call(history, [*at, *ends], i) for i in range(len(values))], var_names(len(at)), adjoints
            )
        ]


def _anywhere(symbols: Symbols, adjoint: Adjoint, update: Definition) -> Node:
    """Reads an adjoint at the usual Vars, padded in the dimensions that an update runs along."""
    padded = {d for d, name in enumerate(update.pure) if name is None}
    return adjoint.read(symbols, pure_coords(len(update.pure)), padded)
