"""Binds a host program's operations on textures, for the calls of one shape."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import moderngl

from pipe.analysis.arguments import uses_any
from pipe.backends.base import Action, Binding, LaunchPlan, Step
from pipe.backends.opengl.atlas import TEXTURE_LIMIT
from pipe.backends.opengl.capabilities import ShaderRenderer, passes_of
from pipe.backends.opengl.drawer import Drawer, is_large
from pipe.backends.opengl.driver.textures import Texture, TextureImage
from pipe.backends.opengl.driver.transfers import Transfer
from pipe.backends.opengl.formats import BYTES, UNIFORM_TYPES, TextureFormat
from pipe.backends.opengl.host_program import shader_host_program
from pipe.backends.opengl.operations import BorrowTexture, CopyBox, Draw, DropTexture, MoveTexture, NewTexture
from pipe.backends.opengl.renderer.writer import Uniform
from pipe.backends.pool import Lease
from pipe.errors import InputError
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import TRUE, const
from pipe.lower.host import program as host
from pipe.lower.program import Buffer, Program

if TYPE_CHECKING:
    from pipe.backends.opengl.driver.device import OpenGLDevice

_host_programs: weakref.WeakKeyDictionary[Program, dict[Any, host.Block]] = weakref.WeakKeyDictionary()


class _CallTextures(ExitStack):
    """The textures of one call, and what must be undone after it."""

    def __init__(self) -> None:
        super().__init__()
        self.textures: dict[Buffer, Texture] = {}
        self.leases: dict[Buffer, Lease] = {}
        self.callback(self.leases.clear)

    def take(self, buffer: Buffer, new: Callable[[], Lease]) -> None:
        self.leases.pop(buffer, None)  # The pool may then give the same texture again.
        self.leases[buffer] = new()
        self.textures[buffer] = self.leases[buffer].memory

    def move(self, source: Buffer, destination: Buffer) -> None:
        self.leases[destination], self.textures[destination] = self.leases.pop(source), self.textures[source]

    def borrow(self, buffer: Buffer, image: TextureImage) -> None:
        self.textures[buffer] = self.enter_context(image._unswizzled())


class DrawPlan(LaunchPlan):
    def __init__(self, device: OpenGLDevice, renderer: ShaderRenderer, binding: Binding) -> None:
        super().__init__(binding)
        self._device, self._renderer, self._samplers = device, renderer, 0
        self.sources: dict[str, str] = {}
        self._formats: dict[Buffer, TextureFormat] = {}
        """The format of each texture that the operations bound so far have made."""
        binding.numbers[TEXTURE_LIMIT.attr] = renderer.limit

    def host_program(self) -> host.Block:
        binding, program, evaluate = self.binding, self.binding.program, Evaluator(self.binding.numbers)
        drawer = Drawer(self._renderer, program, binding.pipeline, binding.resident)
        callers = [surface for surface in drawer.surfaces if drawer.is_callers(surface) is TRUE]
        formats: Any = {b: binding.formats[b] for each in callers for b in each.storage.buffers}
        drawer.cases = [(TRUE, formats)]
        large = [p for p in passes_of(program) if p.surface not in callers and evaluate(is_large(p))]
        drawer.wide = {each: TRUE for each in large if self._renderer.can_widen(each, program, formats)}
        key, known = (*binding.formats.values(), *drawer.wide), _host_programs.setdefault(program, {})
        if key not in known:
            known[key] = shader_host_program(drawer, binding.pipeline, binding.resident)
        return known[key]

    def bind(self, operation: host.Operation, evaluate: Evaluator) -> Step | None:
        match operation:
            case NewTexture(buffer, width, height, components, format):
                self._formats[buffer] = format
                # Drivers hold three bytes in four, and are slow to spread them.
                components = 4 if components == 3 and format is BYTES else components
                new = partial(
                    self._device.textures.take, evaluate(width), evaluate(height), components, format
                )
                return Step("allocate", buffer.name, True, lambda _, __, frame: frame.take(buffer, new))
            case BorrowTexture(buffer):
                slot = self.binding.slot(host.Place(buffer, True))
                return Step("borrow", buffer.name, True, lambda m, _, frame: frame.borrow(buffer, m[slot]))
            case DropTexture(buffer) if self._formats.pop(buffer, None):
                return Step("free", buffer.name, True, lambda _, __, frame: frame.leases.pop(buffer, 0))
            case MoveTexture(old, buffer):
                self._formats[buffer] = self._formats.pop(old)
                return Step("move", buffer.name, True, lambda _, __, frame: frame.move(old, buffer))
            case CopyBox(to_device=to_device):
                buffer, slot = operation.buffer, self.binding.slot(host.Place(operation.buffer, False))
                transfer = Transfer(operation, self._formats[buffer], evaluate)
                move = transfer.upload if to_device else transfer.download
                return Step(
                    "copy", buffer.name, to_device, lambda m, _, frame: move(frame.textures[buffer], m[slot])
                )
            case Draw(shader):
                self._samplers = max(self._samplers, len(shader.samplers))
                self.sources[shader.name] = shader.text
                draw = _BoundDraw(self._device, self.binding, operation, evaluate)
                return Step("launch", shader.name, True, draw)
        return None

    def catch_up(self, frame: _CallTextures) -> None:
        self._device.finish()

    def run(self, actions: Sequence[Action], arrays: Sequence[Any], values: Sequence[Any]) -> None:
        context, memory = self._device.context, [*arrays, *self._blank_slots]
        with context.entered(self._samplers):
            with _CallTextures() as frame:
                for action in actions:
                    action(memory, values, frame)
            context.collect()
            context.check("run a pipeline")


def _values(uniforms: Iterable[Uniform], evaluate: Evaluator) -> list[tuple[str, Any]]:
    return [(each.name, const(evaluate(each.value), UNIFORM_TYPES[each.type]).attr) for each in uniforms]


class _BoundDraw:
    """A draw whose uniforms are worked out once, but for those that depend on a Param."""

    def __init__(self, device: OpenGLDevice, binding: Binding, draw: Draw, evaluate: Evaluator) -> None:
        self._device, self._draw, self._sources, uniforms = device, draw, draw.sources, draw.shader.uniforms
        self._params = [*binding.value_keys]
        self._varying = [each for each in uniforms if uses_any(each.value, binding.program.runtime_params)]
        self._numbers = {**evaluate.known} if self._varying else {}
        self._viewport = tuple(map(evaluate, draw.viewport))
        steady = (each for each in uniforms if each not in self._varying)
        self._values = [("viewport", self._viewport), *_values(steady, evaluate)]

    def __call__(self, _: list[Any], params: Sequence[Any], frame: _CallTextures) -> None:
        programs, target, values = self._device.programs, frame.textures[self._draw.buffer], self._values
        triangle, uniforms, __ = programs.get(self._draw.shader, self)
        try:
            framebuffer = target.framebuffer
        except moderngl.Error as error:
            raise InputError(
                f"this device cannot draw to a {target.format.code} texture of {target.native.components} "
                f"components ({error}); pass one of 1, 2 or 4 as out"
            ) from error
        for unit, source in enumerate(self._sources):
            frame.textures[source].native.use(unit)
            programs.sampler.use(unit)
        framebuffer.use()
        framebuffer.viewport = self._viewport
        if self._varying:
            numbers = self._numbers | dict(zip(self._params, params))
            values = values + _values(self._varying, Evaluator(numbers))
        for name, value in values:
            if name in uniforms:
                uniforms[name].value = value
        triangle.render(moderngl.TRIANGLES, 3)
