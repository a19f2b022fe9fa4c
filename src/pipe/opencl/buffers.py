"""Command buffers: calls that are recorded once and replayed."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from pipe.backends.opencl.driver.commands import KernelLaunch
from pipe.backends.opencl.driver.extensions import suggested_group
from pipe.backends.target import Target
from pipe.errors import InputError
from pipe.opencl.calls import DeviceCall, check
from pipe.opencl.pipelines import PipelineCall
from pipe.opencl.targets import opencl_device
from pipe.opencl.work import Event, Sequencer, Work
from pipe.runtime.arrays import Window
from pipe.runtime.calls.dispatch import recording
from pipe.runtime.executable import Executable


def _is_image(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_image, value))
    return isinstance(value, Window) or hasattr(value, "shape") or hasattr(value, "int_ptr")


class Command:
    """One recorded call of a pipeline, a Kernel, a copy or a fill."""

    def __init__(self, buffer: CommandBuffer, number: int) -> None:
        self._buffer, self._number = buffer, number

    def update(self, /, **arguments: Any) -> None:
        """Changes arguments of this command alone."""
        with self._buffer._lock:
            self._buffer._replace({self._number: self._call.given(arguments)})

    def resize(self, global_size: Any = None, local_size: Any = None, offset: Any = None) -> None:
        """Changes those of a Kernel's work sizes that are given."""
        with self._buffer._lock:
            self._buffer._replace({self._number: self._call.resized(global_size, local_size, offset)})

    @property
    def _call(self) -> DeviceCall:
        self._buffer._require_finalized("updated")
        return self._buffer._calls[self._number]

    def __repr__(self) -> str:
        return f"<Command {self._number}>"


class CommandBuffer:
    """Records the calls that this thread makes in its `with` block, to replay them afterwards.

    `emulate` keeps off the driver's command buffers. `check` validates each command as it is recorded, and
    not only at the end. `profile` times each replay.
    """

    def __init__(
        self,
        target: Target | str = "opencl",
        *,
        emulate: bool = False,
        check: bool = False,
        profile: bool = False,
    ) -> None:
        self._device = opencl_device(target)
        self._sequencer = Sequencer(self._device, timed=bool(profile), native=not emulate)
        self._checks_each, self._lock = check, threading.RLock()
        self._calls: list[DeviceCall] = []
        self._works: list[Work | None] = []
        """The steps of each call, or None while some of its arguments are missing."""
        self._is_entered = self._is_finalized = self._is_current = False

    @property
    def native(self) -> bool:
        """Whether the driver holds the commands. If not, they are emulated."""
        return self._sequencer.native

    @property
    def state(self) -> str:
        """`"recording"` until its block ends, `"finalized"` while arguments are open, then `"executable"`."""
        with self._lock:
            if not self._is_finalized:
                return "recording"
            return "finalized" if None in self._works else "executable"

    def __enter__(self) -> Self:
        with self._lock:
            if self._is_entered:
                problem = "is finalized" if self._is_finalized else "is being recorded already"
                raise InputError(f"this command buffer {problem}; make a new one to record more")
            if recording.buffer is not None:
                raise InputError("this thread is recording another command buffer; end that block first")
            self._is_entered, recording.buffer = True, self
        return self

    def __exit__(self, error: object, *_: object) -> None:
        recording.buffer = None
        with self._lock:
            try:
                if error is None:
                    for work in () if self._checks_each else filter(None, self._works):
                        check(work)
                    self._record()
                    self._is_finalized = True
            finally:
                if not self._is_finalized:
                    self._is_entered, self._calls, self._works = False, [], []

    def __len__(self) -> int:
        return len(self._calls)

    def __getitem__(self, number: int) -> Command:
        return Command(self, range(len(self))[number])

    def __iter__(self) -> Iterator[Command]:
        return (self[number] for number in range(len(self)))

    def replay(self) -> Event:
        """Queues the commands. It returns at once, unless some of them need the host."""
        if recording.buffer not in (None, self):
            raise InputError("one command buffer cannot be recorded in another; record its calls again")
        with self._lock:
            self._require_finalized("replayed")
            if None in self._works:
                missing = [f"{name!r} of {call.label}" for call in self._calls for name in call.open]
                raise InputError(
                    "this command buffer is finalized but not executable, since arguments are open: "
                    f"{', '.join(missing)}; give them with update"
                )
            if not self._is_current:
                self._record()
            return self._sequencer.play()

    def update(self, /, **arguments: Any) -> None:
        """Changes arguments by name, in each command that has one of that name. If it fails, none changes."""
        with self._lock:
            self._require_finalized("updated")
            changes: dict[int, dict[str, Any]] = {}
            for name, value in arguments.items():
                for number in self._takers(name):
                    changes.setdefault(number, {})[name] = value
            self._replace({number: self._calls[number].given(given) for number, given in changes.items()})

    def _takers(self, name: str) -> list[int]:
        numbers = [number for number, call in enumerate(self._calls) if name in call.names]
        if not numbers:
            names = ", ".join(dict.fromkeys(each for call in self._calls for each in call.names)) or "none"
            raise InputError(f"no command has an argument named {name!r}; the names are: {names}")
        held = [self._calls[number].arguments.get(name) for number in numbers]
        images = [value for value in held if _is_image(value) and name not in ("value", "size", "origin")]
        if images and any(value is not images[0] for value in held):
            raise InputError(
                f"the commands {numbers} have different images as {name!r}; "
                f"update one of them, as in commands[{numbers[0]}].update({name}=...)"
            )
        return numbers

    def _require_finalized(self, what: str) -> None:
        if not self._is_finalized:
            raise InputError(
                f"this command buffer is still recording, so it cannot be {what}; "
                "it is finalized when its `with` block ends without an error"
            )

    def _work(self, call: DeviceCall) -> Work | None:
        if call.open:
            return None
        work = call.work(self._device)
        for i, step in enumerate(work.main):
            if isinstance(step, KernelLaunch) and step.group is None:
                work.main[i] = step._replace(group=suggested_group(self._sequencer.queue, step))
        return work

    def _add(self, call: DeviceCall) -> Command:
        work = self._work(call)
        if work and self._checks_each:
            check(work)
        with self._lock:
            self._calls.append(call)
            self._works.append(work)
            return self[-1]

    def _add_pipeline(self, run: Executable, images: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """Gives the results, which each replay fills."""
        call = PipelineCall.of(run, images, named)
        self._add(call)
        out = call.arguments.get("out")
        return None if out is None else run._dispatcher.returned(out if isinstance(out, tuple) else (out,))

    def _replace(self, calls: Mapping[int, DeviceCall]) -> None:
        works = {number: self._work(call) for number, call in calls.items()}
        for number, work in works.items():
            if work:
                check(work, self._works[number])
        for number, call in calls.items():
            self._calls[number], self._works[number] = call, works[number]
        self._is_current = False

    def _record(self) -> None:
        if None not in self._works:
            self._sequencer.record([step for work in self._works if work for step in work.steps])
            self._is_current = True

    def __repr__(self) -> str:
        return f"<CommandBuffer of {len(self)} commands, {self.state}, native={self.native}>"
