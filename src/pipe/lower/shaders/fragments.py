"""Lowers a stage to a render pass: the code of its fragment shaders, and the regions that it reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from pipe.analysis.analysis import Analysis
from pipe.analysis.bounds import infer
from pipe.analysis.regions import Region
from pipe.errors import LimitError
from pipe.graph.loops import Loop, LoopKind, LoopNest
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.node import Node, Rewriter, const, is_const, var
from pipe.ir.ops import Op
from pipe.ir.simplify import cast, minimum, remake
from pipe.ir.types import INDEX
from pipe.lower.loops.body import BodyBuilder
from pipe.lower.loops.storage import Storage
from pipe.lower.program import Block, Buffer, For, Kernel, Produce, Store, map_nodes
from pipe.lower.shaders.surfaces import LARGEST_TEXTURE, Surface, texture_number
from pipe.lower.shaders.wide_texels import WideTexel, may_widen
from pipe.schedule.shaders import UnsupportedInShader
from pipe.transforms.reassociate import Reassociator

FRAGMENT = tuple(var(f"fragment {axis}", INDEX, (0, LARGEST_TEXTURE)) for axis in "xy")
"""The vars that hold the x and y of the texel that a fragment writes. The renderer defines them."""
_LARGEST_UNROLLED = 49
"""The most steps in a reduction that a shader unrolls."""


class Fragment(NamedTuple):
    """The code of the shader that draws one plane of one of a stage's values.

    Each of its stores that has a coordinate writes one component of the texel, and has that component's
    number as that coordinate.
    """

    value: int
    plane: int
    body: Block


@dataclass(frozen=True, eq=False, kw_only=True)
class RenderPass(Kernel):
    """A render pass: a kernel that draws a stage into textures with fragment shaders.

    Its code is in `fragments`. Its `body` is never run, and only gives `show_loops` something to print.
    """

    surface: Surface
    """The textures that it draws into."""
    fragments: tuple[Fragment, ...]
    wide: Callable[[], Fragment | None]
    """Gives a fragment that writes wide texels, or None if that would be no faster. It is lowered on first
    use.
    """
    reads: Mapping[Surface, Region] = field(default_factory=dict)
    """The region that it reads of each texture, in terms of the box that is drawn."""
    inline: Mapping[Stage, Region] = field(default_factory=dict)
    """The region that it computes of each inline stage, in the same terms."""


class _FragmentBodyBuilder(BodyBuilder):
    def _loops(self, definition: Definition) -> LoopNest:
        """Ignores the schedule: a fragment runs a reduction in order, unrolled if it is short."""
        extents = [axis.extent for axis in definition.domain]
        is_few = all(map(is_const, extents)) and math.prod(e.attr for e in extents) <= _LARGEST_UNROLLED
        kind: LoopKind = "unrolled" if is_few else "serial"
        return LoopNest(
            tuple(Loop(a.name, a.name, kind, reduces=True, ordered=True) for a in definition.domain)
        )


def _point(surface: Surface) -> list[Node]:
    """Gives the stage's coordinates for the fragment's texel, at its first channel."""
    offsets = {d: texture_number("slice", d) for d in surface.long}
    across, down = (texel - texture_number("corner", axis) for axis, texel in enumerate(FRAGMENT))
    box = surface.box()
    if len(surface.long) == 1:
        # The last row runs past the end.
        offsets = {d: minimum(down * surface.shaders.table_row + across, box[d].extent - 1) for d in offsets}
    else:
        offsets |= dict(zip(surface.long, (across, down)))
    return [span.low + offsets.get(d, 0) for d, span in enumerate(box)]


def _iterations(block: Block) -> int:
    """Gives an upper bound on the loop iterations that a block runs, with each exit test counted as one."""
    return sum(
        (each.var.range[1] + 2) * (1 + _iterations(each.body))
        if isinstance(each, For)
        else _iterations(getattr(each, "body", ()))
        for each in block
    )


def _display_loops(stage: Stage, surface: Surface) -> Block:
    """Gives the loops that a render pass is equivalent to, for `show_loops`."""
    block: Block = tuple(Store(buffer, (), const(0, buffer.type)) for buffer in surface.storage.buffers)
    for d in sorted(range(stage.dimensions), key=lambda d: d != surface.channel):
        extent, kind = surface.box()[d].extent, "unrolled" if d == surface.channel else "gpu_thread"
        index = var(f"{stage.name}.{stage.vars[d]}", INDEX, (0, extent.range[1] - 1))
        block = (For(index, extent, block, kind),)  # type: ignore[arg-type]
    return block


def lower_render_pass(
    analysis: Analysis,
    reassociator: Reassociator,
    stage: Stage,
    inline: Sequence[Stage],
    surface_of: Callable[[Source], Surface],
    name: Callable[[str], str],
    optimize: Callable[[Kernel], Kernel],
) -> RenderPass:
    """Builds the render pass of a stage. `inline` lists the stages computed within it, producers first.

    `optimize` runs the compiler's passes on the code of one fragment.
    """
    surface = surface_of(stage)
    needed = infer(analysis, [(stage, Region(tuple(surface.box())))], [*inline, stage]).needed
    sources = {s: surface_of(s) for s in needed if s is not stage and s not in inline}
    reads = {each: needed[source] for source, each in sources.items()}
    storage = {source: Storage(each.box(), each.storage.buffers) for source, each in sources.items()}
    points = _FragmentBodyBuilder(analysis, set(inline), reassociator, storage, name)
    points.has_fma = False
    values: dict[Buffer, tuple[Surface, int]] = {
        buffer: (each, i) for each in reads for i, buffer in enumerate(each.storage.buffers)
    }

    if long := next((b for b in (*values, *surface.storage.buffers) if b.type.width == 64), None):
        raise UnsupportedInShader(f"no texture can hold the {long.type} values of {long.name}", stage.name)

    def from_texture(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == Op.LOAD and old.ref in values:
            source, value = values[old.ref]
            return source.read(value, args, old.limits)
        return remake(old, args)

    def computed(value: int, places: Sequence[Sequence[Node]], channels: range) -> tuple[Block, list[Node]]:
        moved = [
            [at + c * (d == surface.channel) for d, at in enumerate(p)] for p in places for c in channels
        ]
        try:
            code, results = points.values(stage, moved)
        except LimitError:
            raise UnsupportedInShader("its shader would be too long", stage.name) from None
        return code, [cast(surface.storage.buffers[value].type, each[value]) for each in results]

    def fragment(value: int, plane: int, code: Block, components: Sequence[Node]) -> Fragment:
        texel = replace(surface.storage.buffers[value], type=components[0].type)  # A wide one holds words.
        code += tuple(Store(texel, (const(i),), component) for i, component in enumerate(components))
        code = optimize(Kernel(stage.name, surface.shaders.target, code)).body
        if _iterations(code) > (most := surface.shaders.most_iterations):
            raise UnsupportedInShader(f"each of its fragments may take over {most} steps", stage.name)
        return Fragment(value, plane, map_nodes(code, Rewriter(from_texture)))

    fragments = tuple(
        fragment(value, plane, *computed(value, [_point(surface)], channels))
        for value in range(len(stage.types))
        for plane, channels in enumerate(surface.planes(value))
    )

    def wide() -> Fragment | None:
        texel = WideTexel.of(surface)
        if texel is None or not may_widen(fragments[0].body):
            return None
        left = surface.box()[0].low + texel.first_pixel(FRAGMENT[0])
        places = [[left + i, *_point(surface)[1:]] for i in range(texel.pixels)]
        code, results = computed(0, places, range(len(surface.channels)))
        result = fragment(0, 0, code, texel.packed(FRAGMENT[0], results))
        return result if texel.is_cheaper(result.body, fragments[0].body) else None

    return RenderPass(
        stage.name,
        surface.shaders.target,
        (Produce(stage.name, _display_loops(stage, surface)),),
        (*values, *surface.storage.buffers),
        frozenset(surface.storage.buffers),
        surface=surface,
        fragments=fragments,
        wide=cache(wide),
        reads=reads,
        inline={each: needed[each] for each in inline if each in needed},
    )
