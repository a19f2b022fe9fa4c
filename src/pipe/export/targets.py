"""What an export is for, described without asking a driver."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pipe.backends.base import Renderer
from pipe.backends.cpu.machine import Processor, host
from pipe.backends.cuda.capabilities import ANY_GPU, CudaRenderer
from pipe.backends.opencl.capabilities import OpenCLRenderer
from pipe.backends.opengl.capabilities import ShaderRenderer
from pipe.backends.target import Target
from pipe.errors import InputError
from pipe.lower.shaders.surfaces import LARGEST_TEXTURE
from pipe.schedule.machine import Cpu, Gpu, Machine

_CORES = 8
"""The number of cores that the scheduler assumes. The code runs on however many there are."""
_SYSTEMS = {
    "linux": "unknown-linux-gnu",
    "android": "unknown-linux-android",
    "osx": "apple-macosx11.0",
    "ios": "apple-ios14.0",
    "windows": "pc-windows-msvc",
}
_X86_LEVELS = {
    "sse41": ("x86-64-v2", "sse4.1 sse4.2 popcnt"),
    "avx2": ("x86-64-v3", "avx2 fma bmi2"),
    "avx512": ("x86-64-v4", "avx2 fma bmi2 avx512f avx512bw avx512dq avx512vl"),
}
_DEVICES = ("opencl", "cuda", "opengl", "webgl", "webgl2")
_DIALECTS = {"opengl": "300 es", "webgl": "100", "webgl2": "300 es"}
_OTHER_WORDS = ("host", "cpu", "x86", "arm", "64", "debug", "gpu_debug")

PORTABLE_CPU = Cpu(vector_bytes=16, cache_bytes=512 << 10, cores=1, has_fma=False, has_vectors=False)
ROOMY_GPU = Gpu(
    "opencl",
    1024,
    (1024, 1024, 64),
    48 << 10,
    has_exact_floats=True,
    wanted_threads=128,
    wanted_local_bytes=24 << 10,
)
"""A hand schedule may go up to the limits, and the host checks it against the device's own. The scheduler
keeps to what any device has."""
PLAIN_GPU = OpenCLRenderer(replace(ROOMY_GPU, unsupported_types=("float64",), has_exact_floats=False))


@dataclass(frozen=True)
class Destination:
    kind: str
    cpu: Cpu
    renderer: Renderer | None = None
    processor: Processor | None = None
    """The processor to compile for, if the kind is `cpu`."""

    @property
    def machine(self) -> Machine:
        return self.renderer.machine(self.cpu) if self.renderer else Machine(self.cpu)

    @property
    def is_web(self) -> bool:
        return self.kind.startswith("webgl")


def _unknown(name: object) -> InputError:
    return InputError(
        f"cannot export for the target {name!r}; use cpu, {', '.join(_DEVICES)}, or a processor: x86-64 or "
        f"arm-64, then one of {', '.join(_SYSTEMS)}, then for x86 perhaps one of {', '.join(_X86_LEVELS)}, "
        "as in x86-64-linux-avx2"
    )


def _processor(name: str, words: list[str]) -> Processor:
    systems, levels = ([word for word in words if word in table] for table in (_SYSTEMS, _X86_LEVELS))
    if not systems and not levels and not {"x86", "arm"} & set(words):
        return host()
    if len(systems) != 1 or words[:2] not in (["x86", "64"], ["arm", "64"]) or (levels and words[0] == "arm"):
        raise _unknown(name)
    if words[0] == "arm":
        return Processor(f"aarch64-{_SYSTEMS[systems[0]]}", "generic", frozenset({"neon"}))
    model, features = _X86_LEVELS[max(levels, key=list(_X86_LEVELS).index)] if levels else ("x86-64", "")
    return Processor(f"x86_64-{_SYSTEMS[systems[0]]}", model, frozenset(features.split()))


def _for_shaders(kind: str, options: Target) -> Destination:
    dialect, limit = options.glsl or _DIALECTS[kind], options.max_texture_size or LARGEST_TEXTURE
    # What every device of the dialect has, but that ES 2.0 promises too few uniforms for any real one.
    samplers, uniforms = (8, 224) if dialect == "100" else (16, 896)
    return Destination(kind, PORTABLE_CPU, ShaderRenderer.of(dialect, limit, samplers, uniforms))


def destination(target: Target | str) -> Destination:
    name, options = (target.name, target) if isinstance(target, Target) else (target, Target())
    words = name.lower().split("-") if isinstance(name, str) else [""]
    devices = [word for word in words if word in _DEVICES]
    if len(devices) > 1 or set(words) - {*_DEVICES, *_OTHER_WORDS, *_SYSTEMS, *_X86_LEVELS}:
        raise _unknown(name)
    if devices == ["cuda"]:
        return Destination("cuda", PORTABLE_CPU, CudaRenderer(ANY_GPU))
    if devices == ["opencl"]:
        return Destination("opencl", PORTABLE_CPU, OpenCLRenderer(ROOMY_GPU))
    if devices:
        return _for_shaders(devices[0], options)
    processor = _processor(name, words)
    return Destination("cpu", processor.described(options.threads or _CORES), None, processor)
