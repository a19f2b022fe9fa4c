"""From `FILE.py[:FUNC]` or a built-in's name, and `--set`, to a compiled filter and its Params."""

import os
import re
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import pipe
from pipe.cli.built_ins import WHAT_A_FILTER_IS, BuiltIn
from pipe.errors import InputError, PipeError

Params = dict[str, Any]

_BOOLS = {"true": True, "1": True, "false": False, "0": False}


@cache
def _collectors() -> list[list[Path]]:
    """Installs the one audit hook. Python cannot remove one, and each slows every call of `id`."""
    collectors: list[list[Path]] = []

    def listen(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            for paths in collectors:
                paths.append(Path(arguments[0]).absolute())

    sys.addaudithook(listen)
    return collectors


@contextmanager
def files_opened() -> Iterator[list[Path]]:
    """Collects the paths that are opened within the block, by any library. They are inputs too."""
    paths: list[Path] = []
    _collectors().append(paths)
    try:
        yield paths
    finally:
        _collectors().pop()


def find_built_in(spec: str, settings: list[str]) -> BuiltIn | None:
    """None for what is not a plain name, and so means a file."""
    return BuiltIn(spec, list(map(_split, settings))) if re.fullmatch(r"[\w-]+", spec) else None


def compile_filter(spec: str, target: pipe.Target | str, **options: Any) -> pipe.Executable:
    return pipe.compile(load_filter(spec)[0], target, **options)


def load_filter(spec: str) -> tuple[pipe.Func | list[pipe.Func], str]:
    """The Func or Funcs, and what to call them: as the file does, or after the file."""
    file, _, name = spec.rpartition(":")
    if not (file and name.isidentifier()):  # no colon, or one that is part of the path
        file, name = spec, "output"
    names = _execute(Path(file))
    if not _is_output(names.get(name)):
        funcs = ", ".join(key for key, value in names.items() if _is_output(value)) or "none"
        raise InputError(
            f"{file} has no Func named `{name}`; define it, or pick one with {file}:FUNC (its Funcs: {funcs})"
        )
    return names[name], Path(file).stem if name == "output" else name


def parse_params(run: pipe.Executable, settings: list[str]) -> Params:
    specs = {spec.name: spec for spec in run.params}
    params: Params = {}
    for setting in settings:
        name, text = _split(setting)
        if name not in specs:
            raise InputError(f"--set {setting}: no such Param (the filter has: {', '.join(specs) or 'none'})")
        spec = specs[name]
        params[name] = value = _parse_value(text, spec.type.dtype.kind, setting)
        if spec.min is not None and not value >= spec.min:
            raise InputError(f"--set {setting}: `{name}` must be at least {spec.min}")
        if spec.max is not None and not value <= spec.max:
            raise InputError(f"--set {setting}: `{name}` must be at most {spec.max}")
    for name, spec in specs.items():
        if name not in params and spec.default is None:
            raise InputError(f"the Param `{name}` has no default; give it with --set {name}=VALUE")
    return params


def _split(setting: str) -> tuple[str, str]:
    name, equals, text = (part.strip() for part in setting.partition("="))
    if not equals:
        raise InputError(f"--set {setting}: write it as NAME=VALUE")
    return name, text


def _parse_value(text: str, kind: str, setting: str) -> float:
    try:
        return _BOOLS[text.lower()] if kind == "b" else float(text) if kind == "f" else int(text)
    except (KeyError, ValueError):
        wanted = {"b": "true or false", "f": "a number"}.get(kind, "a whole number")
        raise InputError(f"--set {setting}: the value must be {wanted}") from None


def _is_output(value: object) -> bool:
    values = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(item, pipe.Func) for item in values)


def _execute(path: Path) -> dict[str, Any]:
    """Run the file as Python would, but not as `__main__`, and give its globals."""
    if path.suffix.lower() != ".py":
        raise InputError(f"{path} is not a filter: {WHAT_A_FILTER_IS}")
    if not path.is_file():
        raise InputError(f"cannot read the filter {path}: there is no such file")
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        return runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise PipeError(_at_its_line(error, path)) from error
    finally:
        sys.path.remove(folder)


def _at_its_line(error: BaseException, path: Path) -> str:
    """The error at the deepest line of the filter, or of a module beside it."""
    kind = type(error).__name__
    if isinstance(error, SyntaxError) and error.text:
        return f"{error.filename}:{error.lineno}: {kind}: {error.msg}\n    {error.text.strip()}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if file.is_file() and file.resolve().parent == path.resolve().parent:
            return f"{file}:{frame.lineno}: {kind}: {error}\n    {frame.line}"
    return f"{path}: {kind}: {error}"
