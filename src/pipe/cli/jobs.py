"""Which files go in and which come out, settled before any is touched."""

import mimetypes
import os
from dataclasses import dataclass
from pathlib import Path

from pipe.cli.console import counted, say
from pipe.errors import InputError
from pipe.io.formats import BY_SUFFIX, OTHER, PSD, UNREAD, ZARR, format_of_content, format_of_name, is_zarr

_MOST_NAMED = 5


@dataclass(frozen=True)
class Job:
    """One call: a file for each of the filter's inputs, and one for each of its outputs."""

    sources: tuple[Path, ...]
    destinations: tuple[Path, ...]
    keeps_format: bool = False
    """The results have the main input's name and format, whatever its extension says."""


def plan(takes: list[str], main: int, paths: list[Path], outs: list[str], format: str | None) -> list[Job]:
    """The calls of a filter whose inputs are named `takes`. In a batch, input `main` takes each file."""
    suffix = None if format is None else "." + format.lower().lstrip(".")
    if suffix is not None and suffix not in BY_SUFFIX:
        raise InputError(f"--format {format}: use one of {' '.join(key[1:] for key in BY_SUFFIX)}")
    before, many = paths[:main], paths[main:]
    if main == len(takes) - 1 and many and (len(many) > 1 or _is_folder(many[0])):
        for out in map(Path, outs):
            if not _is_folder(out) and (out.exists() or out.suffix.lower() in BY_SUFFIX):
                raise InputError(f"a batch needs a folder to write to, and -o {out} names a file")
        files = dict.fromkeys(file for path in many for file in _images_in(path))
        return [
            Job((*before, file), tuple(Path(out, _name(file, suffix)) for out in outs), not suffix)
            for file in files
        ]
    check_count(takes, paths)
    destinations = tuple(_destination(out, many, suffix) for out in outs)
    into_folders = all(path != Path(out) for path, out in zip(destinations, outs))
    return [Job(tuple(paths), destinations, into_folders and not suffix)]


def check_count(takes: list[str], paths: list[Path]) -> None:
    if len(paths) != len(takes):
        names = f" ({', '.join(takes)})" if takes else ""
        raise InputError(f"the filter takes {counted(len(takes), 'image')}{names} and was given {len(paths)}")


def check_nothing_is_lost(jobs: list[Job], also_read: list[Path], overwrite: bool) -> None:
    """`also_read` is what the filter read by itself, or through its settings."""
    sources: dict[object, Job | None] = {_identity(path): None for path in also_read if path.exists()}
    sources |= {_identity(path): job for job in jobs for path in job.sources if path.exists()}
    holders = {
        each
        for path in {*also_read, *(path for job in jobs for path in job.sources)}
        for each in _holders(path)
    }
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
            is_within = path.exists() and not sources.keys().isdisjoint(_holders(path))
            if (identity in sources or identity in holders or is_within) and not overwrite:
                raise InputError(f"{path} is an input; choose another -o, or allow it with --overwrite")
            if sources.get(identity) not in (None, job):
                raise InputError(f"the result of {job.sources[-1]} would replace {path}, another input")


def overlaps(destination: Path, source: Path) -> bool:
    """Whether they are one file, or one lies within the other, as in a zarr group."""
    written, read = _identity(destination), _identity(source)
    return destination.exists() and (written in (read, *_holders(source)) or read in _holders(destination))


def sidecars(path: Path) -> list[Path]:
    """The files beside a map in which GIS programs keep its position."""
    suffix = path.suffix
    worlds = (suffix[:2] + suffix[-1:] + "w", suffix + "w", ".wld", suffix + ".aux.xml")
    names = (
        path.stem + cased for each in worlds for cased in dict.fromkeys((each.lower(), each.upper(), each))
    )
    return [path.parent / name for name in names if os.path.isfile(path.parent / name)]


def _holders(path: Path) -> list[object]:
    """The identities of the folders that it lies in."""
    return [_identity(folder) for folder in Path(os.path.realpath(path)).parents]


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
        format = format_of_content(path)
        return format.suffixes[0] if format.is_written else None
    except InputError:
        return None


def _is_named_like_an_image(path: Path) -> bool:
    if path.suffix.lower() in (*BY_SUFFIX, *PSD.suffixes, *OTHER.suffixes, *UNREAD):
        return True
    return (mimetypes.guess_type(f"image{path.suffix}")[0] or "").startswith("image/")


def _images_in(path: Path) -> list[Path]:
    """A file named like an image counts whatever it holds, so that a broken one is reported."""
    if not _is_folder(path):
        return [path]
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    images = [
        entry
        for entry in entries
        if (not entry.is_dir() or _is_zarr(entry))
        and (
            _is_named_like_an_image(entry)
            or ((entry.is_file() or entry.is_dir()) and _suffix_by_content(entry))
        )
    ]
    if not images:
        raise InputError(f"the folder {path} holds no images (folders within it are not searched)")
    if skipped := sorted(set(entries) - set(images)):
        more = f" and {len(skipped) - _MOST_NAMED} more" * (len(skipped) > _MOST_NAMED)
        names = ", ".join(entry.name + "/" * entry.is_dir() for entry in skipped[:_MOST_NAMED])
        say(f"note: {path}: skipped what is not an image file: {names}{more}")
    return images
