"""Finds out how definitions use colour channels, which decides whether interleaved pixels need shuffling."""

from __future__ import annotations

from collections.abc import Sequence

from pipe.autoschedule.reads import is_gather
from pipe.graph.stage import Definition
from pipe.ir.linear import terms_of
from pipe.ir.node import Node, walk
from pipe.ir.ops import Op


def is_look_up(read: Node) -> bool:
    """Whether a read's coordinates come only from the values of other reads, as in a lookup table."""
    return is_gather(read) and all(part.op != Op.VAR for part in walk(read.args, lambda p: p.op != Op.CALL))


def is_uniform(read: Node, definition: Definition) -> bool:
    """Whether a read is the same all along a row of pixels, as a filter's weight is."""
    return read.free.isdisjoint(definition.pure[:3:2])


def _keeps_channels_apart(read: Node, definition: Definition, channels: Sequence[str]) -> bool:
    """Whether a read takes each channel from the same channel, at a step of one in x."""
    # Of an edge rule's choice, only the arm for the inside counts.
    along_x = walk([x.args[1] if x.op == Op.SELECT else x for x in read.args[:1]])
    steps = [factor for part in along_x for atom, factor in terms_of(part)[0].items() if atom.free]
    is_resampled = any(step != 1 for step in steps) or any(
        part.op in (Op.DIV, Op.MOD, Op.CAST) and part.free for part in along_x
    )
    own = {d: {name} for d, name in enumerate(definition.pure) if name in channels}
    is_same = all(d < len(read.args) and read.args[d].free == name for d, name in own.items())
    is_same = is_same and not any(definition.pure[0] in coord.free for coord in read.args[1:])
    return (
        is_look_up(read)
        or is_uniform(read, definition)
        or (is_same and not is_resampled and not is_gather(read))
    )


def runs_along_pixels(read: Node, along: str, channel: Node) -> bool:
    """Whether a read takes one `channel`, and moves a pixel for each step `along` and in no other way."""
    x, y, c, *others = read.args
    steps = [(atom.op, factor) for atom, factor in terms_of(x)[0].items() if along in atom.free]
    is_apart = all(each.free.isdisjoint((along, channel.attr)) for each in (y, *others))
    return c is channel and steps == [(Op.VAR, 1)] and channel.attr not in x.free and is_apart


def mixes_channels(definition: Definition, channels: Sequence[str]) -> bool:
    """Whether a definition treats its channels differently, so that they cannot be vectorized as one row."""
    arithmetic = walk(definition.values, lambda part: part.op != Op.CALL)
    return bool(channels) and (
        any(part.op == Op.VAR and part.attr in channels for part in arithmetic)
        or not all(_keeps_channels_apart(read, definition, channels) for read in definition.calls)
    )


def treats_channels_alike(definition: Definition) -> bool:
    """Whether a definition could be vectorized as one row, were its third dimension to hold channels."""
    if channels := [name for name in definition.pure[2:3] if name]:
        return not mixes_channels(definition, channels)
    return all(len(read.args) < 3 for read in definition.calls)


def channels_share_work(definition: Definition) -> bool:
    """Whether it has arithmetic on x that is the same for all channels, as in a vignette."""
    parts = walk(definition.values, lambda part: part.op != Op.CALL) if len(definition.pure) > 2 else ()
    return any(definition.pure[0] in part.free and definition.pure[2] not in part.free for part in parts)


def keeps_to_its_channel(definition: Definition) -> bool:
    """Whether each channel reads only that channel of its sources, and so shares no work with the others."""
    own = {definition.pure[2]}
    return all(is_look_up(read) or [c.free for c in read.args[2:]] == [own] for read in definition.calls)


def picks_channels(definition: Definition, source: object) -> bool:
    """Whether a definition reads constant channels of a source, as a colour conversion does."""
    return any(
        read.ref is source and len(read.args) > 2 and not read.args[2].free for read in definition.calls
    )
