"""The bar that shows how much of its time a search has used."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from pipe.runtime.builds.status import hidden

_others: list[Progress] = []


@contextmanager
def making_way(other: Progress) -> Iterator[None]:
    """Hides another bar during any search, since two would draw over each other."""
    _others.append(other)
    try:
        with hidden():
            yield
    finally:
        _others.remove(other)


@contextmanager
def progress(title: str, seconds: float) -> Iterator[Callable[[str], None]]:
    """Gives a function that sets the text beside the bar. Only a terminal or a notebook is written to."""
    with hidden(), ExitStack() as stack:
        for other in _others:
            other.stop()
            stack.callback(other.start)
        console = Console(stderr=True)
        if not (console.is_interactive or console.is_jupyter):
            yield lambda _: None
            return
        name, state = (
            TextColumn(f"{{task.{part}}}", markup=False) for part in ("description", "fields[state]")
        )
        bar = Progress(
            *(name, BarColumn(), TimeElapsedColumn(), state),
            console=console,
            auto_refresh=False,  # A thread that drew it would disturb the timings.
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        start, task = time.monotonic(), stack.enter_context(bar).add_task(title, total=seconds, state="")
        yield lambda text: bar.update(task, completed=time.monotonic() - start, state=text, refresh=True)
