"""What a backend hands the runtime for a call whose shapes are settled."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pipe.errors import ScheduleError


class GroupTooLarge(ScheduleError):
    """The driver, having built a kernel, allows it fewer work-items in a group than its schedule has."""

    def __init__(self, message: str, allowed: int = 1) -> None:
        super().__init__(message)
        self.allowed = allowed


class Timing(NamedTuple):
    name: str
    device: str
    seconds: float


Runner = Callable[[Sequence[Any], Sequence[Any], list[Timing] | None], None]
"""Takes the images and then the results, the Params' values, and a list for timings if they are wanted."""
