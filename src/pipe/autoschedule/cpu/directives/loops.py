"""Writes the directives for the loops of one nest."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from pipe.autoschedule.cpu.cost.nests import FEWEST_LANES, Nest
from pipe.autoschedule.cpu.search.estimates import Estimates
from pipe.autoschedule.cpu.search.tilings import Tiling
from pipe.graph.stage import Stage
from pipe.ir.node import is_const
from pipe.lang.func import Func

_WORST_GUESS = 4
"""A row may be this many times shorter than the typical one that it is scheduled for."""
_MOST_WASTE = 1.13


class LoopWriter:
    def __init__(self, estimates: Estimates, stage: Stage, func: Func, nest: Nest) -> None:
        """`func` takes the directives. It is the stage's own, or that of a copy."""
        self._estimates, self._draft, self._model = estimates, estimates.draft, estimates.model
        self._stage, self._func, self._nest = stage, func, nest
        if nest.in_registers:
            self._draft.accumulate_in_registers(stage)
        number = stage.definitions.index(nest.definition)
        self.loops = func.update(number - 1) if number else func
        self._names = {loop.id: loop.name for loop in nest.definition.nest.loops}
        """The innermost loop over each variable, until it has been given its place."""
        self._is_one_block = False
        """Whether a step holds just the points that are unrolled together."""

    def _split(self, name: str, stem: str, factor: int) -> str:
        """Splits the innermost loop over a variable, and gives the outer part."""
        outer, self._names[name] = self._names[name], self._draft.new_var(self._func._stage, stem)
        self.loops.split(outer, outer, self._names[name], factor)
        return outer

    def split_into_tiles(self, tiling: Tiling, is_bounded: bool) -> list[str]:
        """Gives the loops over tiles. If it `is_bounded`, no tile is much larger than the typical image."""
        nest, tiles = self._nest, []
        for name, size in tiling.sizes.items():
            unit = tiling.step if name == tiling.slide else nest.points if name == nest.across else 1
            if size == 1 < nest.extents[name] and name != nest.along:
                tiles.append(self._names.pop(name))
            elif size < nest.extents[name] or (is_bounded and name in self._model.long_vars(nest.definition)):
                # An extent is only an estimate, and a tile that was just too short would leave a sliver.
                size *= 2 if size >= nest.extents[name] else 1
                tiles.append(self._split(name, f"{name}_inner", -(-size // unit) * unit))
        # Tiles that follow each other then share a product's vectors.
        return [*tiles[1:], *tiles[:1]] if nest.body.steps > 1 and nest.across else tiles

    def split_into_steps(self, name: str, step: int) -> str:
        """Gives the loop over steps."""
        self._is_one_block = (name, step) == (self._nest.across, self._nest.points)
        return self._split(name, "row", step) if step > 1 else self._names.pop(name)

    def fuse(self, names: Sequence[str]) -> str:
        """Fuses several loops, and gives the name of the result."""
        fused = names[0]
        for number, name in enumerate(names[1:], 2):
            inner, fused = (
                fused,
                self._draft.new_var(self._func._stage, "tile" if number == len(names) else "tiles"),
            )
            self.loops.fuse(inner, name, fused)
        return fused

    def _lanes(self, width: float, is_exact: bool) -> int:
        """Narrows the nest's vectors until they suit rows of some width, which may be only a guess."""
        nest, body, lanes = self._nest, self._nest.body, self._nest.lanes
        span = self._model.bounds.scopes[nest.definition].spans[str(nest.along)].extent
        register = body.cpu.vector_bytes // body.narrowest
        if nest.kind == "vector" and not nest.flat and is_const(span) and span.attr <= min(register, width):
            return int(span.attr)
        if self._estimates.is_negligible(self._stage):  # It may then share the code of a larger stage.
            return lanes
        width = max(width - body.border, 1)
        if nest.kind == "reduction":
            while lanes > width or (lanes > 16 and width % lanes > width / 16):
                lanes //= 2
            return lanes
        shortest = width if is_exact else width / (2 if body.steps > 1 else _WORST_GUESS)
        while lanes > FEWEST_LANES and (
            lanes > shortest
            or (
                lanes > register
                and body.steps == 1
                and math.ceil(width / lanes) * lanes > _MOST_WASTE * width
            )
        ):
            lanes //= 2
        return lanes

    def _other_vars(self) -> list[str]:
        """Orders the Vars that have no place yet. One that no value depends on goes further in."""
        definition, channels = self._nest.definition, self._model.channels(self._nest.definition)
        used = frozenset().union(*(value.free for value in definition.values))
        names = [name for name in definition.pure if name and name in self._names]
        return sorted(names, key=lambda name: (name != self._nest.across, name not in channels, name in used))

    def _is_a_long_transpose(self, box: Mapping[str, float], width: float) -> bool:
        """Into the cache, such a one should follow its source's rows, a vector's worth of them at a time."""
        nest = self._nest
        is_plain = (
            nest.kind == "vector" and not (nest.flat or nest.definition.domain) and nest.body.steps == 1
        )
        return is_plain and nest.body.crosses_rows and nest.lanes < width <= box[str(nest.across)]

    def write(self, box: Mapping[str, float], is_sliced: bool, outer: Sequence[str], is_member: bool) -> None:
        """Orders, unrolls and vectorizes the loops over a box with these extents. `outer` go outside them.

        If the stage `is_member` of a group, it is written to the cache.
        """
        nest, loops, definition = self._nest, self.loops, self._nest.definition
        names = self._names = {name: loop for name, loop in self._names.items() if loop not in outer}
        unrolled = [names.pop(name) for name in nest.whole if name in names]
        if nest.across in names:
            blocks = {} if self._is_one_block else {nest.across: self._split(nest.across, "row", nest.points)}
            unrolled.append(names.pop(nest.across))
            names |= blocks
        width = box.get(str(nest.along), nest.extents.get(str(nest.along), 1))
        is_in_bands = is_member and nest.across in names and self._is_a_long_transpose(box, width)
        bands = [self._split(str(nest.along), "lane", nest.lanes)] if is_in_bands else []
        innermost = [names.pop(name) for name in (nest.flat, nest.along) if name in names]
        rvars = [names.pop(axis.name) for axis in definition.domain if axis.name in names]
        slices = [rvars.pop()] if is_sliced and rvars else []
        others = [names[name] for name in self._other_vars()]
        order = [
            *unrolled,
            *innermost,
            *rvars,
            *others[:1],
            *bands,
            *others[1:],
            *slices,
            *outer,
        ]
        if nest.kind in ("reduction", "scatter") and nest.along not in definition.pure:
            loops.atomic()
        if order != [loop.name for loop in loops._nest.loops]:
            loops.reorder(*order)
        for name in unrolled:
            loops.unroll(name)
        if nest.along and innermost and nest.kind != "scalar":
            vector = innermost[0]
            is_exact = width < nest.extents[nest.along] or self._model.has_known_shape
            if nest.flat:
                vector, width = (
                    self._draft.new_var(self._func._stage, "xc"),
                    width * box.get(nest.flat, nest.extents[nest.flat]),
                )
                loops.fuse(innermost[0], innermost[1], vector)
            loops.vectorize(vector, self._lanes(width, is_exact))
