"""Prints the outline of loop nests that `loop_nest()` shows to users: loops, storage and stores."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pipe.ir.node import is_const, var
from pipe.ir.types import INDEX
from pipe.lower.program import Allocate, Block, Buffer, For, If, Kernel, Produce, Statement, Store, Work


def outline(work: Work) -> Block:
    """Joins the bodies of all kernels into one block to print, with a `For` for each loop of the host's."""
    block: list[Statement] = []
    for item in work:
        if isinstance(item, Kernel):
            block += item.body
        else:
            counter = var(f"{item.name}.step", INDEX, (0, max(item.count.range[1] - 1, 0)))
            block.append(For(counter, item.count, outline((*item.step, *item.test))))
    return tuple(block)


def _loop(loop: For) -> str:
    most = loop.var.range[1] + 1
    size = (
        f" in [0, {most - 1}]" if is_const(loop.extent, most) else f" up to {most}" if most < 1 << 20 else ""
    )
    name = re.sub(r"(\$\d+)+$", "", loop.var.attr)
    kind, step = "for" if loop.kind == "serial" else loop.kind, f" by {loop.lanes}" * (loop.lanes > 1)
    return f"{kind} {name}{size}{step}:"


def _storage(buffer: Buffer) -> str:
    sizes = [str(extent.attr) if is_const(extent) else "*" for extent in buffer.extents]
    for d, length in buffer.folds.items():
        sizes[d] = f"ring of {length}"
    innermost = [
        f", dimension {d} innermost" for d, step in enumerate(buffer.strides) if d and is_const(step, 1)
    ]
    return f"store {buffer.name}[{', '.join(sizes)}] in {buffer.memory} memory{''.join(innermost[:1])}"


def _lines(block: Block) -> Iterator[str]:
    for statement in block:
        match statement:
            case For() | Produce():
                yield _loop(statement) if isinstance(statement, For) else f"produce {statement.name}:"
                yield from ("  " + line for line in _lines(statement.body))
            case If(_, body):
                yield from _lines(body)
            case Allocate(buffer) if buffer.extents:
                yield _storage(buffer)
            case Store(buffer, atomic=atomic) if not buffer.name.startswith(" "):
                yield f"{'atomic ' * bool(atomic)}{buffer.name}(...) = ..."


def show_loops(block: Block) -> str:
    return "\n".join(_lines(block))
