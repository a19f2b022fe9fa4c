"""Carries out the draws, copies and CPU kernels of calls of one shape."""

from __future__ import annotations

import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np

from pipe.backends.opengl.atlas import Box, atlas_of, box_numbers, slices, texture_numbers
from pipe.backends.opengl.driver.context import Context
from pipe.backends.opengl.driver.launch import Launch
from pipe.backends.opengl.driver.textures import Pool, Texture, renderable
from pipe.backends.opengl.driver.transfers import Transfer, WideTransfer
from pipe.backends.opengl.formats import WIDE, Format
from pipe.backends.opengl.tiling import Download, Draw, Step, Tiler, Upload
from pipe.backends.runner import Timing
from pipe.ir.evaluate import Evaluator
from pipe.ir.semantics import Array
from pipe.lower.program import Buffer, Kernel
from pipe.lower.shaders.surfaces import Surface
from pipe.lower.shaders.wide_texels import WideTexel
from pipe.runtime.results import new_array
from pipe.runtime.shader_code import ShaderCode
from pipe.schedule.shaders import Unsupported

_FEWEST_WIDE_PIXELS = 1 << 18
"""For fewer, wide texels would not repay the longer build."""


class _Call:
    """The memory of one call."""

    def __init__(self, context: Context, params: dict[Any, Any]) -> None:
        self.context, self.pool, self.params = context, Pool.of(context), params
        self.host: dict[Buffer, Array] = {}
        self.textures: dict[Buffer, Texture] = {}
        self.callers: dict[Buffer, Texture] = {}

    def texture(self, buffer: Buffer) -> Texture:
        return self.callers.get(buffer) or self.textures[buffer]

    def drop(self, buffer: Buffer) -> None:
        if buffer in self.textures:
            self.pool.give_back(self.textures.pop(buffer))

    def close(self) -> None:
        for buffer in list(self.textures):
            self.drop(buffer)
        self.pool.trim()


class _Action(NamedTuple):
    verb: str
    name: str
    device: str
    run: Callable[[_Call], object]
    on_host: Sequence[Buffer] = ()
    read: Sequence[Buffer] = ()
    """The textures that it needs to be there."""
    made: Buffer | None = None
    """The texture that it makes anew."""


def _is_one_texture(surface: Surface) -> bool:
    return surface.long == [0, 1]


