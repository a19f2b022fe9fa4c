"""Turns LLVM IR into code in this process, or into an object file."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import llvmlite
import llvmlite.binding as llvm

from pipe.backends.cache import cached
from pipe.backends.cpu.machine import Processor, host
from pipe.backends.cpu.support import EXPORTS, support_module
from pipe.backends.exits import native_work
from pipe.backends.interrupts import interruptibly

_P = ParamSpec("_P")
_T = TypeVar("_T")
_RECIPE = 1
"""Part of the cache's key. Raise it when `translate` would give other code for the same IR."""
_compiling = threading.RLock()
"""LLVM's objects are not safe to share between threads."""
_unused: deque[Any] = deque()
"""Engines to close. A finaliser can run in the midst of any call into LLVM, so it only adds to this."""


def _uses_llvm(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Keeps it off the main thread. An interrupt amid llvmlite's bookkeeping would free an object twice."""

    @wraps(function)
    def apart(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        def work() -> _T:
            with _compiling, native_work:
                return function(*args, **kwargs)

        return interruptibly(work)

    return apart


def _target_machine(processor: Processor, for_linker: bool = False) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in sorted(processor.features))
    if processor == host():
        features = llvm.get_host_cpu_features().flatten()  # This also turns off what a virtual machine hides.
    # The "default" code model would give Windows an ELF object.
    model = "small" if for_linker else "jitdefault"
    return llvm.Target.from_triple(processor.triple).create_target_machine(
        processor.name, features, opt=2, reloc="pic", codemodel=model, jit=not for_linker
    )


def _optimise(module: Any, machine: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    # The vectors and the unrolling are explicit already.
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    with llvm.create_pass_builder(machine, options) as builder:
        passes = builder.getModulePassManager()
        try:
            passes.run(module, builder)
        finally:
            # llvmlite's own `close` finds another base's `_dispose`, which frees nothing.
            llvm.newpassmanagers.NewPassManager._dispose(passes)
            passes.detach()


@_uses_llvm
def translate(source: str, processor: Processor, assembly: bool = False) -> Any:
    """An object file, or its assembly text."""
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(source, context) as module,
        _target_machine(processor) as machine,
    ):
        module.triple, module.data_layout = processor.triple, str(machine.target_data)
        module.verify()
        _optimise(module, machine)
        return machine.emit_assembly(module) if assembly else machine.emit_object(module)


@_uses_llvm
def link(sources: Sequence[str], symbols: Mapping[str, str], processor: Processor) -> bytes:
    """An object file for the system's linker, of kernels and the support that they call.

    It shows only the functions in `symbols`, which gives the name of each outside.
    """
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(support_module(processor), context) as module,
        _target_machine(processor, for_linker=True) as machine,
    ):
        for source in sources:
            module.link_in(llvm.parse_assembly(source, context))
        module.triple, module.data_layout = processor.triple, str(machine.target_data)
        for function in module.functions:
            if function.name in symbols:
                function.name = symbols[function.name]
            elif not function.is_declaration:
                function.linkage = "internal"
        module.verify()
        _optimise(module, machine)
        return bytes(machine.emit_object(module))


def _load(source: str) -> Any:
    processor = host()
    compiler = _RECIPE, llvmlite.__version__, llvm.llvm_version_info
    key = f"{compiler} {processor.triple} {processor.name} {sorted(processor.features)}\n{source}"
    code = cached(key, lambda: translate(source, processor))
    while _unused:
        _unused.pop().close()
    empty = llvm.parse_assembly("")
    empty.triple = processor.triple
    engine = llvm.create_mcjit_compiler(empty, _target_machine(processor))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


@cache
def _load_support() -> None:
    engine = _load(support_module(host()))
    for name in EXPORTS:
        llvm.add_symbol(name, engine.get_function_address(name))
    reset = ctypes.CFUNCTYPE(None)(engine.get_function_address("pipe_reset"))
    reset()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
    engine.detach()  # The workers run its code until the process ends.


@_uses_llvm
def load_function(source: str, name: str) -> Any:
    """A function of two pointers, which releases the GIL. Its code lives as long as it does."""
    _load_support()
    engine = _load(source)
    function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p)(
        engine.get_function_address(name)
    )
    weakref.finalize(function, _unused.append, engine).atexit = False
    return function


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )
