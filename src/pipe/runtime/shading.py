"""The engine of the `opengl` target."""

from __future__ import annotations

import itertools
import threading
import warnings
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key
from pipe.analysis.bounds import Bounds
from pipe.backends.cpu.machine import host
from pipe.backends.opengl.driver.context import Context, Limits
from pipe.backends.opengl.driver.textures import TextureImage
from pipe.backends.opengl.formats import Format, natural_format
from pipe.backends.opengl.renderer.emit import Glsl
from pipe.backends.runner import Runner, Timing
from pipe.errors import DeviceError, InputError
from pipe.ir.evaluate import Evaluator
from pipe.ir.semantics import Array
from pipe.ir.types import as_type
from pipe.lower.program import Buffer
from pipe.lower.shaders.surfaces import LARGEST_TEXTURE
from pipe.lower.variant import Variant
from pipe.runtime.arrays import Operand
from pipe.runtime.compilation import Compilation
from pipe.runtime.engines import Build, Engine, Options
from pipe.runtime.geometry import Layout
from pipe.runtime.shader_code import ShaderCode, refusing
from pipe.runtime.shader_replay import ShaderReplay
from pipe.runtime.target import Target
from pipe.runtime.variants import classify
from pipe.schedule.machine import Machine
from pipe.schedule.shaders import Unsupported

_TABLE_ROW = 64
_SINGLE_BITS = 23


def _texture_limit(target: Target, limits: Limits) -> int:
    return min(limits.texture_size, target.max_texture_size or LARGEST_TEXTURE, LARGEST_TEXTURE)


def describe(target: Target, context: Context) -> Glsl:
    limits = context.limits
    dialect = target.glsl or limits.dialects[0]
    if dialect not in limits.dialects:
        raise DeviceError(f"{context.name} cannot compile GLSL {dialect}; use glsl={limits.dialects[0]!r}")
    row = min(_TABLE_ROW, 1 << _texture_limit(target, limits).bit_length() - 1)
    return Glsl(dialect, limits.samplers, row, (), limits.uniforms, limits.highp_bits >= _SINGLE_BITS)


def new_texture(target: Target, context: Context, shape: Sequence[int], dtype: Any) -> TextureImage | None:
    """An image of this shape on the device, if one texture can hold it."""
    format = natural_format(as_type(dtype), describe(target, context).has_only_bytes)
    is_image = len(shape) in (2, 3) and 0 not in shape and all(channels <= 4 for channels in shape[2:])
    if format is None or not is_image or max(shape[:2]) > _texture_limit(target, context.limits):
        return None
    return TextureImage.empty(context, shape, format)


def to_texture(target: Target, context: Context, pixels: Array) -> TextureImage:
    image = new_texture(target, context, pixels.shape, pixels.dtype)
    if image is None:
        side = _texture_limit(target, context.limits)
        types = "uint8" if describe(target, context).has_only_bytes else "8- to 32-bit numbers"
        raise InputError(
            f"a texture holds up to {side} x {side} pixels of 1 to 4 channels of {types}, and this array is "
            f"{pixels.dtype}{pixels.shape}; pass the array itself, and it is tiled and packed as needed"
        )
    return image._write(pixels)


