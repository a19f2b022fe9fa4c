"""A whole backend in one file: a GPU whose kernels are Python, and whose buffers are NumPy arrays.

A work-item is a generator that yields at each barrier. The device has no doubles and little memory.
"""

import itertools
import math

import numpy as np

from pipe.backends.base import Backend
from pipe.backends.buffers.device import BufferDevice, Memory
from pipe.backends.buffers.launch_plan import Launcher
from pipe.backends.buffers.renderer import KernelRenderer
from pipe.backends.forks import ForkGuard
from pipe.backends.host_memory import byte_span
from pipe.backends.listing import DeviceInfo, PlatformInfo
from pipe.backends.rendering.c_writer import argument_type, scalar_arguments
from pipe.errors import DeviceError
from pipe.ir.evaluate import apply
from pipe.ir.node import walk
from pipe.ir.ops import Op
from pipe.ir.types import Type
from pipe.lower.gpu.workgroups import thread_index
from pipe.lower.program import Barrier, For, If, Let, Produce, Store, allocated, own_nodes
from pipe.schedule.machine import Gpu


class _Writer:
    def __init__(self, kernel, wide):
        self.kernel, self.names, self.lines = kernel, {}, ["def kernel(arguments, group, thread, shared):"]
        for i, buffer in enumerate(kernel.buffers):
            self.line(1, f"{self.name(buffer)} = arguments[{i}].view('{buffer.type.dtype}')")
        for i, (scalar, _) in enumerate(scalar_arguments(kernel), len(kernel.buffers)):
            passed = f"np.frombuffer(arguments[{i}], '{argument_type(scalar.type, wide).dtype}')"
            self.line(1, f"{self.name(scalar.attr)} = {passed}.astype('{scalar.type.dtype}')")
        for buffer in allocated(kernel.body):
            name, memory = self.name(buffer), f"np.zeros({buffer.size.attr + 16}, '{buffer.type.dtype}')"
            self.line(1, f"{name} = {memory}")
            if buffer.memory == "local":
                self.line(1, f"{name} = shared.setdefault({name!r}, {name})")
        for axis in range(3):
            self.line(1, f"{self.name(thread_index(axis).attr)} = np.array([thread[{axis}]])")
        self.block(kernel.body, 1)
        self.line(1, "yield")

    def name(self, thing):
        return self.names.setdefault(thing, f"v{len(self.names)}")

    def line(self, depth, text):
        self.lines.append("    " * depth + text)

    def expression(self, value):
        args, type = [self.name(arg) for arg in value.args], value.type
        match value.op:
            case Op.CONST:
                return f"np.array([{value.attr!r}], '{type.dtype}')"
            case Op.VAR | Op.ARG:
                return self.name(value.attr)
            case Op.LOAD:
                return f"{self.name(value.ref)}[{args[0]}[0]:][:{type.lanes}].copy()"
            case Op.SUM:
                return " + ".join(
                    [*(f"{k} * {arg}" for k, arg in zip(value.attr[0], args)), str(value.attr[1])]
                )
            case Op.SHUFFLE:
                return f"np.concatenate([{', '.join(args)}])[{list(value.attr)}]"
        return f"apply(Op({str(value.op)!r}), Type({type.kind!r}, {type.width}), [{', '.join(args)}])"

    def block(self, block, depth):
        self.line(depth, "pass")
        for each in block:
            for value in walk(own_nodes(each)):
                self.line(depth, f"{self.name(value)} = {self.expression(value)}")
            match each:
                case Store(buffer, (index,), value, predicate, atomic):
                    place, new = (
                        f"{self.name(buffer)}[{self.name(index)}[0]:][:{value.type.lanes}]",
                        self.name(value),
                    )
                    new = f"Op({str(atomic)!r}).info.meaning({place}, {new})" if atomic else new
                    self.line(depth, f"if {self.name(predicate)}[0]: {place} = {new}")
                case Let(var, value):
                    self.line(depth, f"{self.name(var.attr)} = {self.name(value)}")
                case For(var, extent, body, kind):
                    end, axis = f"{self.name(extent)}[0]", each.axis
                    places = {
                        "gpu_block": f"[group[{axis}]]",
                        "gpu_thread": f"range(thread[{axis}], {end}, {self.kernel.threads[axis % 3]})",
                    }
                    self.line(depth, f"for i in {places.get(kind, f'range({end})')}:")
                    self.line(depth + 1, f"{self.name(var.attr)} = np.array([i])")
                    self.block(body, depth + 1)
                case If(condition, body, otherwise):
                    self.line(depth, f"if {self.name(condition)}[0]:")
                    self.block(body, depth + 1)
                    self.line(depth, "else:")
                    self.block(otherwise, depth + 1)
                case Produce(_, body):
                    self.block(body, depth)
                case Barrier():
                    self.line(depth, "yield")


class ToyRenderer(KernelRenderer):
    def render(self, kernel, program):
        return {kernel.name: "\n".join(_Writer(kernel, program.wide).lines)}


class ToyDevice(BufferDevice):
    """Every command runs at once, so its queues and events are nothing."""

    def __init__(self, backend):
        self.backend, self.launches = backend, 0
        super().__init__("a toy", True, None, Memory(1 << 20, 1 << 14, is_shared=False))

    def renderer(self, target):
        return ToyRenderer(
            Gpu("toy", 16, (16, 16, 4), 4096, unsupported_types=("float64",), has_exact_floats=True, units=1)
        )

    def load(self, kernel, source, program):
        names = {"np": np, "apply": apply, "Op": Op, "Type": Type, "inf": math.inf, "nan": math.nan}
        exec(source, names)
        return names["kernel"]

    def launcher(self, dispatch):
        arguments = list(dispatch.arguments)

        def enqueue():
            self.launches += 1
            groups = [range(size // threads) for size, threads in zip(dispatch.grid, dispatch.group)]
            for group in itertools.product(*groups):
                shared, threads = {}, itertools.product(*map(range, dispatch.group))
                items = [dispatch.function(arguments, group, thread, shared) for thread in threads]
                with np.errstate(all="ignore"):
                    list(itertools.zip_longest(*items))

        return Launcher(arguments.__setitem__, arguments.__setitem__, enqueue)

    def allocate(self, size):
        return _Buffer(size, np.uint8)

    def pin(self, size):
        return np.empty(size, np.uint8)

    def write(self, queue, buffer, offset, block, blocking):
        buffer[offset : offset + block.size] = block

    def read(self, queue, buffer, offset, block, blocking):
        block[:] = buffer[offset : offset + block.size]

    def copy(self, destination, source):
        self.write(None, destination._buffer, 0, source._buffer[: byte_span(source)[1]], True)

    def as_device_error(self, error, action):
        return DeviceError(f"the toy could not {action}")

    def state_of(self, event):
        return "idle"

    new_queue = marker = barrier = wait_for = drain = lambda *_: None


class _Buffer(np.ndarray):
    """Equal only to itself, as a driver's buffer is."""

    def __eq__(self, other):
        return self is other

    def view(self, dtype):
        return np.asarray(self).view(dtype)


class Toy(Backend):
    name, fork_guard = "toy", ForkGuard("the toy")

    def __init__(self):
        self.device = ToyDevice(self)

    def open(self, target):
        return self.device

    def devices(self):
        yield DeviceInfo(self.name, 0, self.device.name, "1", True, PlatformInfo("toys", "", "1"), {})
