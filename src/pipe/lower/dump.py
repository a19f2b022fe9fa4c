"""Writes out the result of each pass under PIPE_DUMP, and has it verified under PIPE_VERIFY=1."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pipe.errors import InputError
from pipe.graph.pipeline import Pipeline
from pipe.ir.node import TRUE, Node
from pipe.ir.printer import NodePrinter
from pipe.ir.verify import is_verifying
from pipe.lower.program import (
    Allocate,
    Barrier,
    Block,
    Call,
    For,
    Free,
    If,
    Kernel,
    Let,
    Produce,
    Statement,
    Store,
    own_nodes,
    statements,
)
from pipe.lower.verify import verify_kernel
from pipe.schedule.explain import schedule_text


def _headline(statement: Statement, show: NodePrinter) -> str:
    match statement:
        case Store(buffer, coords, value, predicate, atomic):
            operator = f"atomic {atomic}=" if atomic else "="
            guard = "" if predicate is TRUE else f" if {show(predicate)}"
            return f"{buffer.name.strip()}[{', '.join(map(show, coords))}] {operator} {show(value)}{guard}"
        case Let(name, value):
            return f"let {show(name)}: {name.type} = {show(value)}"
        case For(index, extent, _, kind):
            return f"{'' if kind == 'serial' else f'{kind} '}for {show(index)} in range({show(extent)}):"
        case If(condition):
            return f"if {show(condition)}:"
        case Allocate(buffer, size):
            return f"allocate {buffer.name.strip()}: {buffer.type}[{show(size)}] in {buffer.memory} memory"
        case Free(buffer):
            return f"free {buffer.name.strip()}"
        case Barrier(is_global):
            return "global barrier" if is_global else "barrier"
        case Produce(name):
            return f"produce {name}:"
        case Call(function, buffers, args):
            return f"call {function.name}({', '.join([*(each.name for each in buffers), *map(show, args)])})"


def _lines(block: Block, show: NodePrinter, indent: str) -> Iterator[str]:
    for statement in block:
        headline = _headline(statement, show)
        yield from (indent + line for line in (*show.new_definitions(), headline))
        yield from _lines(getattr(statement, "body", ()), show, indent + "  ")
        if isinstance(statement, If) and statement.otherwise:
            yield from (f"{indent}else:", *_lines(statement.otherwise, show, indent + "  "))


def kernel_text(kernel: Kernel) -> str:
    """Prints a kernel in full: its arguments as far as they are known, and every statement."""
    roots = [root for statement in statements(kernel.body) for root in own_nodes(statement)]
    show = NodePrinter([*roots, *(value for _, value in kernel.fixed), *kernel.groups])
    head = [f"{'writes' if b in kernel.written else 'reads'} {b.name}: {b.type}" for b in kernel.buffers]
    head += [f"takes {show(name)} = {show(value)}" for name, value in kernel.fixed]
    if kernel.groups:
        head.append(f"runs ({', '.join(map(show, kernel.groups))}) work-groups of {kernel.threads}")
    head = [f"  {line}" for line in (*show.new_definitions(), *head)]
    return "\n".join([f"kernel {kernel.name} on {kernel.device}:", *head, *_lines(kernel.body, show, "  ")])


def _new_folder(parent: Path) -> Path:
    """Makes the first of the folders 1, 2, 3... that is not there yet."""
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (folder := parent / str(number)).mkdir()
            break
    return folder


class PassLog:
    """Dumps and verifies the results of one lowering's passes, as far as the two switches ask."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._verified: set[Node] | None = set() if is_verifying() else None
        self._files: dict[str, Path] = {}
        self._folder: Path | None = None
        if parent := os.environ.get("PIPE_DUMP"):
            try:
                self._folder = _new_folder(Path(parent))
            except OSError as error:
                raise InputError(f"PIPE_DUMP must name a folder that can be written: {error}") from error
            self._write(self._folder, "schedule", "\n".join(schedule_text(pipeline)))

    def _write(self, folder: Path, name: str, text: str) -> None:
        path = self._files.setdefault(name, folder / f"{len(self._files):02}-{name}.txt")
        with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text + "\n\n")

    def after(self, name: str, kernels: Sequence[Kernel]) -> None:
        """Takes what the pass `name` gave. It dumps first, so that malformed code can be looked at."""
        for kernel in kernels:
            if self._folder:
                self._write(self._folder, name, kernel_text(kernel))
            if self._verified is not None:
                verify_kernel(kernel, name, self._verified)
