"""The launches of a pipeline's calls of one shape. They are recorded once, and played back at each call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pipe.backends import forks
from pipe.backends.opencl.commands import Launch
from pipe.backends.opencl.device import Device
from pipe.backends.opencl.launch import BoundKernel
from pipe.backends.opencl.memory import allocate
from pipe.backends.opencl.playback import Playback
from pipe.backends.opencl.pool import Lease


class Source(NamedTuple):
    """Where a kernel's buffer comes from: the call's `image`s, its `scratch`, or the `table`s."""

    kind: str
    place: int


class Line(NamedTuple):
    kernel: BoundKernel
    buffers: Sequence[Source]
    params: Sequence[int]
    """Their places among the call's values."""


class Player(Playback):
    """A recording, with the arguments that each call has to set."""

    def __init__(self, device: Device, lines: Sequence[Line], tables: Sequence[Lease]) -> None:
        super().__init__(device.queue)
        self.record([line.kernel.launch() for line in lines])
        self.ticket = object()
        self.scratch: list[Lease] = []
        """Held only during a call."""
        self.open: dict[str, list[tuple[Any, int, int]]] = {"image": [], "scratch": [], "table": []}
        self.params = []
        self.values: Sequence[Any] | None = None
        """Those of the Params at the latest call."""
        for line, handle in zip(lines, self.handles):
            numbers = line.kernel.positions
            for number, source in zip(numbers, line.buffers):
                self.open[source.kind].append((handle.set_arg, number, source.place))
            for number, place, pack in zip(numbers[len(line.buffers) :], line.params, line.kernel.packers):
                self.params.append((handle._set_arg_buf, number, place, pack))
        self.images: list[list[Any]] = [[None, *each] for each in self.open["image"]]
        """Each begins with the token of the buffer that it is set to."""
        self.bind("table", tables)

    def bind(self, kind: str, leases: Sequence[Lease]) -> None:
        for set_arg, number, place in self.open[kind]:
            set_arg(number, leases[place].memory)


class Script:
    """Threads that call at once have a Player each."""

    def __init__(
        self, device: Device, lines: Sequence[Line], sizes: Sequence[int], tables: Sequence[Lease]
    ) -> None:
        """`sizes` are those of the scratch buffers."""
        self.device, self._lines, self._sizes, self._tables = device, lines, sizes, tables
        self._pool, self._bytes = device.pool, 0
        self.is_quick = False
        """Whether a call has been timed, and was."""
        self._idle = [Player(device, lines, tables)]

    def fits_several_times(self) -> bool:
        """Whether the device has room for as many frames as `run.map` has under way."""
        return 3 * sum(self._sizes) <= self.device.job_bytes

    def new_scratch(self) -> list[Lease]:
        return [allocate(self.device, size) for size in self._sizes]

    def start(self, images: Sequence[Any], values: Sequence[Any]) -> Player:
        """A Player with every argument set. Give it back with `finish`."""
        if forks.OPENCL.is_forked:  # A launch from here would corrupt the parent's queue.
            forks.OPENCL.refuse_if_forked()
        try:
            player = self._idle.pop()
        except IndexError:
            player = Player(self.device, self._lines, self._tables)
        if self._sizes:
            scratch = self._pool.reclaim(player.ticket)
            if scratch is None:
                scratch = self.new_scratch()
                self._bytes = sum(lease.size for lease in scratch)
                player.bind("scratch", scratch)
            player.scratch = scratch
        for argument in player.images:
            token, set_arg, number, place = argument
            if (image := images[place])._token is not token:
                set_arg(number, image._buffer)
                argument[0] = image._token
        if values != player.values or 0 in values:  # 0.0 equals -0.0.
            for set_arg, number, place, pack in player.params:
                set_arg(number, pack(values[place]))
            player.values = values
        return player

    def finish(self, player: Player) -> None:
        if self._sizes:
            self._pool.park(player.ticket, player.scratch, self._bytes)
            player.scratch = []
        self._idle.append(player)

    def commands(
        self, images: Sequence[Any], values: Sequence[Any], scratch: Sequence[Lease]
    ) -> list[Launch]:
        """One call's launches, for a command buffer."""

        def buffer(source: Source) -> Any:
            if source.kind == "image":
                return images[source.place]._buffer
            return (scratch if source.kind == "scratch" else self._tables)[source.place].memory

        return [
            kernel.launch(
                [*map(buffer, buffers), *(pack(values[i]) for i, pack in zip(params, kernel.packers))]
            )
            for kernel, buffers, params in self._lines
        ]
