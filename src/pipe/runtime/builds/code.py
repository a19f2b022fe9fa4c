"""All that the host needs to run one variant. Kept on disk, it saves a new process from compiling."""

from __future__ import annotations

import hashlib
import json
import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import numpy as np

from pipe import errors
from pipe.analysis.checks import Check
from pipe.graph.extern import Extern
from pipe.ir.node import Node, node, walk
from pipe.ir.ops import Op
from pipe.ir.types import Type
from pipe.lower.program import Buffer, Kernel, KernelLoop, Program

_PACKAGE = os.path.dirname(errors.__file__)
_IMPORTED_AT = time.time()


@dataclass(frozen=True)
class CompiledCode:
    program: Program
    """If it is kept on disk, it has neither its loops nor the bodies of its kernels."""
    sources: Sequence[Mapping[str, str]]
    """The text of each kernel, by the name of each of its parts."""
    placement: Mapping[str, str]
    checks: Sequence[Check]
    """What a call must pass because of the schedule."""
    scratch: Sequence[tuple[Node, int]]
    """The CPU's allocations at the root, in order: a count, and the bytes of each, negative to free them."""


_RECORDS = {
    kind.__name__: kind for kind in (CompiledCode, Program, KernelLoop, Kernel, Extern, Buffer, Check)
}
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, list, frozenset, dict)}


@cache
def compiler_digest() -> str:
    """Changes with any edit to this package, and with the releases of Python and NumPy."""
    digest, is_as_imported = hashlib.sha256(f"{sys.version} {np.__version__}".encode()), False
    for folder, folders, names in os.walk(_PACKAGE):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            try:
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    digest.update(name.encode(errors="replace") + file.readall())
                    is_as_imported = not _IMPORTED_AT < os.fstat(file.fileno()).st_mtime <= time.time()
            except OSError:
                is_as_imported = False
            if not is_as_imported:
                return os.urandom(32).hex()
    # Where the files do not show what is running, nothing is shared with other processes.
    return digest.hexdigest() if is_as_imported else os.urandom(32).hex()


def to_bytes(code: CompiledCode) -> bytes:
    """JSON: a table of the nodes and the records, whose rows refer to earlier ones by number."""
    rows: list[Any] = []
    numbers: dict[int, int] = {}

    def add(thing: Any, row: list[Any]) -> None:
        numbers[id(thing)] = len(rows)
        rows.append(row)

    def plain(value: Any) -> Any:
        kind = type(value).__name__
        if isinstance(value, Op):
            return ["op", value]
        if value is None or isinstance(value, str | int | float):
            return value
        if kind in _COLLECTIONS:
            return [kind, *map(plain, value.items() if isinstance(value, dict) else value)]
        if isinstance(value, type):
            return ["error", value.__name__]
        if isinstance(value, Node):
            for new in walk([value], lambda each: id(each) not in numbers):
                add(new, ["node", *map(plain, (new.op, new.type, new.args, new.attr, new.ref, new.limits))])
        elif id(value) in numbers:
            pass
        elif isinstance(value, Type):
            add(value, ["type", value.kind, value.width, value.lanes])
        else:
            add(value, [kind, *(plain(getattr(value, field.name)) for field in fields(_RECORDS[kind]))])
        return ["row", numbers[id(value)]]

    plain(code)
    return json.dumps(rows, separators=(",", ":")).encode()


def from_bytes(data: bytes) -> CompiledCode:
    made: list[Any] = []
    makers: dict[str, Any] = _RECORDS | {"node": node, "op": Op, "type": Type, "row": made.__getitem__}
    makers["error"] = vars(errors).__getitem__

    def restored(value: Any) -> Any:
        if not isinstance(value, list):
            return value
        kind, parts = value[0], map(restored, value[1:])
        return _COLLECTIONS[kind](parts) if kind in _COLLECTIONS else makers[kind](*parts)

    for row in json.loads(data):
        made.append(restored(row))
    code: CompiledCode = made[-1]
    return code
