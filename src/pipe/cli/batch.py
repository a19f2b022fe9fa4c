"""`pipe run`: every job, whatever becomes of the others."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from pipe.backends.cpu.machine import cores
from pipe.cli import conversions, streaming
from pipe.cli.calls import Call
from pipe.cli.console import EXPECTED, complain, counted, messages, say
from pipe.cli.filter import Filter
from pipe.cli.jobs import Job, overlaps, sidecars
from pipe.cli.outputs import Output
from pipe.errors import InputError, LimitError
from pipe.io.atomic import tidy_termination
from pipe.io.axes import is_ambiguous, to_stored
from pipe.io.chunks import is_lazy
from pipe.io.formats import JPEG, NPY, TIFF, ZARR, Format, format_of_name
from pipe.io.options import Writing
from pipe.io.picture import Document, Loss, Picture
from pipe.io.samples import pixel_count
from pipe.io.writing import can_stream, write
from pipe.runtime.tuning.progress import making_way

_MOST_AT_ONCE, _MOST_SMALL_BYTES = 8, 32 << 20
_LARGEST_REUSED_BYTES = 31 << 20
_BEST_LOSSY_QUALITY = 90
"""Up to this `--quality`, the error of coding is larger than that of decoding a JPEG at a smaller size."""


@dataclass(frozen=True)
class Saving:
    """The flags that say how results are written."""

    writing: Writing
    metadata: Literal["all", "none"] | None
    srgb: bool


def at_once(jobs: list[Job]) -> int:
    """How many jobs to run side by side. Decoding a photo is most of the work, and uses one core."""
    sources = {source for job in jobs for source in job.sources}
    if any(
        not path.is_file() or path.stat().st_size > _MOST_SMALL_BYTES or streaming.may_stream(path)
        for path in sources
    ):
        return 1
    return min(len(jobs), cores(), _MOST_AT_ONCE)


def run_jobs(filter: Filter, jobs: list[Job], saving: Saving, workers: int) -> bool:
    """Report as it goes, and tell whether all went well."""
    failures = 0
    noted: dict[str, list[Job]] = {}
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    progress = Progress(*columns, console=messages, transient=True, disable=not messages.is_terminal)
    attempt = partial(_attempt, filter, saving, progress)
    with tidy_termination(), progress, making_way(progress), _mapping(workers) as each:
        outcomes = zip(jobs, each(attempt, jobs))
        for job, outcome in progress.track(outcomes, len(jobs)) if len(jobs) > 1 else outcomes:
            if isinstance(outcome, BaseException):
                complain(outcome)
                failures += 1
                continue
            for note in dict.fromkeys(outcome):
                noted.setdefault(note, []).append(job)
    for note, (first, *others) in noted.items():
        more = f" and {len(others)} more" if others else ""
        say(f"note: {first.sources[filter.main] if first.sources else first.destinations[0]}{more}: {note}")
    if len(jobs) > 1:
        say(f"{len(jobs) - failures} of {counted(len(jobs), 'file')} done, {failures} failed")
    elif not failures:
        say(f"wrote {', '.join(map(str, jobs[0].destinations))}")
    return not failures


@contextmanager
def _mapping(workers: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """`map`, on this many threads. If the block is cut short, only the jobs that have begun are finished."""
    if workers == 1:
        yield map
        return
    # Once glibc has freed a block this large, it keeps each photo's memory for the next, with no page faults.
    np.empty(_LARGEST_REUSED_BYTES, np.uint8)
    pool = ThreadPoolExecutor(workers)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)


def _attempt(filter: Filter, saving: Saving, progress: Progress, job: Job) -> list[str] | BaseException:
    """The job's notes, or the error that ended it."""
    try:
        return _run_job(filter, saving, progress, job)
    except EXPECTED as error:
        return type(error)(str(error))  # The original's traceback would keep the pixels in memory.


