"""What a backend hands the runtime for a call whose shapes are settled."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Timing(NamedTuple):
    name: str
    device: str
    seconds: float


Runner = Callable[[Sequence[Any], Sequence[Any], list[Timing] | None], None]
"""Takes the images and then the results, the Params' values, and a list for timings if they are wanted."""
