"""LLVM's optimiser and code generator, as one function.

Run as a script, this serves that function over its standard input and output, for `workers.py`. It imports
nothing of `pipe`, so that it starts quickly.
"""

from __future__ import annotations

import os
import pickle
import queue
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

GREETING = b"pipe-llvm\n"
STUCK = 75
"""The status with which a worker ends a build that has used up its time on the processor."""


def target_machine(triple: str, cpu: str, features: str, level: int = 2, for_linker: bool = False) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # The "default" code model would give Windows an ELF object.
    model = "small" if for_linker else "jitdefault"
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=level, reloc="pic", codemodel=model, jit=not for_linker
    )


def generate(
    sources: Sequence[str],
    triple: str,
    cpu: str,
    features: str,
    level: int = 2,
    symbols: Mapping[str, str] | None = None,
    assembly: bool = False,
) -> bytes:
    """Links modules of LLVM IR, and gives them as an object file or as assembly.

    With `symbols`, the object is for the system's linker, and shows only those functions, under new names.
    """
    import llvmlite.binding as llvm

    options = llvm.create_pipeline_tuning_options(speed_level=min(level, 1))
    # The vectors and the unrolling are explicit already.
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(sources[0], context) as module,
        target_machine(triple, cpu, features, level, for_linker=symbols is not None) as machine,
        llvm.create_pass_builder(machine, options) as builder,
    ):
        for source in sources[1:]:
            module.link_in(llvm.parse_assembly(source, context))
        module.triple, module.data_layout = triple, str(machine.target_data)
        for function in module.functions if symbols else ():
            if symbols and function.name in symbols:
                function.name = symbols[function.name]
            elif not function.is_declaration:
                function.linkage = "internal"
        module.verify()
        builder.getModulePassManager().run(module, builder)
        return bytes(machine.emit_assembly(module).encode() if assembly else machine.emit_object(module))


def _serve() -> None:
    requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:  # The parent has gone, so even a build that is under way is of no use.
            os._exit(0)

    def watch(limit: float, done: threading.Event) -> None:
        while not done.wait(0.25):
            if time.process_time() > limit:
                os._exit(STUCK)

    sys.path[:] = sys.argv[1:]
    import llvmlite.binding  # noqa: F401 (the greeting tells that it loads)

    threading.Thread(target=listen, daemon=True).start()
    reply = GREETING
    while True:
        sys.stdout.buffer.write(reply)
        sys.stdout.buffer.flush()
        request, done = requests.get(), threading.Event()
        limit = time.process_time() + request.pop("seconds")
        threading.Thread(target=watch, args=(limit, done), daemon=True).start()
        try:
            reply = pickle.dumps(generate(**request))
        except RuntimeError as error:
            reply = pickle.dumps(error)
        done.set()


if __name__ == "__main__":
    _serve()
