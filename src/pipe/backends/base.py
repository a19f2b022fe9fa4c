"""The device interface: all that the runtime knows of a GPU.

A `Backend` opens `Device`s. A device gives a `Renderer`, which states its capabilities and turns kernels into
text, and a `LaunchPlan` for each shape of call, which carries out the device's part of a host program.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from pipe.analysis.arguments import Key
from pipe.backends.forks import ForkGuard
from pipe.errors import LimitError
from pipe.graph.pipeline import Pipeline
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import FALSE, TRUE, Node
from pipe.ir.semantics import Array
from pipe.lower.host import program as host
from pipe.lower.host.coherence import kernel_host_program
from pipe.lower.program import Buffer, Kernel, Program
from pipe.schedule.machine import Cpu, Machine

if TYPE_CHECKING:
    from pipe.backends.device_image import DeviceImage
    from pipe.backends.listing import DeviceInfo
    from pipe.backends.target import Target

Action = Callable[[list[Any], Sequence[Any], Any], object]
"""One step of a call. It takes the call's memory by slot, the Params' values, and the launch plan's frame."""


class TooLarge(LimitError):
    """A call does not fit its device whole. The runtime catches this, and makes the call in tiles."""

    def __init__(self, what: str, needed: int, how: str, most: int) -> None:
        super().__init__(f"{what} needs {needed} bytes, and the device has {most} {how}")


class Step(NamedTuple):
    """An operation of a host program, bound to the numbers of one shape of call."""

    verb: str
    name: str
    on_device: bool
    run: Action | None = None
    """What each call does for this step. It is None if binding the step was all there was to do."""
    profile: Callable[[list[Any], Sequence[Any], Any], Mapping[str, float]] | None = None
    """If it has parts, this runs it in the place of `run`, and gives the seconds of each."""


@dataclass
class Binding:
    """What the executor and a launch plan share while they bind a host program to one shape of call."""

    pipeline: Pipeline
    program: Program
    sources: Mapping[Kernel, Mapping[str, str]]
    formats: Mapping[Buffer, Hashable | None]
    """For each of the caller's arrays, in order, its format on the device, or None if it is on the host."""
    numbers: dict[Key, Any]
    slots: dict[Hashable, int] = field(init=False)
    """The index of each place in a call's list of memory. The caller's arrays come first."""
    value_keys: list[Key] = field(init=False)
    """What each of an action's values is: the Params, then the counters of the loops that are around it."""

    def __post_init__(self) -> None:
        self.value_keys = [("param", parameter.name) for parameter in self.pipeline.parameters]
        places = (host.Place(buffer, format is not None) for buffer, format in self.formats.items())
        self.slots = {place: slot for slot, place in enumerate(places)}

    @property
    def resident(self) -> dict[Buffer, Node]:
        return {buffer: FALSE if format is None else TRUE for buffer, format in self.formats.items()}

    def slot(self, place: Hashable) -> int:
        return self.slots.setdefault(place, len(self.slots))

    def param_places(self, kernel: Kernel) -> list[int]:
        """Returns the index of each of a kernel's Params among a call's values."""
        return [self.value_keys.index(param.attr) for param in kernel.params]


def fixed_values(kernel: Kernel, evaluate: Evaluator) -> list[Any]:
    """The values that the host computes for a kernel, each within the range of its type.

    One that nothing uses, such as the size of an empty region, may be out of any range.
    """
    return [
        evaluate(value) if name.type.is_float() else min(max(evaluate(value), name.type.low), name.type.high)
        for name, value in kernel.fixed
    ]


class LaunchPlan:
    """A device's part in the calls of one shape. This base class serves calls that use no device."""

    sources: Mapping[str, str] = {}
    """The source of each shader or kernel that these calls run in place of the renderer's usual one."""

    def __init__(self, binding: Binding) -> None:
        self.binding = binding

    @property
    def can_overlap(self) -> bool:
        """Whether `run.map` may copy some frames to and from the device while it works on another."""
        return False

    def host_program(self) -> host.Block:
        return kernel_host_program(self.binding.program, self.binding.pipeline, self.binding.resident)

    def bind(self, operation: host.Operation, evaluate: Evaluator) -> Step | None:
        """Prepares an operation that involves the device, unless it has no effect. They come in order."""
        raise NotImplementedError(operation)

    def seal(self) -> None:
        """Follows the last `bind`. It raises TooLarge if the call's memory does not fit the device."""
        self._blank_slots: list[Any] = [None] * (len(self.binding.slots) - len(self.binding.formats))

    def catch_up(self, frame: Any) -> None:
        """Is called now and then in a long loop, so that the work that is queued on a device stays small."""

    def run(self, actions: Sequence[Action], arrays: Sequence[Any], values: Sequence[Any]) -> None:
        """Makes one call: sets up its memory and its frame, and runs the actions in order."""
        memory = [*arrays, *self._blank_slots]
        for action in actions:
            action(memory, values, None)

    def replay(self, arrays: Sequence[Any], values: Sequence[Any]) -> bool:
        """Repeats an earlier call that had these very arrays, as the user gave them, if it can."""
        return False


