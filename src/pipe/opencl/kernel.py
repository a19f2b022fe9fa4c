"""Hand-written kernels."""

from __future__ import annotations

import operator
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyopencl as cl

from pipe.backends.opencl.driver import programs
from pipe.backends.opencl.driver.commands import KernelLaunch, Sizes
from pipe.backends.opencl.driver.device import OpenCLDevice
from pipe.backends.opencl.driver.errors import driver_errors, failure
from pipe.backends.opencl.driver.images import OpenCLImage
from pipe.backends.target import Target
from pipe.errors import DeviceError, InputError
from pipe.lang.expr import Var
from pipe.lang.func import Func
from pipe.opencl import sources
from pipe.opencl.calls import DeviceCall, adopted, check, devices_of
from pipe.opencl.images import Image, Sampler
from pipe.opencl.parameters import KernelParameter, Mismatch, typedefs
from pipe.opencl.stages import extern_func
from pipe.opencl.targets import one_device, opencl_device, opencl_target
from pipe.opencl.work import Sequencer, Work
from pipe.runtime.calls.dispatch import recording


class BuiltKernel:
    """A hand-written kernel that is built for one device, with its declared parameters."""

    def __init__(self, device: OpenCLDevice, source: programs.KernelSource, name: str) -> None:
        self.name, self.source = name, source
        self.program, self.log = programs.build(device, name, source)
        known, info = typedefs([source.text, *source.headers.values()]), cl.kernel_work_group_info
        with driver_errors(f"describe the kernel {name!r}"):
            handle = self._handle()
            parameters = [KernelParameter.of(handle, i, known) for i in range(handle.num_args)]
            group = handle.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, device.queue.device)
        self.parameters = {each.name: each for each in parameters}
        if structs := [each for each in self.parameters.values() if each.is_struct]:
            sizes = programs.sizes_of(device, [each.type for each in structs], source)
            self.parameters |= {each.name: replace(each, size=size) for each, size in zip(structs, sizes)}
        self.required_group: Sizes | None = tuple(group) if any(group) else None
        self.samplers: dict[Sampler, cl.Sampler] = {}
        self.lock, self.sequencer = threading.Lock(), Sequencer(device, timed=True)

    def _handle(self) -> cl.Kernel:
        try:
            return cl.Kernel(self.program, self.name)
        except cl.Error as error:
            names = self.program.get_info(cl.program_info.KERNEL_NAMES).replace(";", ", ")
            why = f"the kernels in {self.source.label} are: {names or 'none'}"
            raise failure(error.code, f"find the kernel {self.name!r}", why, self.log) from error

    def refusal(self, problem: str) -> InputError:
        declared = ", ".join(map(str, self.parameters.values()))
        return InputError(f"{problem}; the kernel is {self.name}({declared})")


def _sizes(given: Any, what: str, least: int, count: int | None = None) -> Sizes:
    try:
        sizes = tuple(map(operator.index, given if np.iterable(given) else [given]))
    except TypeError:
        sizes = ()
    is_right_count = len(sizes) == count if count else 1 <= len(sizes) <= 3
    if not is_right_count or not all(least <= n < 1 << 63 for n in sizes):
        many = f"{count}, as global_size has," if count else "1 to 3"
        raise InputError(f"{what} must be {many} whole numbers of {least} or more, x first, not {given!r}")
    return sizes


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray | OpenCLImage):
        is_read_only = isinstance(value, np.ndarray) and not value.flags.writeable
        return f"{'a read-only' if is_read_only else 'an'} array of {value.dtype}"
    is_short = isinstance(value, int | float | tuple | np.generic | Image | None)
    return repr(value) if is_short else f"a {type(value).__name__}"


