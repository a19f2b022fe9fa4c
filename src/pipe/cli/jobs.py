"""Which files go in and which come out, settled before any is touched."""

import os
from dataclasses import dataclass
from pathlib import Path

from pipe.cli.console import counted, say
from pipe.errors import InputError
from pipe.io.formats import BY_SUFFIX, UNREAD_SUFFIXES, ZARR, format_of_content, format_of_name
from pipe.io.zarrs import is_zarr

_MOST_NAMED = 5


@dataclass(frozen=True)
class Job:
    """One call: a file for each of the filter's inputs, and one for each of its outputs."""

    sources: tuple[Path, ...]
    destinations: tuple[Path, ...]
    keeps_format: bool = False
    """The results have the first input's name and format, whatever its extension says."""

    def replaces(self, source: Path) -> bool:
        return _identity(source) in map(_identity, self.destinations)


def plan(takes: list[str], paths: list[Path], outs: list[str], format: str | None) -> list[Job]:
    """The calls of a filter whose inputs are named `takes`."""
    suffix = None if format is None else "." + format.lower().lstrip(".")
    if suffix is not None and suffix not in BY_SUFFIX:
        raise InputError(f"--format {format}: use one of {' '.join(key[1:] for key in BY_SUFFIX)}")
    if len(takes) == 1 and paths and (len(paths) > 1 or _is_folder(paths[0])):
        for out in map(Path, outs):
            if not _is_folder(out) and (out.exists() or out.suffix.lower() in BY_SUFFIX):
                raise InputError(f"a batch needs a folder to write to, and -o {out} names a file")
        files = dict.fromkeys(file for path in paths for file in _images_in(path))
        return [
            Job((file,), tuple(Path(out, _name(file, suffix)) for out in outs), not suffix) for file in files
        ]
    check_count(takes, paths)
    destinations = tuple(_destination(out, paths, suffix) for out in outs)
    into_folders = all(path != Path(out) for path, out in zip(destinations, outs))
    return [Job(tuple(paths), destinations, into_folders and not suffix)]


def check_count(takes: list[str], paths: list[Path]) -> None:
    if len(paths) != len(takes):
        names = f" ({', '.join(takes)})" if takes else ""
        raise InputError(f"the filter takes {counted(len(takes), 'image')}{names} and was given {len(paths)}")


def check_nothing_is_lost(jobs: list[Job], overwrite: bool) -> None:
    sources = {_identity(source): job for job in jobs for source in job.sources if source.exists()}
    written: dict[object, Job] = {}
    for job in jobs:
        for path in job.destinations:
            identity = _identity(path)
            if identity in written:
                origins = dict.fromkeys(map(str, written[identity].sources + job.sources))
                raise InputError(
                    f"two results would be written to {path} (from {' and '.join(origins) or 'the filter'}); "
                    "give each its own -o"
                )
            written[identity] = job
            if identity in sources and not overwrite:
                raise InputError(f"{path} is an input; choose another -o, or allow it with --overwrite")
            if sources.get(identity, job) is not job:
                raise InputError(f"the result of {job.sources[0]} would replace {path}, another input")


def _is_zarr(path: Path) -> bool:
    return path.suffix.lower() in ZARR.suffixes or is_zarr(path)


def _is_folder(path: Path) -> bool:
    """One that holds images, and is not itself one."""
    return path.is_dir() and not _is_zarr(path)


def _identity(path: Path) -> object:
    """The same for every name of one file."""
    if path.exists():
        return path.stat().st_dev, path.stat().st_ino
    return os.path.normcase(os.path.realpath(path))


def _destination(out: str, sources: list[Path], suffix: str | None) -> Path:
    path = Path(out)
    if _is_folder(path) or (out.endswith(("/", os.sep)) and not _is_zarr(path)):
        if not sources:
            raise InputError(f"-o {out} is a folder; with no input to take a name from, name a file")
        return path / _name(sources[0], suffix)
    format = format_of_name(path)
    if suffix is not None and BY_SUFFIX[suffix] is not format:
        raise InputError(f"-o {out} names a {format.name} file; --format is for writing into a folder")
    return path


def _name(source: Path, suffix: str | None) -> str:
    if source.suffix.lower() in BY_SUFFIX:
        return source.stem + (suffix or source.suffix)
    return source.name + (suffix or _suffix_by_content(source) or ".png")


def _suffix_by_content(path: Path) -> str | None:
    try:
        return format_of_content(path).suffixes[0]
    except InputError:
        return None


def _images_in(path: Path) -> list[Path]:
    """A file named like an image counts whatever it holds, so that a broken one is reported."""
    if not _is_folder(path):
        return [path]
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    images = [
        entry
        for entry in entries
        if (entry.is_file() or _is_zarr(entry))
        and (entry.suffix.lower() in (*BY_SUFFIX, *UNREAD_SUFFIXES) or _suffix_by_content(entry))
    ]
    if not images:
        raise InputError(f"the folder {path} holds no images (folders within it are not searched)")
    if skipped := sorted(set(entries) - set(images)):
        more = f" and {len(skipped) - _MOST_NAMED} more" * (len(skipped) > _MOST_NAMED)
        names = ", ".join(entry.name + "/" * entry.is_dir() for entry in skipped[:_MOST_NAMED])
        say(f"note: {path}: skipped what is not an image file: {names}{more}")
    return images
