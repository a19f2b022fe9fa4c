"""`pipe run`: every job in turn, whatever becomes of the others."""

from dataclasses import replace

import numpy as np
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from pipe.cli import conversions, streaming
from pipe.cli.calls import Call, Filter
from pipe.cli.console import EXPECTED, complain, counted, messages, say
from pipe.cli.jobs import Job
from pipe.errors import InputError, LimitError, PipeError
from pipe.io.chunks import is_lazy
from pipe.io.files import can_stream, write
from pipe.io.formats import WITH_QUALITY, format_of_name
from pipe.io.picture import FIRST_ONLY, Array, pixel_count
from pipe.runtime.tuning.progress import making_way


def run_jobs(filter: Filter, jobs: list[Job]) -> bool:
    """Report as it goes, and tell whether all went well."""
    failures = 0
    noted: dict[str, list[Job]] = {}
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    progress = Progress(*columns, console=messages, transient=True, disable=not messages.is_terminal)
    with progress, making_way(progress):
        for job in progress.track(jobs) if len(jobs) > 1 else jobs:
            try:
                for note in dict.fromkeys(_run_job(filter, job, progress)):
                    noted.setdefault(note, []).append(job)
            except EXPECTED as error:
                complain(error)
                failures += 1
    for note, (first, *others) in noted.items():
        more = f" and {len(others)} more" if others else ""
        say(f"note: {(first.sources or first.destinations)[0]}{more}: {note}")
    if len(jobs) > 1:
        say(f"{len(jobs) - failures} of {counted(len(jobs), 'file')} done, {failures} failed")
    elif not failures:
        say(f"wrote {', '.join(map(str, jobs[0].destinations))}")
    return not failures


def _run_job(filter: Filter, job: Job, progress: Progress) -> list[str]:
    call = Call(filter, job.sources, streaming.open_picture)
    for source, picture in zip(job.sources, call.pictures):
        if FIRST_ONLY in picture.notes and job.replaces(source):
            raise InputError(f"{source}: replacing it would lose all but its first image; choose another -o")
    if not any(is_lazy(picture.pixels) for picture in call.pictures):
        return _write(call, _results(call, job), job)
    try:
        results = _results(call, job)
    except LimitError as error:
        if filter.max_pixels and any(pixel_count(p.pixels) > filter.max_pixels for p in call.pictures):
            raise LimitError(f"{error}. To run it in memory instead, raise --max-pixels") from error
        call = Call(filter, job.sources)
        call.notes.append("read whole, because the filter cannot be split into chunks")
        return _write(call, _results(call, job), job)
    with streaming.showing_tasks(progress):
        return _write(call, results, job)


def _results(call: Call, job: Job) -> list[Array]:
    try:
        return call.results()
    except (PipeError, MemoryError) as error:
        if not job.sources:
            raise
        kind = LimitError if isinstance(error, LimitError) else PipeError
        raise kind(f"{', '.join(map(str, job.sources))}: {str(error) or 'out of memory'}") from error


def _write(call: Call, results: list[Array], job: Job) -> list[str]:
    source, most = call.pictures[0] if call.pictures else None, call.filter.max_pixels
    for path, result in zip(job.destinations, results):
        format = call.formats[0] if job.keeps_format else format_of_name(path)
        if format is not format_of_name(path):
            call.notes.append(f"it is {format.name} in spite of its name, and so is the result")
        if is_lazy(result) and not can_stream(result, format):
            if most and pixel_count(result) > most:
                raise LimitError(
                    f"cannot write {path}: {format.name} is written whole, and the result has "
                    f"{pixel_count(result):,} pixels; write .zarr or .tif, or raise --max-pixels"
                )
            result = np.asarray(result)
        picture = conversions.to_file(result, format, source, format in call.formats[:1], call.notes)
        if format in WITH_QUALITY:
            picture = replace(picture, quality=call.filter.quality)
        elif call.filter.quality is not None:
            call.notes.append(f"--quality ignored: {format.name} takes none")
        write(path, picture, format, make_folder=True)
    return call.notes
