"""Lists the nests that may be best for a stored stage: what to vectorize, and what to unroll."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from pipe.analysis.reductions import as_reduction
from pipe.autoschedule.affine import forms_of
from pipe.autoschedule.channels import channels_share_work
from pipe.autoschedule.cpu.cost.body import Body
from pipe.autoschedule.cpu.cost.counting import LARGEST_BODY, Bodies, Fused, TooLarge
from pipe.autoschedule.cpu.cost.nests import Kind, Nest
from pipe.graph.stage import Definition
from pipe.ir.node import Node, depends_on_data, is_const, walk

_CHAINS = 4
"""The number of scalar scans that are interleaved, to hide the latency of each step."""
_SCATTER_LANES = 8
_NEAR = 64
_LIGHT_SCATTER = 14
"""In simple ops. A step of floats that does less gains nothing from vectors, and must take them apart."""
_MOST_POINTS = 16
_MOST_WRITTEN_OUT, _MOST_CASES = 9, 32
"""The longest loop to unroll in full, and the longest if that folds a `select` or a sum's stores."""


def _is_computed(coord: Node) -> bool:
    """Whether a coordinate comes from data or from floats, and so may be anything."""
    return depends_on_data(coord) or any(part.free and part.type.is_float() for part in walk([coord]))


class Unrolling:
    """The ways to compute one definition of a stage, or with None, all of them in registers."""

    def __init__(self, bodies: Bodies, fused: Fused, part: Definition | None, rvar: str | None) -> None:
        """`rvar` is the RVar that the stage's update is to be vectorized along, if any."""
        self._bodies, self._model, self._cpu = bodies, bodies.model, bodies.cpu
        self._fused, self._part, self._definition = fused, part, part or fused.stage.definitions[0]
        self._extents, self._channels = (
            self._model.extents(self._definition),
            tuple(self._model.channels(self._definition)),
        )
        self._rvars = [axis.name for axis in self._definition.domain]
        self._kind, self._along = self._innermost(rvar if self._rvars else None)
        self._flat = self._flat_channels()

    def _innermost(self, rvar: str | None) -> tuple[Kind, str | None]:
        """Chooses the kind of the nests, and their innermost loop."""
        stage, definition, extents = self._fused.stage, self._definition, self._extents
        long, dense = (self._model.long_vars(each) for each in (definition, stage.definitions[0]))
        serial = next(iter([*self._rvars, *long]), None)
        if any(map(_is_computed, definition.coords)):
            # Lanes along a pure Var never meet. Along an RVar, they find their terms and then add in turn.
            if long and extents[long[0]] >= 4 * _SCATTER_LANES and self._keeps_to_rows(long[0]):
                return "scatter", long[0]
            along = self._scattering_rvar()
            return ("scatter", along) if along else ("scalar", serial)
        if rvar:
            return "reduction", rvar
        if not dense or not (name := definition.pure[stage.vars.index(dense[0])]):
            return "scalar", serial
        return "vector", name

    def _flat_channels(self) -> str | None:
        """Gives the variable of the channels, if they and the innermost loop can be one row."""
        storage, definition = self._bodies.storage, self._definition
        if self._kind == "vector":
            is_flat = self._channels == definition.pure[2:3] != () and storage.is_flat(*self._fused)
            return self._channels[0] if is_flat else None
        reduction = as_reduction(self._fused.stage, definition) if self._along in self._rvars else None
        is_exact = self._kind == "scatter" and not any(type.is_float() for type in self._fused.stage.types)
        if not (reduction and reduction.ops and (self._kind == "reduction" or is_exact)):
            return None
        return storage.flat_rvar(definition, str(self._along), *self._fused)

    def _keeps_to_rows(self, name: str) -> bool:
        """Whether neighbours along a Var read near each other, which the parts of an image do not."""
        reads = (read for read in self._definition.calls if read.ref is not self._fused.stage)
        places = [
            (d, coord) for read in reads for d, coord in enumerate(read.args) if not depends_on_data(coord)
        ]
        forms = forms_of(self._model, self._definition, (coord for _, coord in places))
        return all(abs(forms[coord].slopes.get(name, 0)) <= (0 if d else _NEAR) for d, coord in places)

    def _scattering_rvar(self) -> str | None:
        """Gives a scatter's first long RVar, if vectors pay and the RVars inside it can be unrolled."""
        stage, update, copies = self._fused.stage, self._definition, 1
        definitions = [update, *(each for inline in self._fused.inline for each in inline.definitions)]
        places = (part for part in walk(update.coords) if part.free and not depends_on_data(part))
        work = sum(self._model.costs[each] for each in definitions) + sum(p.op.info.cpu_cost for p in places)
        reduction, has_floats = as_reduction(stage, update), any(type.is_float() for type in stage.types)
        if not (reduction and reduction.ops) or (has_floats and work < _LIGHT_SCATTER):
            return None
        for name, _, extent in update.domain:
            if self._extents[name] >= 8 * _SCATTER_LANES:
                return name
            if not is_const(extent) or (copies := copies * self._extents[name]) > _MOST_WRITTEN_OUT:
                break
        return None

    def _count(self, whole: Sequence[str], **points: int) -> Body:
        unrolled = {name: self._extents[name] for name in whole} | points
        return self._bodies.count(self._fused, self._part, self._along, bool(self._flat), unrolled)

    def _channel_options(self) -> list[tuple[str, ...]]:
        """Channels that lie side by side are unrolled. Others may be, so that they share work."""
        if (self._flat and self._kind == "vector") or not self._channels:
            return [()]
        are_first = self._channels[0] in (
            self._definition.pure[0],
            *self._bodies.storage.order(self._fused.stage, False)[:1],
        )
        return [self._channels] if self._fused.interleaved or are_first else [(), self._channels]

    def _short_vars(self, kept: str | None) -> Iterator[str]:
        """Yields the other variables that may be unrolled in full. The RVar `kept` must stay a loop."""
        stages, spans = (
            (self._fused.stage, *self._fused.inline),
            self._model.bounds.scopes[self._definition].spans,
        )
        has_cases = any(self._bodies.selectors(each) for stage in stages for each in stage.definitions)
        most = dict.fromkeys(
            self._model.long_vars(self._definition), _MOST_CASES if has_cases else _MOST_WRITTEN_OUT
        )
        reduction = self._kind == "reduction" and as_reduction(self._fused.stage, self._definition)
        if (reduction and reduction.ops) or (self._kind != "scalar" and self._along not in self._rvars):
            # Only the innermost can move inside the vectors, and keep the order of the steps.
            most |= dict.fromkeys([name for name in self._rvars if name != self._along][:1], _MOST_CASES)
        for name, extent in most.items():
            if (
                name not in (self._along, self._flat, kept)
                and is_const(spans[name].extent)
                and 1 < self._extents[name] <= extent
            ):
                yield name

    def nests(self, kept: str | None, is_plain: bool) -> Iterator[Nest]:
        """Yields the nests that are not too large. If it `is_plain`, they unroll no more than channels."""
        channels, short = self._channel_options(), () if is_plain else self._short_vars(kept)
        if self._kind == "scatter" and self._along in self._rvars:
            inside = self._rvars[: self._rvars.index(self._along)]
            channels = [(*channels[-1], *(name for name in inside if name != self._flat))]
        for whole in [*channels, *((*channels[-1], name) for name in short)]:
            with suppress(TooLarge):
                head = self._definition, self._extents, self._part is None, self._kind, self._along
                plain = Nest(*head, self._flat, whole, self._count(whole))
                if whole == channels[0] or plain.body.size <= LARGEST_BODY:
                    yield from self._widths(plain)
                    yield from self._tiles(plain) if whole in channels and not is_plain else ()
        definitions = (
            each for stage in (self._fused.stage, *self._fused.inline) for each in stage.definitions
        )
        if self._flat and self._kind == "vector" and any(map(channels_share_work, definitions)):
            by_pixels = copy.copy(self)
            by_pixels._flat = None
            yield from by_pixels.nests(kept, is_plain)

    def _tiles(self, plain: Nest) -> Iterator[Nest]:
        """Yields the nests that unroll a few points of one more variable."""
        one, long = plain.body, self._model.long_vars(self._definition)
        names = [name for name in long if name != self._along]
        if self._kind == "scalar" and names and self._rvars and not plain.whole:
            yield replace(
                plain,
                across=names[0],
                points=_CHAINS,
                body=self._count((), **{names[0]: _CHAINS}),
                single=one,
            )
        for name in (*names, *self._rvars[:1] * one.crosses_rows) if self._kind == "vector" else ():
            tile, most = replace(plain, across=name, single=one), min(self._extents[name], _MOST_POINTS)
            with suppress(TooLarge):
                if one.crosses_rows and one.steps == 1:  # A transpose does not extrapolate.
                    for points in (n for n in (4, 8, 16) if n <= most and n * one.size <= LARGEST_BODY):
                        lanes = max(points, min(self._cpu.vector_bytes // one.widest, 16))
                        yield replace(
                            tile, points=points, body=self._count(plain.whole, **{name: points}), lanes=lanes
                        )
                    continue
                two = self._count(plain.whole, **{name: 2})
                shares = two.per_lane + two.gathered < 1.9 * (one.per_lane + one.gathered)
                for points in range(2, most + 1) if one.steps > 1 else (2, 4, 8) * shares:
                    nest = replace(tile, points=points, body=one.extrapolated(two, points))
                    yield from self._widths(nest) if points <= most and nest.body.size <= LARGEST_BODY else ()

    def _widths(self, nest: Nest) -> Iterator[Nest]:
        """Yields a nest with the numbers of lanes that suit it."""
        body, size = nest.body, self._cpu.vector_bytes
        is_uniform = body.narrowest == body.widest
        if nest.kind == "scalar":
            yield nest
        elif nest.kind == "scatter":
            yield replace(
                nest, lanes=_SCATTER_LANES * (2 if nest.along in self._rvars and nest.copies <= 4 else 1)
            )
        elif nest.kind == "reduction":  # Several vectors at a time give it several accumulators.
            yield replace(
                nest,
                lanes=size
                // body.narrowest
                * (1 if set(nest.whole) - {*self._rvars} else 4 if is_uniform else 2),
            )
        elif body.steps > 1:
            for vectors in (1, 2, 4, 8):  # LLVM spills vectors whose lanes are no power of two.
                live = body.accumulators * vectors / body.widest + min(vectors, nest.points) + 2
                fits = live <= self._cpu.registers and 3 * vectors * body.size <= LARGEST_BODY
                if fits or vectors * nest.points == 1:
                    yield replace(nest, lanes=vectors * size // body.widest)
        else:
            lanes = min(size // body.narrowest, (2 if body.has_gathers else 4) * size // body.widest)
            # More vectors at a time hide a light loop's overhead.
            is_plain = is_uniform and not nest.whole and not body.has_gathers
            yield replace(
                nest, lanes=lanes * (4 if body.size < 10 else 2 if body.size < 60 else 1) ** is_plain
            )
