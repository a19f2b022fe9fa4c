"""The order of each source's dimensions in memory, which sets what a vector of its points costs to load."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from functools import cache

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.channels import is_look_up, is_uniform, mixes_channels, runs_along_pixels
from pipe.autoschedule.reads import is_gather
from pipe.graph.inputs import Image
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.node import depends_on_data, is_const, walk
from pipe.ir.ops import Op


class Storage:
    """A stage's dimensions lie in the order that `orientation` chose, unless its channels are interleaved."""

    def __init__(self, draft: Draft, vectorizes_an_rvar: Set[str]) -> None:
        self._draft, self._model, pipeline = draft, draft.model, draft.model.pipeline
        self.order, self.strides = cache(self._order), cache(self._strides)
        self.mixing = {
            s
            for s in pipeline.stages
            if any(mixes_channels(d, self._model.channels(d)) for d in s.definitions)
        }
        """The stages whose channels are not all treated alike."""
        self.streams = {s: self._streams(s, s.name not in vectorizes_an_rvar) for s in pipeline.stages}
        """The sources that each stage reads along with its own pixels, unlike tables and weights."""
        arrays: list[Source] = [*pipeline.images, *pipeline.outputs]
        self.interleaved = set(filter(self._model.is_interleaved, arrays))
        """To begin with: the caller's interleaved arrays, and what follows from them with no shuffle."""
        for stage in pipeline.stages:
            follows = self.streams[stage] and self.streams[stage] <= self.interleaved
            if follows and self.may_interleave(stage) and stage not in self.mixing:
                self.interleaved.add(stage)

    def _streams(self, stage: Stage, is_picture: bool) -> set[Source]:
        has_weights = is_picture and stage.dimensions > 2
        return {
            read.ref
            for each in stage.definitions
            for read in each.calls
            if not (is_look_up(read) or (has_weights and None not in each.pure and is_uniform(read, each)))
        } - {stage}

    def may_interleave(self, stage: Stage) -> bool:
        has_channels = stage.dimensions >= 3 and self._model.channels(stage.definitions[0]) == [stage.vars[2]]
        return has_channels and not self._draft.is_kept(stage) and stage not in self._model.pipeline.outputs

    def is_flat(self, stage: Stage, inline: Sequence[Stage], interleaved: Set[Source]) -> bool:
        """Whether a stage and its inline producers can treat x and the channels as one row."""
        own = {stage, *inline}
        reached = producers_first([stage], lambda each: list(self.streams[each] & own))
        loaded = {source for each in reached for source in self.streams[each]} - own
        return interleaved >= loaded | {stage} and self.mixing.isdisjoint(own)

    def flat_rvar(
        self, update: Definition, along: str, stage: Stage, inline: Sequence[Stage], interleaved: Set[Source]
    ) -> str | None:
        """Gives the RVar that runs over all channels of the pixels that an update reads `along` a row."""
        pixels = [read for read in update.calls if read.ref is not stage and along in read.free]
        pixels = [read for read in pixels if not is_look_up(read)]
        if not pixels or not all(read.ref.dimensions > 2 for read in pixels):
            return None
        sources, channel = {read.ref for read in pixels}, pixels[0].args[2]
        extents = {axis.name: axis.extent for axis in update.domain if is_const(axis.min, 0)}
        if channel.op != Op.VAR or not is_const(extents.get(channel.attr, channel)):
            return None
        own = {along, channel.attr}
        loaded = {source for each in inline for source in self.streams[each]} | sources
        rest = walk([*update.coords, *update.values, update.predicate], lambda part: part not in pixels)
        is_flat = (
            self.mixing.isdisjoint(inline)
            and all(
                each in interleaved and self.strides(each, True).get(0) == extents[channel.attr].attr
                for each in loaded.difference(inline)
            )
            and all(runs_along_pixels(read, along, channel) for read in pixels)
            and not any(part.op == Op.VAR and part.attr in own for part in rest)
        )
        return str(channel.attr) if is_flat else None

    def _order_for_gathers(self, stage: Stage) -> list[str]:
        """Gives an order that makes the values gathered from a small grid adjacent, or []."""
        model, channels = self._model, self._model.channels(stage.definitions[0])
        readers = [d for each in model.pipeline.consumers[stage] for d in each.definitions]
        reads = [read for definition in readers for read in definition.calls if read.ref is stage]
        looked_up = {d for read in reads for d, coord in enumerate(read.args) if depends_on_data(coord)}
        if len(looked_up) != 1 or not reads or not all(map(is_gather, reads)) or stage.updates:
            return []
        (d,), extents = looked_up, model.extents(stage.definitions[0])
        run = len({read.args[d] for read in reads}) * math.prod(extents[name] for name in channels)
        is_small = model.points(stage) <= max(math.prod(model.extents(each).values()) for each in readers)
        return [*channels, stage.vars[d]] if d and run >= 4 and is_small else []

    def _order(self, stage: Stage, is_interleaved: bool) -> list[str]:
        """Gives the Vars of one of our own buffers, innermost first."""
        if stage.storage_order:
            return [stage.vars[d] for d in stage.storage_order]
        first = [stage.vars[2]] if is_interleaved else self._order_for_gathers(stage)
        return list(dict.fromkeys([*first, *stage.vars]))

    def _strides(self, source: Source, is_interleaved: bool) -> dict[int, int]:
        """Gives the strides that are small constants, by dimension. The others go from row to row."""
        model = self._model
        if isinstance(source, Image) or model.is_array(source):
            known = (model.analysis.arguments("stride", source.name, 0, d) for d in range(source.dimensions))
            return {d: abs(stride.attr) for d, stride in enumerate(known) if is_const(stride)}
        strides, stride, first = {}, 1, source.definitions[0]
        for name in self.order(source, is_interleaved):
            strides[source.vars.index(name)] = stride
            if name not in model.channels(first):
                break
            stride *= model.extents(first)[name]
        return strides