def _run_job(filter: Filter, saving: Saving, progress: Progress, job: Job) -> list[str]:
    is_lossy = (saving.writing.quality or 100) <= _BEST_LOSSY_QUALITY and all(
        format_of_name(path).takes_quality for path in job.destinations
    )
    call = Call(filter, job.sources, streaming.open_document, is_lossy)
    inputs = [picture.pixels for document in call.documents for picture in document.pictures]
    if not any(map(is_lazy, inputs)):
        return _write(call, call.results(), job, saving)
    try:
        results = call.results()
    except LimitError as error:
        if filter.max_pixels and any(pixel_count(pixels) > filter.max_pixels for pixels in inputs):
            raise LimitError(f"{error}. To run it in memory instead, raise --max-pixels") from error
        call = Call(filter, job.sources)
        call.notes.append("read whole, because the filter cannot be split into chunks")
        return _write(call, call.results(), job, saving)
    with streaming.showing_tasks(progress):
        return _write(call, results, job, saving)


def _write(call: Call, results: list[Document], job: Job, saving: Saving) -> list[str]:
    built_in, notes = call.filter.built_in, call.notes
    keeps_light = bool(built_in and built_in.keeps_light)
    in_place = [
        bool(job.sources) and overlaps(path, job.sources[call.filter.main]) for path in job.destinations
    ]
    # The input is replaced last, since lazy results still read it.
    for is_in_place, path, result in sorted(
        zip(in_place, job.destinations, results), key=lambda each: each[0]
    ):
        format = (
            call.format
            if job.keeps_format and call.format and call.format.is_written
            else format_of_name(path)
        )
        if format is not format_of_name(path):
            notes.append(f"it is {format.name} in spite of its name, and so is the result")
        sources = [each.pixels.dtype for each in call.main.pictures] if call.main else [None]
        pictures = []
        for picture, source in zip(result.pictures, sources):
            metadata = saving.metadata or ("all" if is_in_place else None)
            output = Output(format, source, format is call.format, keeps_light, metadata, saving.srgb, notes)
            may_be_one_bit = result.kind == "pages" or len(result.pictures) == 1
            try:
                pictures.append(output.fitted(_whole(call, picture, format), may_be_one_bit))
            except (InputError, LimitError) as error:
                raise type(error)(f"cannot write {path}: {error}") from None
        if job.sources and (not is_in_place or _is_reshaped(call, pictures)):
            beside = sidecars(job.sources[call.filter.main])
            notes += (
                Loss(f"the {each.suffix} file beside it is not carried over or adjusted") for each in beside
            )
        writing = replace(_for_format(saving.writing, format, notes), notes=notes, replaces_input=is_in_place)
        write(path, replace(result, pictures=pictures), format, writing, make_folder=True)
    return notes


def _is_reshaped(call: Call, results: list[Picture]) -> bool:
    sources = call.main.pictures if call.main else []
    return any(new.is_moved or new.pixels.shape != old.pixels.shape for old, new in zip(sources, results))


def _whole(call: Call, picture: Picture, format: Format) -> Picture:
    """The picture in memory, unless the format takes chunks; and in an array file's own order."""
    pixels, most = picture.pixels, call.filter.max_pixels
    if is_lazy(pixels) and not can_stream(pixels, format):
        if most and pixel_count(pixels) > most:
            raise LimitError(
                f"{format.name} is written whole, and the result has {pixel_count(pixels):,} pixels; "
                "write .zarr or .tif, or raise --max-pixels"
            )
        pixels = np.asarray(pixels)
    if format is TIFF and not (picture.axes or call.filter.axes) and is_ambiguous(pixels.shape):
        raise InputError(conversions.ambiguity(pixels))
    if call.format is NPY and format in (NPY, ZARR) and picture.axes:  # It came as planes.
        return Picture.bare(to_stored(pixels, picture.axes)[0])
    return replace(picture, pixels=pixels)


def _for_format(writing: Writing, format: Format, notes: list[str]) -> Writing:
    if writing.quality is not None and not format.takes_quality:
        notes.append(f"--quality ignored: {format.name} takes none")
        writing = replace(writing, quality=None)
    if (writing.subsampling or writing.progressive) and format is not JPEG:
        notes.append(f"--subsampling and --progressive ignored: they are for JPEG, not {format.name}")
    return writing