@dataclass(frozen=True)
class _KernelCall(DeviceCall):
    kernel: BuiltKernel
    grid: Sizes = ()
    group: Sizes | None = None
    offset: Sizes | None = None

    @property
    def label(self) -> str:
        return f"the kernel {self.kernel.name!r}"

    @property
    def names(self) -> Sequence[str]:
        return list(self.kernel.parameters)

    def refusal(self, problem: str) -> InputError:
        return self.kernel.refusal(problem)

    def accept(self, name: str, value: Any) -> Any:
        try:
            return self.kernel.parameters[name].accept(value)
        except Mismatch as wanted:
            raise self.refusal(f"{name!r} is {_described(value)}, but must be {wanted}") from None

    def resized(self, global_size: Any, local_size: Any, offset: Any) -> Self:
        grid = self.grid if global_size is None and self.grid else _sizes(global_size, "global_size", 0)
        group = self.group if local_size is None else local_size
        start = self.offset if offset is None else offset
        group = None if group is None else _sizes(group, "local_size", 1, len(grid))
        start = None if start is None else _sizes(start, "offset", 0, len(grid))
        return replace(self, grid=grid, group=group, offset=start)

    def _mirrors(self, work: Work) -> dict[str, OpenCLImage]:
        """Makes a device image for each NumPy argument. An array that is passed twice gets just one."""
        arrays = {name: value for name, value in self.arguments.items() if isinstance(value, np.ndarray)}
        groups: dict[Any, list[str]] = {}
        for name, array in arrays.items():
            groups.setdefault((array.ctypes.data, array.shape, array.strides, array.dtype), []).append(name)
        mirrors: dict[str, OpenCLImage] = {}
        written: list[str] = []
        for names in groups.values():
            writers = [name for name in names if not self.kernel.parameters[name].is_const]
            array = arrays[(writers or names)[0]]
            for other in written if writers else ():
                if np.shares_memory(array, arrays[other]):
                    raise self.refusal(
                        f"{other!r} and {writers[0]!r} overlap, and may both be written; copy one"
                    )
            written += writers[:1]
            mirrors |= dict.fromkeys(names, work.mirror(array, is_read=True, is_written=bool(writers)))
        return mirrors

    def _raw(self, value: Any, device: OpenCLDevice) -> Any:
        if isinstance(value, OpenCLImage):
            buffer, start = value._buffer, value._offset
            with driver_errors("point into the middle of a buffer"):
                return buffer.get_sub_region(start, buffer.size - start) if start else buffer
        if isinstance(value, Sampler):
            samplers = self.kernel.samplers
            return samplers.get(value) or samplers.setdefault(value, value._make(device.context))
        if isinstance(value, cl.Buffer | cl.Image | cl.Sampler) and value.context != device.context:
            raise self.refusal(
                "a pyopencl argument is of another context; make it with pipe.opencl.queue().context"
            )
        return value.image if isinstance(value, Image) else value

    def work(self, device: OpenCLDevice) -> Work:
        work, kernel = Work(one_device(None, [device, *devices_of(self.arguments)])), self.kernel
        given = {**self.arguments, **self._mirrors(work)}
        work.kept.append(given)
        arguments = tuple(self._raw(given[name], device) for name in kernel.parameters)
        group = self.group or (kernel.required_group and kernel.required_group[: len(self.grid)])
        if 0 not in self.grid:
            work.main.append(
                KernelLaunch(
                    kernel.name, kernel.program, kernel.name, arguments, self.grid, group, self.offset
                )
            )
        return work


class Kernel:
    """A kernel in OpenCL C, from its text or its file. It is built on first use.

    `headers` gives the text of what it includes, by name. `options` go to the compiler.
    """

    def __init__(
        self,
        source_or_path: str | os.PathLike[str],
        name: str,
        headers: Mapping[str, str] | None = None,
        target: Target | str = "opencl",
        *,
        options: str = "",
    ) -> None:
        if not isinstance(name, str) or not isinstance(options, str):
            raise InputError(f"a Kernel's name and options are text, not {name!r} and {options!r}")
        self._source = sources.load(source_or_path, {} if headers is None else headers, options)
        self._name, self._target = name, opencl_target(target)
        self._built: dict[OpenCLDevice, BuiltKernel] = {}

    def _on(self, device: OpenCLDevice) -> BuiltKernel:
        if device not in self._built:
            self._built.setdefault(device, BuiltKernel(device, self._source, self._name))
        return self._built[device]

    @property
    def log(self) -> str:
        """What the compiler and the linker said, whether or not the build worked."""
        device = opencl_device(self._target)
        try:
            return str(self._on(device).log)
        except DeviceError as error:
            return error.log or str(error)

    def __call__(
        self, global_size: Any, local_size: Any = None, offset: Any = None, /, *extra: Any, **arguments: Any
    ) -> Any:
        """Launches it, and gives an Event. In a CommandBuffer, records the launch and gives its Command."""
        buffer = recording.buffer
        arguments = {name: adopted(value) for name, value in arguments.items()}
        recorded_on = [] if buffer is None else [buffer._device]
        device = one_device(self._target, devices_of(arguments) + recorded_on)
        kernel = self._on(device)
        if extra:
            raise kernel.refusal("arguments go by name, after global_size, local_size and offset")
        call = _KernelCall({}, kernel).given(arguments).resized(global_size, local_size, offset)
        if buffer is not None:
            return buffer._add(call)
        if call.open:
            raise call.refusal(
                f"{', '.join(map(repr, call.open))} {'are' if call.open[1:] else 'is'} missing"
            )
        work = call.work(device)
        with kernel.lock:
            try:
                kernel.sequencer.record(work.steps)
                return kernel.sequencer.play()
            except DeviceError:
                check(work)  # It can tell the cause.
                raise
            finally:
                kernel.sequencer.let_go()

    def stage(self, type: Any, vars: Sequence[Var], /, **arguments: Any) -> Func:
        """A Func of this type that the kernel computes, with a work-item for each point.

        An input is a Func or an image with the region that one point reads of it, as in
        `src=(f, [(x - 1, x + 1), y])`. The one pointer that is not given gets the result.
        """
        return extern_func(self._on(opencl_device(self._target)), type, vars, arguments)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_built": {}}

    def __repr__(self) -> str:
        return f"<Kernel {self._name} in {self._source.label}>"
