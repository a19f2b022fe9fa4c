"""Turns LLVM IR into code in this process, or into an object file."""

from __future__ import annotations

import ctypes
import os
import re
import struct
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import llvmlite
import llvmlite.binding as llvm

from pipe.backends.cache import cached, read, write
from pipe.backends.cpu.driver import codegen, workers
from pipe.backends.cpu.driver.support import exports, support_module
from pipe.backends.cpu.machine import Processor, host, llvm_lock
from pipe.backends.exits import in_a_compiler
from pipe.backends.interrupts import interruptibly
from pipe.errors import DeviceError

_P = ParamSpec("_P")
_T = TypeVar("_T")
_RECIPE = 1
"""Part of the cache's key. Raise it when `translate` would give other code for the same IR."""
_TEXT_PER_WORKER = 100_000
"""Less IR than this compiles in the time that another worker takes to start."""
_unused: deque[Any] = deque()
"""Engines to close. A finaliser can run in the midst of any call into LLVM, so it only adds to this."""


def _uses_llvm(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Keeps it off the main thread. An interrupt amid llvmlite's bookkeeping would free an object twice."""

    @wraps(function)
    def apart(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        def work() -> _T:
            with llvm_lock, in_a_compiler:
                return function(*args, **kwargs)

        return interruptibly(work)

    return apart


@cache
@_uses_llvm
def _machine(processor: Processor) -> dict[str, Any]:
    """The arguments that name a processor to `codegen`."""
    features = ",".join(f"+{feature}" for feature in sorted(processor.features))
    if processor == host():
        features = llvm.get_host_cpu_features().flatten()  # This also turns off what a virtual machine hides.
    return {"triple": processor.triple, "cpu": processor.name, "features": features}


def _generate(processor: Processor, **request: Any) -> bytes:
    """Where LLVM crashes, it is tried again in ways that give the same results from slower code."""
    usual = request | _machine(processor)
    attempts = [usual, usual | {"level": 0}]
    if "avx2" in processor.features:  # Its known faults are in the shuffles of wide vectors.
        attempts.insert(1, usual | {"features": f"{usual['features']},-avx2"})
    for attempt in attempts:
        try:
            return workers.generate(**attempt)
        except workers.NoWorker:
            return _uses_llvm(codegen.generate)(**attempt)
        except workers.Crashed as crash:
            why = crash
    raise DeviceError(
        f"LLVM could not compile this pipeline: {why}. If memory ran out, store some stages with "
        "compute_root(); otherwise please report it, with the text of run.source"
    )


def translate(source: str, processor: Processor, assembly: bool = False) -> Any:
    """An object file, or its assembly text."""
    code = _generate(processor, sources=[source], assembly=assembly)
    return code.decode() if assembly else code


def link(sources: Sequence[str], symbols: Mapping[str, str], processor: Processor) -> bytes:
    """An object file for the system's linker, of kernels and the support that they call.

    It shows only the functions in `symbols`, which gives the name of each outside.
    """
    return _generate(processor, sources=[support_module(processor), *sources], symbols=dict(symbols))


def _key(source: str) -> str:
    processor, compiler = host(), (_RECIPE, llvmlite.__version__, llvm.llvm_version_info)
    return f"{compiler} {processor.triple} {processor.name} {sorted(processor.features)}\n{source}"


def _undefined_symbols(code: bytes) -> list[str]:
    """What a 64-bit ELF object needs from outside. LLVM's JIT uses that format everywhere but on macOS."""
    if not code.startswith(b"\x7fELF\x02"):
        return []
    sections = {section.name(): section.data() for section in llvm.ObjectFileRef.from_data(code).sections()}
    symbols = struct.iter_unpack("=I2xH16x", sections[b".symtab"])
    names = (sections[b".strtab"][start:].partition(b"\0")[0].decode() for start, home in symbols if not home)
    return [name for name in names if name not in ("", "_GLOBAL_OFFSET_TABLE_")]


def _load(code: bytes) -> Any:
    while _unused:
        _unused.pop().close()
    empty = llvm.parse_assembly("")
    empty.triple = host().triple
    engine = llvm.create_mcjit_compiler(empty, codegen.target_machine(**_machine(host())))
    # LLVM would leave a null pointer in the place of each.
    if missing := [name for name in _undefined_symbols(code) if llvm.address_of_symbol(name) is None]:
        engine.close()
        raise DeviceError(
            f"the generated code calls {', '.join(missing)}, which this system's C library does not have; "
            'use the "opencl" or "reference" target, and please report it'
        )
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


@_uses_llvm
@cache
def _load_support() -> None:
    """This code never varies, so it is built right here, while the first worker starts."""
    source = support_module(host())
    engine = _load(cached(_key(source), lambda: codegen.generate([source], **_machine(host()))))
    for name in exports(host()):
        llvm.add_symbol(name, engine.get_function_address(name))
    reset = ctypes.CFUNCTYPE(None)(engine.get_function_address("pipe_reset"))
    reset()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
    engine.detach()  # The pool's threads run its code until the process ends.


@_uses_llvm
def _function_in(objects: Mapping[str, bytes], name: str) -> Any:
    """Each object gets an engine of its own, since MCJIT mixes up the address tables of several."""
    engines = []
    for source, code in objects.items():
        engines.append(_load(code))
        for defined in re.findall(r"(?m)^define \w+ @(\w+)", source) if len(engines) < len(objects) else ():
            llvm.add_symbol(defined, engines[-1].get_function_address(defined))
    function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p)(
        engines[-1].get_function_address(name)
    )
    weakref.finalize(function, _unused.extend, engines).atexit = False
    return function


def _objects(sources: Sequence[str]) -> dict[str, bytes]:
    """The object file of each module. Those that are not in the cache are built in parallel."""
    found = {source: read(_key(source)) for source in sources}
    missing = sorted((source for source, code in found.items() if code is None), key=len, reverse=True)

    def build(source: str) -> None:
        found[source] = code = translate(source, host())
        write(_key(source), code)

    workers.in_parallel(build, missing, 1 + sum(map(len, missing)) // _TEXT_PER_WORKER)
    return {source: code for source, code in found.items() if code}


def load_function(sources: Sequence[str], name: str) -> Any:
    """A function of two pointers, which releases the GIL. Its code lives as long as it does.

    It is in the last of the modules, each of which may call those before it.
    """
    _load_support()
    return _function_in(_objects(sources), name)
