"""What one build of a pipeline is specialised for."""

from __future__ import annotations

from dataclasses import dataclass

from pipe.analysis.arguments import Arguments


@dataclass(frozen=True)
class Variant:
    arguments: Arguments
    """What the build assumes about the call's arguments, such as channel counts and strides."""
    side: int
    """The width and height to schedule for. The code is right at every size."""
    spilled: tuple[str, ...] = ()
    """The outputs that must be computed over a larger region than the caller's array. Each gets a buffer of
    its own, from which the array is then copied.
    """
    wide: bool = False
    """Whether some index may need more than 32 bits."""
    estimates: tuple[tuple[str, float], ...] = ()
    """The values to schedule for, of Params whose typical values are far off. The code is right for all."""
    coarser: Variant | None = None
    """The same call's variant with no heed of long pixels or tables, whose tuned schedule suits it too."""
