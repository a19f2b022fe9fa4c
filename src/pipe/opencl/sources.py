"""The text of a hand-written kernel: given as it is, or read from a file with the files that it includes."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipe.backends.opencl.driver.programs import INCLUDE, KernelSource, header_names
from pipe.errors import InputError


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"cannot read the kernel file {str(path)!r}: {cause}") from None


def load(source: Any, headers: Any, options: str) -> KernelSource:
    if not isinstance(headers, Mapping) or not all(
        isinstance(text, str) for pair in headers.items() for text in pair
    ):
        raise InputError('headers must map names to text, as in {"util.cl": text}')
    found = {posixpath.normpath(name): text for name, text in headers.items()}
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a Kernel's source is OpenCL C or a path, not a {type(source).__name__}")
    if isinstance(source, str) and not os.path.isfile(source) and any(mark in source for mark in "\n{;#"):
        return KernelSource("<source>", source, found, options)
    path = Path(source)
    text = _read(path)
    pending = [("", text), *found.items()]
    while pending:
        includer, body = pending.pop()
        for _, included in INCLUDE.findall(body):
            names = header_names(includer, included)
            name = next((name for name in names if name in found or os.path.isfile(path.parent / name)), None)
            if name is not None and name not in found:
                found[name] = _read(path.parent / name)
                pending.append((name, found[name]))
    return KernelSource(path.name, text, found, options)
