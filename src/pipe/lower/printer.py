"""Loop nests as text."""

from __future__ import annotations

from collections.abc import Iterator

from pipe.ir.node import is_const
from pipe.lower.program import Allocate, Block, For, If, Produce, Store


def _lines(block: Block) -> Iterator[str]:
    for statement in block:
        match statement:
            case For(var, extent, body, kind, lanes):
                size = f" in [0, {extent.attr - 1}]" if is_const(extent) else f" up to {var.range[1] + 1}"
                size = size if var.range[1] < 1 << 20 else ""
                yield f"{'for' if kind == 'serial' else kind} {var.attr}{size}{f' by {lanes}' * (lanes > 1)}:"
                yield from ("  " + line for line in _lines(body))
            case Produce(name, body):
                yield f"produce {name}:"
                yield from ("  " + line for line in _lines(body))
            case If(_, body):
                yield from _lines(body)
            case Allocate(buffer) if buffer.extents:
                sizes = [str(extent.attr) if is_const(extent) else "*" for extent in buffer.extents]
                sizes = [
                    f"ring of {buffer.folds[d]}" if d in buffer.folds else size
                    for d, size in enumerate(sizes)
                ]
                innermost = [
                    f", dimension {d} innermost" for d, s in enumerate(buffer.strides) if d and is_const(s, 1)
                ]
                where = f"in {buffer.memory} memory{''.join(innermost[:1])}"
                yield f"store {buffer.name}[{', '.join(sizes)}] {where}"
            case Store(buffer, atomic=atomic) if not buffer.name.startswith(" "):
                yield f"{'atomic ' * bool(atomic)}{buffer.name}(...) = ..."


def show_loops(block: Block) -> str:
    return "\n".join(_lines(block))
