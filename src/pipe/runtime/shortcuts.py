"""The quickest ways through a call, on arrays just like those of an earlier call."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from numpy import ndarray

from pipe.backends.runner import Runner
from pipe.runtime.replay import replay_of
from pipe.runtime.results import maker_like

if TYPE_CHECKING:
    from pipe.backends.cpu.driver.shortcut import Door
    from pipe.backends.opencl.script import Script


_MOST_SECONDS = 0.002
"""A longer call gains nothing to speak of."""


class Shortcut(Protocol):
    def run(self, images: Sequence[Any], values: Sequence[Any], out: Any) -> Sequence[Any] | None:
        """The results, or None if the call has to go the long way."""


def shortcut_for(runner: Runner, inputs: list[Any], results: list[Any], has_out: bool) -> Shortcut | None:
    """For a call that has just been made on these arrays, in place."""
    replay = replay_of(runner)
    if replay and replay.script and replay.only_launches:
        return _OnDevice(replay.script, inputs, results, has_out)
    if replay is None or replay.sole is None or replay.sole.launch.seconds > _MOST_SECONDS:
        return None
    from pipe.backends.cpu.driver.shortcut import Door, is_possible

    launch, slots, places = replay.sole
    if not is_possible() or any(result.size == 0 for result in results):
        return None
    return _OnCpu(Door(launch, inputs + results, len(inputs), slots), places, results, has_out)


class _OnCpu:
    """For calls of one kernel, like one that gave these `results`, into an `out` or not."""

    def __init__(self, door: Door, places: Sequence[int], results: Sequence[Any], has_out: bool) -> None:
        """`places` are those of the kernel's Params among a call's values."""
        self._door, self._enter, self._tables, self._pack = door, door.enter, door.tables, door.pack
        self._places, self._has_out = places, has_out
        self._makers = [*map(maker_like, results)]

    def run(self, images: Sequence[Any], values: Sequence[Any], out: Any) -> Sequence[Any] | None:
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


class _OnDevice:
    """For calls that only queue kernels."""

    def __init__(self, script: Script, inputs: Sequence[Any], results: Sequence[Any], has_out: bool) -> None:
        self._script, self._has_out = script, has_out
        # The host arrays among them are constant tables, which the device holds already.
        self._inputs = [(i, each._form) for i, each in enumerate(inputs) if each.__class__ is not ndarray]
        self._results = [each._form for each in results]
        self._makers = [] if has_out else [each._maker() for each in results]

    def run(self, images: Sequence[Any], values: Sequence[Any], out: Any) -> Sequence[Any] | None:
        script, buffers = self._script, []
        results: Sequence[Any]
        if (out is None) is self._has_out:
            return None
        for i, form in self._inputs:
            if getattr(images[i], "_form", None) != form:
                return None
            buffers.append(images[i]._buffer)
        if out is None:
            results = (*map(operator.call, self._makers),)
        else:
            results = out if out.__class__ in (list, tuple) else (out,)
            if len(results) != len(self._results):
                return None
            for each, form in zip(results, self._results):
                if getattr(each, "_form", None) != form or each._buffer in buffers:
                    return None
                buffers.append(each._buffer)
        if not script.is_quick:
            script.device.backlog.expect(script)
        player = script.start([*images, *results], values)
        player.play()
        script.finish(player)
        return results
