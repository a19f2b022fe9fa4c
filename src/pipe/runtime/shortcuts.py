"""The quickest way through a call: one kernel on the CPU, on arrays just like those of an earlier call."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from pipe.backends.runner import Runner
from pipe.runtime.replay import replay_of
from pipe.runtime.results import maker_like

if TYPE_CHECKING:
    from pipe.backends.cpu.shortcut import Door


_MOST_SECONDS = 0.002
"""A longer call gains nothing to speak of."""


def shortcut_for(runner: Runner, inputs: list[Any], results: list[Any], has_out: bool) -> Shortcut | None:
    """For a call that has just been made on these arrays, in place."""
    replay = replay_of(runner)
    if replay is None or replay.sole is None or replay.sole.launch.seconds > _MOST_SECONDS:
        return None
    from pipe.backends.cpu.shortcut import Door, is_possible

    launch, slots, places = replay.sole
    if not is_possible() or any(result.size == 0 for result in results):
        return None
    return Shortcut(Door(launch, inputs + results, len(inputs), slots), places, results, has_out)


class Shortcut:
    """For calls like one that gave these `results`, into an `out` or not."""

    def __init__(self, door: Door, places: Sequence[int], results: Sequence[Any], has_out: bool) -> None:
        """`places` are those of the kernel's Params among a call's values."""
        self._door, self._enter, self._tables, self._pack = door, door.enter, door.tables, door.pack
        self._places, self._has_out = places, has_out
        self._makers = [*map(maker_like, results)]

    def run(self, images: Sequence[Any], values: Sequence[Any], out: Any) -> Sequence[Any] | None:
        """The results, or None if the call has to go the long way."""
        results: Sequence[Any]
        if out is None:
            if self._has_out:
                return None
            results = (*map(operator.call, self._makers),)
        else:
            results = (
                (out,) if out.__class__ is ndarray else tuple(out) if out.__class__ in (list, tuple) else ()
            )
            if not self._has_out or len(results) != len(self._makers):
                return None
        if self._places:
            call = self._pack(*map(id, images), *map(id, results), *map(values.__getitem__, self._places))
        elif len(images) == 1 == len(results):  # The usual case is worth its own line.
            call = self._pack(id(images[0]), id(results[0]))
        else:
            call = self._pack(*map(id, images), *map(id, results))
        return None if self._enter(call, self._tables) else results
