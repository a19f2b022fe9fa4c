"""What one build of a pipeline is specialised for."""

from dataclasses import dataclass

from pipe.analysis.arguments import Arguments


@dataclass(frozen=True)
class Variant:
    arguments: Arguments
    side: int
    """The width and height to schedule for. The code is right at every size."""
    spilled: tuple[str, ...] = ()
    """The outputs that are computed on more than their arrays hold, and so are copied out."""
    wide: bool = False
    """Some index may need more than 32 bits."""
