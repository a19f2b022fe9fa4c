"""Compiles CUDA C++ with NVRTC, which needs no GPU and no toolkit."""

from __future__ import annotations

import json
import re
from functools import cache, lru_cache
from typing import Any

from pipe.backends import cache as disk
from pipe.backends import exits
from pipe.errors import DeviceError

INSTALL = 'run: pip install "pipe-dsl[cuda]"'


@cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise DeviceError(f"the cuda target needs NVIDIA's Python packages ({cause}); {INSTALL}") from error
    return nvrtc


def version() -> tuple[int, int]:
    _, major, minor = _library().nvrtcVersion()
    return major, minor


def architectures() -> list[int]:
    """Lists the compute capabilities that it compiles for, such as 90."""
    return list(_library().nvrtcGetSupportedArchs()[1])


def _fetch(program: Any, what: str) -> bytes:
    nvrtc = _library()
    contents = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{what}")(program, contents)
    return bytes(contents)


def _compile(source: str, options: list[str], product: str) -> bytes:
    nvrtc = _library()
    with exits.in_a_compiler:
        program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])[1]
        try:
            (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
            if status:
                log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
                message = f"CUDA could not build a kernel: {status.name}\n{log}"
                raise DeviceError(message, int(status), status.name, log)
            return _fetch(program, product)
        finally:
            nvrtc.nvrtcDestroyProgram(program)


@lru_cache(256)
def compiled(source: str, architecture: str, exact_division: bool) -> bytes:
    """Gives a cubin for an architecture such as `sm_90`, or PTX for one such as `compute_75`."""
    rounding = [f"--prec-{op}={str(exact_division).lower()}" for op in ("div", "sqrt")]
    options = [f"--gpu-architecture={architecture}", "--std=c++17", "--fmad=false", "-w", *rounding]
    product = "CUBIN" if architecture.startswith("sm_") else "PTX"
    key = json.dumps(["nvrtc", version(), options, source])
    return disk.cached(key, lambda: _compile(source, options, product))


def portable_ptx(source: str, exact_division: bool) -> str:
    """Gives PTX that any driver for CUDA 13 compiles, for any GPU that it supports."""
    text = compiled(source, "compute_75", exact_division).rstrip(b"\0").decode()
    # A later NVRTC states its own version, which an earlier driver would refuse though it needs nothing new.
    text = re.sub(r"(?m)^\.version 9\.\d+", ".version 9.0", text)
    return "".join(
        " ".join(line.split()) + "\n" for line in re.sub(r"//.*", "", text).splitlines() if line.strip()
    )