class Renderer(ABC):
    """States what a device can do, and writes its kernels. It needs no driver, so exports use it too.

    Equal renderers give equal code, so subclasses are frozen dataclasses.
    """

    is_cached: ClassVar[bool] = True
    """Whether its text is all that a later process needs, so that the lowered code need not be kept."""
    takes_dense_arrays: ClassVar[bool] = True
    """Whether an array goes to the device as one block, on which kernels make aligned, wide accesses."""

    @abstractmethod
    def machine(self, cpu: Cpu) -> Machine:
        """Returns the capabilities that the scheduler and the lowering are given."""

    @abstractmethod
    def render(self, kernel: Kernel, program: Program) -> dict[str, str]:
        """Returns a kernel's source, by the name of each of its parts."""

    @abstractmethod
    def avoiding(self, error: Exception) -> Renderer | None:
        """Returns a renderer with lesser capabilities whose schedules avoid this error, or None."""

    def check(self, lowered: Callable[[], Program]) -> None:  # noqa: B027
        """Raises UnsupportedInShader for a stage that was given to the device but cannot be rendered."""

    def image_format(self, shape: Sequence[int], dtype: np.dtype[Any], axes: str) -> Hashable | None:
        """Returns the format for a new device image, or None if the device cannot hold such an array."""
        return "buffer"

    def check_image(self, image: DeviceImage, axes: str) -> None:  # noqa: B027
        """Raises an InputError if rendered code cannot use a device image."""


class Device(ABC):
    """An opened device. `BufferDevice` implements most of this for any device whose memory is buffers."""

    backend: Backend
    name: str
    is_gpu: bool

    @abstractmethod
    def renderer(self, target: Target) -> Renderer: ...

    @abstractmethod
    def plan(self, renderer: Renderer, binding: Binding) -> LaunchPlan: ...

    @abstractmethod
    def new_image(
        self, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype[Any], format: Hashable
    ) -> DeviceImage:
        """Allocates an uninitialised image. Its strides are those of an array that may be an `out`."""

    @abstractmethod
    def upload(self, array: Array, target: Target) -> DeviceImage:
        """Copies an array into a new image on the device."""

    @abstractmethod
    def finish(self) -> None:
        """Waits for all work so far. Ctrl-C ends the wait."""

    def pinned_bytes(self, size: int) -> Array | None:
        """Allocates page-locked host memory, which the device copies quickly, or returns None."""
        return None


class Backend(ABC):
    """One kind of device, and the target of the same name. Importing it must load no driver."""

    name: str
    fork_guard: ForkGuard
    options: tuple[str, ...] = ()
    """The fields of `Target` that only this backend takes."""
    is_general: bool = True
    """Whether `auto` may choose it, and tuning varies its schedules."""
    runs_externs: bool = False
    """Whether it runs stages that are hand-written kernels."""
    follows_thread: bool = False
    """Whether `open` may give another device on another thread, or later on the same one."""

    @abstractmethod
    def open(self, target: Target) -> Device:
        """Opens the device that a target names, or the best. It raises a DeviceError if there is none."""

    @abstractmethod
    def devices(self) -> Iterator[DeviceInfo]:
        """Describes each device, in the order that a target counts them."""

    def adopt(self, value: Any, what: str) -> DeviceImage | None:
        """Wraps another library's array on such a device, with no copy. Any other value gives None."""
        return None

    def check(self, target: Target) -> None:  # noqa: B027
        """Raises an InputError if one of its `options` has a value that no device takes."""


BACKENDS: dict[str, Backend] = {}


def register(backend: Backend) -> None:
    BACKENDS[backend.name] = backend