class ShaderReplay:
    def __init__(
        self, code: ShaderCode, evaluate: Evaluator, limit: int, formats: Sequence[Format | None]
    ) -> None:
        """`formats` has that of each of the call's arrays which is a texture. It may raise a Refusal."""
        self._code, self._evaluate, self._limit = code, evaluate, limit
        self._program, pipeline = code.compilation.program, code.compilation.original
        self._params = [("param", parameter.name) for parameter in pipeline.parameters]
        textures = {buffer: format for buffer, format in zip(self._program.externals, formats) if format}
        inputs = self._program.externals[: len(pipeline.images)]
        surfaces = [each.surface for each in code.passes]
        surfaces += [
            source for each in code.passes for source in each.reads if source.storage.buffers[0] in inputs
        ]
        callers = {
            s for s in surfaces if _is_one_texture(s) and all(b in textures for b in s.storage.buffers)
        }
        self.given = {buffer: textures[buffer] for surface in callers for buffer in surface.storage.buffers}
        """The formats of the caller's textures that shaders use as they are."""
        steps = list(Tiler(self._program, evaluate.known, limit, callers).steps())
        self.formats = self.given | dict.fromkeys(self._wide_buffers(), WIDE)
        """Those that differ from `pipe`'s usual ones."""
        actions = [action for step in steps for action in self._actions_of(step)]
        on_host = {buffer for action in actions for buffer in action.on_host}
        self._fetched = [buffer for buffer in inputs if buffer in textures and buffer in on_host]
        self._mirrored = [b for b in textures if b not in inputs and b in on_host]
        self._actions = self._with_lifetimes(actions)
        self._samplers = max(
            (len(s.samplers) for p in code.passes for s in code.shaders(p, self.formats)), default=0
        )

    def _wide_buffers(self) -> Iterator[Buffer]:
        code = self._code
        read = {source for each in code.passes for source in each.reads}
        for each in () if code.glsl.has_only_bytes else code.passes:
            buffer, spans = each.surface.storage.buffers[0], each.surface.whole.spans[:2]
            is_large = math.prod(self._evaluate(span.extent) for span in spans) >= _FEWEST_WIDE_PIXELS
            if is_large and each.surface not in read and buffer not in self.given and each.wide():
                with suppress(Unsupported):  # It may need more uniforms.
                    code.shaders(each, self.given | {buffer: WIDE})
                    yield buffer

    def _with_lifetimes(self, actions: Sequence[_Action]) -> list[_Action]:
        """Adds what allocates host memory just before its first use, and frees any just after its last."""
        first = {b: i for i, action in reversed(list(enumerate(actions))) for b in action.on_host}
        kept: list[_Action] = []
        live_textures: set[Buffer] = set()
        live_memory = set(self._program.externals)
        for i, action in reversed(list(enumerate(actions))):
            for buffer in {*action.read, action.made} - live_textures - {None, *self.given}:
                kept.append(_Action("free", buffer.name, "opengl", lambda call, b=buffer: call.drop(b)))  # type: ignore[misc, union-attr]
            for buffer in set(action.on_host) - live_memory:
                kept.append(_Action("free", buffer.name, "cpu", lambda call, b=buffer: call.host.pop(b)))  # type: ignore[misc]
            kept.append(action)
            live_textures = (live_textures | set(action.read)) - {action.made}
            live_memory.update(action.on_host)
            kept += [self._allocation(b) for b in action.on_host if first[b] == i and b.memory != "external"]
        return kept[::-1]

    def _allocation(self, buffer: Buffer) -> _Action:
        size, dtype = self._evaluate(buffer.size), buffer.type.dtype

        def run(call: _Call) -> None:
            call.host[buffer] = new_array((size,), dtype, (dtype.itemsize,))

        return _Action("allocate", buffer.name, "cpu", run)

    def _actions_of(self, step: Step) -> Iterator[_Action]:
        if isinstance(step, Kernel):
            yield self._cpu_launch(step)
            return
        surface = step.each.surface if isinstance(step, Draw) else step.surface
        for value in range(len(surface.storage.buffers)):
            if isinstance(step, Draw):
                yield from self._draw(step, value)
            else:
                yield self._copy(step, value)

    def _cpu_launch(self, kernel: Kernel) -> _Action:
        launch = self._code.cpu_kernels[kernel].bind(self._evaluate)

        def run(call: _Call) -> None:
            launch(
                [call.host[b] for b in kernel.buffers], [call.params[param.attr] for param in kernel.params]
            )

        return _Action("launch", kernel.name, "cpu", run, kernel.buffers)

    def _transfer(self, surface: Surface, value: int, box: Box) -> Transfer:
        atlas, buffer = atlas_of(surface, value, box, self._limit), surface.storage.buffers[value]
        format = self._code.format(buffer, self.formats)
        kind = WideTransfer if format.is_wide else Transfer
        return kind(surface, value, box, atlas, format, self._evaluate)

    def _copy(self, step: Upload | Download, value: int) -> _Action:
        buffer, transfer = step.surface.storage.buffers[value], self._transfer(step.surface, value, step.box)
        if isinstance(step, Download):
            return _Action(
                "copy",
                buffer.name,
                "cpu",
                lambda call: transfer.download(call.texture(buffer), call.host[buffer]),
                on_host=[buffer],
                read=[buffer],
            )

        def run(call: _Call) -> None:
            call.textures[buffer] = transfer.upload(None if step.is_blank else call.host[buffer], call.pool)

        verb, on_host = ("allocate", []) if step.is_blank else ("copy", [buffer])
        return _Action(verb, buffer.name, "opengl", run, on_host, made=buffer)

    def _draw(self, step: Draw, value: int) -> Iterator[_Action]:
        each, glsl, surface = step.each, self._code.glsl, step.each.surface
        buffer, held = surface.storage.buffers[value], step.held[surface]
        atlas, format = atlas_of(surface, value, held, self._limit), self._code.format(buffer, self.formats)
        components, drawn = 4 if glsl.has_only_bytes else renderable(len(surface.channels)), step.box
        if format.is_wide and (texel := WideTexel.of(surface)):
            drawn = held = ((held[0][0], texel.in_a_row(held[0][1])), *held[1:])
            atlas, components = atlas_of(surface, value, held, self._limit), texel.words

        def allocate(call: _Call) -> None:
            call.textures[buffer] = call.pool.take(atlas.width, atlas.height, components, format)

        if buffer not in self.given:
            yield _Action("allocate", buffer.name, "opengl", allocate, made=buffer)
        numbers = {**self._evaluate.known, **box_numbers(surface, step.box)}
        for source in each.reads:
            numbers |= texture_numbers(source, step.held[source], self._limit)
        for shader in (shader for shader in self._code.shaders(each, self.formats) if shader.value == value):
            draws = slices(surface, atlas, held, drawn, shader.plane)
            try:
                launch = Launch(shader, glsl.dialect, draws, numbers, self._code.compilation.runtime_params)
            except Unsupported as refusal:
                raise Unsupported(refusal.reason, surface.name) from None
            yield self._shader_launch(launch, buffer)

    @staticmethod
    def _shader_launch(launch: Launch, target: Buffer) -> _Action:
        sources = [sampler.surface.storage.buffers[sampler.value] for sampler in launch.shader.samplers]

        def run(call: _Call) -> None:
            launch.draw(call.context, call.texture(target), list(map(call.texture, sources)), call.params)

        return _Action("launch", launch.shader.name, "opengl", run, read=[*sources, target])

    def run(
        self,
        context: Context,
        arrays: Sequence[Any],
        values: Sequence[Any],
        timings: list[Timing] | None,
        log: bool,
    ) -> None:
        operands: Mapping[Buffer, Any] = dict(zip(self._program.externals, arrays))
        with context.entered(self._samplers), ExitStack() as cleanup:
            call = _Call(context, dict(zip(self._params, values)))
            cleanup.callback(call.close)
            call.host |= {b: array for b, array in operands.items() if isinstance(array, np.ndarray)}
            call.host |= {buffer: operands[buffer]._fetch() for buffer in self._fetched}
            call.host |= {b: self._mirror(b, operands[b]) for b in self._mirrored}
            for buffer in self.given:
                call.callers[buffer] = cleanup.enter_context(operands[buffer]._unswizzled())
            if log or timings is not None:
                self._observe(call, [] if timings is None else timings, log)
            else:
                for action in self._actions:
                    action.run(call)
            for buffer in (buffer for buffer in self._mirrored if buffer not in self.given):
                operands[buffer]._write(call.host[buffer])
            context.check("run a pipeline")

    def _mirror(self, buffer: Buffer, image: Any) -> Array:
        """Host memory for a result that is a texture, laid out as the CPU's code expects."""
        strides = [self._evaluate(stride) * image.dtype.itemsize for stride in buffer.strides]
        return new_array(image.shape, image.dtype, [strides[1], strides[0], *strides[2:]][: image.ndim])

    def _observe(self, call: _Call, timings: list[Timing], log: bool) -> None:
        """Waits for each step, so that its time and any error are its own. Tiles' times are added up."""
        seconds: dict[tuple[str, str], float] = defaultdict(float)
        for verb, name, device, run, *_ in self._actions:
            if log:
                print(f"pipe: {verb} {name} ({device})", file=sys.stderr)
            start = time.perf_counter()
            run(call)
            call.context.wait()
            call.context.check(f"{verb} {name!r}")
            if verb in ("launch", "copy"):
                seconds[name if verb == "launch" else f"copy {name} to {device}", device] += (
                    time.perf_counter() - start
                )
        timings += [Timing(*key, spent) for key, spent in seconds.items()]