class ShadingEngine(Engine):
    def __init__(
        self, analysis: Analysis, bounds: Bounds, options: Options, runtime_params: Set[Key]
    ) -> None:
        super().__init__(analysis, bounds, options, runtime_params)
        self.target = options.target
        describe(self.target, self.target._opengl())
        self.lock = threading.RLock()
        self._codes: dict[tuple[Variant, Glsl], ShaderCode] = {}
        self._warned: dict[Any, Any] = {}

    def code(self, variant: Variant, glsl: Glsl) -> ShaderCode:
        def compile(glsl: Glsl) -> Compilation:
            machine = Machine(host().described(self.target.threads), shaders=glsl)
            automatic, strict = self.options.automatic, self.options.strict
            return Compilation(
                self.analysis.original,
                variant,
                machine,
                self.runtime_params,
                automatic=automatic,
                strict=strict,
            )

        with self.lock:
            if (variant, glsl) not in self._codes:
                self._codes[variant, glsl] = ShaderCode(compile, glsl)
            return self._codes[variant, glsl]

    def warn(self, code: ShaderCode) -> None:
        """Of each stage that was marked by hand but runs on the CPU, at the line that marked it."""
        plan, by_hand = (
            code.compilation.plan,
            {s.name: s for s in self.analysis.original.stages if s.is_for_gpu},
        )
        for stage in (by_hand[each.name] for each in plan.fallen_back if each.name in by_hand):
            marks = [
                d.location for d in stage.directives if d.method == "glsl" or d.method.startswith("gpu_")
            ]
            file, _, line = (marks or [stage.definitions[0].location])[-1].rpartition(":")
            message = f"{stage.name!r} is marked for the GPU, but {plan.notes[stage.name]}"
            warnings.warn_explicit(message, UserWarning, file, int(line or 0), registry=self._warned)

    def device_of(self, operands: Sequence[Operand]) -> Any:
        resident = [operand for operand in operands if not isinstance(operand, np.ndarray)]
        images = [image for image in resident if isinstance(image, TextureImage)]
        if len(images) < len(resident):
            raise InputError(
                'an OpenCL image was passed to a pipeline for "opengl"; fetch it with np.asarray(image)'
            )
        if not images:
            return None
        contexts = {image._texture.context for image in images}
        is_named = self.target.device is not None or self.target.context is not None
        if len(contexts) > 1 or (is_named and contexts != {self.target._opengl()}):
            raise InputError(
                "the textures of a call must all belong to the target's context; make them in one context, "
                'and compile for pipe.Target("opengl", context=ctx)'
            )
        self._check_textures(operands, describe(self.target, *contexts))
        return contexts.pop()

    def _check_textures(self, operands: Sequence[Operand], glsl: Glsl) -> None:
        pipeline = self.analysis.pipeline
        axes = [str(image.axes) for image in pipeline.images]
        for (i, image), order in zip(
            enumerate(operands), itertools.chain(axes, itertools.repeat(pipeline.axes))
        ):
            if not isinstance(image, TextureImage):
                continue
            if image.ndim == 3 and order != "image":
                raise InputError('a texture with channels is [x, y, c], so it does not suit axes="reversed"')
            if glsl.has_only_bytes and image._texture.format.scale != 255:
                raise InputError(
                    f'GLSL 100 takes only 8-bit textures (dtype="f1"), not {image.texture.dtype}; '
                    'pass an array, or use glsl="300 es"'
                )
            if i >= len(axes) and any(
                not isinstance(o, np.ndarray) and image._overlaps(o) for o in operands[:i]
            ):
                raise InputError(
                    "a shader cannot write a texture that the call also uses; pass another as out"
                )

    def build(self, evaluate: Evaluator, device: Any) -> Build:
        return ShaderBuild(self, classify(self.analysis, self.bounds, evaluate, aligned=False), device)

    def empty(self, layout: Layout, dtype: np.dtype[Any], device: Any) -> Operand:
        is_image = device is not None and (len(layout.shape) == 2 or self.analysis.pipeline.axes == "image")
        texture = new_texture(self.target, device, layout.shape, dtype) if is_image else None
        return super().empty(layout, dtype, None) if texture is None else texture


class ShaderBuild(Build):
    """For the calls of one shape, on which it depends whether a stage fits in textures."""

    def __init__(self, engine: ShadingEngine, variant: Variant, context: Context | None) -> None:
        """`context` is that of the call's textures. Without any, each call takes its thread's."""
        super().__init__(engine.analysis, engine.bounds)
        self._engine, self._variant, self._context = engine, variant, context
        self._code = engine.code(variant, describe(engine.target, context or engine.target._opengl()))
        self._formats: Mapping[Buffer, Format] = {}

    @property
    def placement(self) -> Mapping[str, str]:
        return self._code.compilation.placement

    @property
    def source(self) -> Mapping[str, str]:
        return self._code.source(self._formats)

    def explain(self) -> str:
        return self._code.compilation.explain()

    def drawing(self) -> str:
        return self._code.compilation.drawing()

    def loop_nest(self) -> str:
        return self._code.compilation.loop_nest()

    def validate(self) -> None:
        self._code.compilation.validate()
        self._engine.warn(self._code)

    def _replay(
        self, evaluate: Evaluator, context: Context, formats: Sequence[Format | None]
    ) -> ShaderReplay:
        engine, glsl = self._engine, describe(self._engine.target, context)
        while True:
            code = engine.code(self._variant, glsl)
            code.compilation.check(self._bounds, evaluate)
            try:
                replay = ShaderReplay(code, evaluate, _texture_limit(engine.target, context.limits), formats)
            except Unsupported as refusal:
                glsl = refusing(code.glsl, refusal)
            else:
                self._code, self._formats = code, replay.formats
                engine.warn(code)
                return replay

    def bind(self, evaluate: Evaluator, on_device: Sequence[bool]) -> Runner:
        replays: dict[Limits, ShaderReplay] = {}
        target = self._engine.target

        def run(arrays: Sequence[Any], values: Sequence[Any], timings: list[Timing] | None) -> None:
            context = self._context or target._opengl()
            if context.limits not in replays:
                formats = [
                    each._texture.format if isinstance(each, TextureImage) else None for each in arrays
                ]
                with self._engine.lock:
                    replays[context.limits] = self._replay(evaluate, context, formats)
            replays[context.limits].run(context, arrays, values, timings, target._debug)

        return run
