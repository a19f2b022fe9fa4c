"""Writes an export's folder: all of it or none, and over nothing but an earlier export."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pipe.errors import InputError
from pipe.export.formulas import to_json
from pipe.io.atomic import tidy_termination

MANIFEST = "manifest.json"
_FORMAT = "pipe-export"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _is_unchanged(path: Path, digest: Any) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    data = path.read_bytes()
    return digest in (_digest(data), _digest(data.replace(b"\r\n", b"\n")))  # Git may change line ends.


def _earlier_export(folder: Path) -> dict[str, bool]:
    """Finds the files that remain of an earlier export, and tells whether each is unchanged."""
    try:
        earlier = json.loads((folder / MANIFEST).read_bytes())
        digests = dict(earlier["files"]) if earlier["format"] == _FORMAT else None
    except (FileNotFoundError, IsADirectoryError, ValueError, TypeError, KeyError):
        digests = None
    if digests is None:
        return {}
    present = {path.name: path for path in folder.iterdir()}
    found = {
        name: _is_unchanged(present[name], digest) for name, digest in digests.items() if name in present
    }
    return found | {MANIFEST: True}


def _replace(folder: Path, files: Mapping[str, bytes], old: list[str]) -> None:
    with ExitStack() as undo:
        for parent in reversed([folder, *folder.parents]):
            if not parent.exists():
                parent.mkdir()
                undo.callback(parent.rmdir)
        work = Path(tempfile.mkdtemp(prefix=".pipe-", dir=folder))
        undo.callback(shutil.rmtree, work)
        for name, data in files.items():
            (work / f"new-{name}").write_bytes(data)
        moves = [(folder / name, work / f"old-{name}") for name in old]
        for source, place in moves + [(work / f"new-{name}", folder / name) for name in files]:
            os.replace(source, place)
            undo.callback(os.replace, place, source)
        undo.pop_all()
    with suppress(OSError):
        shutil.rmtree(work)


def write_export(folder: Path, manifest: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    digests = {name: _digest(data) for name, data in sorted(files.items())}
    whole = {"format": _FORMAT, **manifest, "files": digests}
    files = {**files, MANIFEST: (to_json(whole) + "\n").encode()}
    try:
        earlier = _earlier_export(folder) if folder.is_dir() else {}
        for name in files:
            if os.path.lexists(folder / name) and not earlier.get(name):
                reason = "was changed after it was exported" if name in earlier else "is not from an export"
                raise InputError(f"{folder / name} {reason}; move or delete it, or export to another folder")
        with tidy_termination():
            _replace(folder, files, [name for name, is_unchanged in earlier.items() if is_unchanged])
    except OSError as error:
        raise InputError(f"cannot export to {folder}: {error.strerror or error}") from error
