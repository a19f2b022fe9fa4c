"""`pipe run`: every job in turn, whatever becomes of the others."""

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from pipe.cli import conversions
from pipe.cli.calls import Call, Filter
from pipe.cli.console import EXPECTED, complain, counted, messages, say
from pipe.cli.jobs import Job
from pipe.errors import PipeError
from pipe.io.files import write
from pipe.io.formats import format_of_name


def run_jobs(filter: Filter, jobs: list[Job]) -> bool:
    """Report as it goes, and tell whether all went well."""
    failures = 0
    noted: dict[str, list[Job]] = {}
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    hidden = len(jobs) == 1 or not messages.is_terminal
    with Progress(*columns, console=messages, transient=True, disable=hidden) as progress:
        for job in progress.track(jobs):
            try:
                for note in dict.fromkeys(_run_job(filter, job)):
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


def _run_job(filter: Filter, job: Job) -> list[str]:
    call = Call(filter, job.sources)
    try:
        results = call.results()
    except (PipeError, MemoryError) as error:
        if not job.sources:
            raise
        raise PipeError(f"{', '.join(map(str, job.sources))}: {str(error) or 'out of memory'}") from error
    source = call.pictures[0] if call.pictures else None
    for path, result in zip(job.destinations, results):
        format = format_of_name(path)
        picture = conversions.to_file(result, format, source, format in call.formats[:1], call.notes)
        write(path, picture, make_folder=True)
    return call.notes
