"""Launches kernels, one by one or as a CUDA graph."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from cuda.bindings import driver

from pipe.backends.buffers.launch_plan import Dispatch, Launcher
from pipe.backends.cuda.capabilities import MOST_GROUPS
from pipe.backends.cuda.driver.api import DriverError, as_device_error, checked, when_dropped
from pipe.backends.cuda.driver.streams import Stream

if TYPE_CHECKING:
    from pipe.backends.cuda.driver.device import CudaDevice

_NODE_FIELDS = [f"{what}Dim{axis}" for what in ("grid", "block") for axis in "XYZ"] + ["sharedMemBytes"]


class Function(NamedTuple):
    handle: Any
    shared_bytes: int
    module: object
    """Keeps its code loaded."""


class Launch:
    """A dispatch as the driver takes it. Each argument has eight bytes, whatever its type."""

    def __init__(self, dispatch: Dispatch) -> None:
        self.function: Function = dispatch.function
        count, threads = len(dispatch.arguments), dispatch.group or ()
        self.values: Any = (ctypes.c_uint64 * (count + 2))()
        start = ctypes.addressof(self.values)
        self._pointers = (ctypes.c_void_p * (count + 2))(*range(start, start + 8 * (count + 2), 8))
        self.address = ctypes.addressof(self._pointers)
        for number, argument in enumerate(dispatch.arguments):
            if isinstance(argument, bytes):
                self.set_scalar(number, argument)
            elif argument is not None:
                self.values[number] = argument
        x, y, z = (int(size) // step for size, step in zip(dispatch.grid, threads))
        shared = self.function.shared_bytes
        self.parts = [
            ([low_y, low_z], (x, min(y - low_y, MOST_GROUPS), min(z - low_z, MOST_GROUPS), *threads, shared))
            for low_z in range(0, z if x else 0, MOST_GROUPS)
            for low_y in range(0, y, MOST_GROUPS)
        ]
        """For each part of a grid that may be too long for one launch, its first groups and its sizes."""

    def set_scalar(self, number: int, value: bytes) -> None:
        self.values[number] = int.from_bytes(value, "little")

    def run(self, stream: Stream) -> None:
        for first_groups, sizes in self.parts:
            if len(self.parts) > 1:
                self.values[-2:] = first_groups
            (status,) = driver.cuLaunchKernel(self.function.handle, *sizes, stream.handle, self.address, 0)
            if status:
                raise DriverError(status)

    def launcher(self, device: CudaDevice) -> Launcher:
        thread = device.thread
        return Launcher(self.values.__setitem__, self.set_scalar, lambda: self.run(thread.stream))


class Graph:
    """Launches that run in order, with the arguments that they have now, for the price of about one."""

    def __init__(self, device: CudaDevice, dispatches: Sequence[Dispatch]) -> None:
        self._context = device.context
        graph, last = checked(driver.cuGraphCreate(0)), list[Any]()
        try:
            for launch in map(Launch, dispatches):
                for first_groups, sizes in launch.parts:
                    launch.values[-2:] = first_groups
                    node = driver.CUDA_KERNEL_NODE_PARAMS()
                    node.func, node.kernelParams = launch.function.handle, launch.address
                    for field, size in zip(_NODE_FIELDS, sizes):
                        setattr(node, field, size)
                    last = [checked(driver.cuGraphAddKernelNode(graph, last, len(last), node))]
            self._handle = checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            driver.cuGraphDestroy(graph)
        when_dropped(self, device.dispose, driver.cuGraphExecDestroy, self._handle)

    def run(self, stream: Stream) -> None:
        driver.cuCtxPushCurrent(self._context)
        try:
            (status,) = driver.cuGraphLaunch(self._handle, stream.handle)
        finally:
            driver.cuCtxPopCurrent()
        if status:
            raise as_device_error(DriverError(status), "run a graph of kernels")
