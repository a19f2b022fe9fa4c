"""What a format's reader and writer are asked for."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pipe.errors import InputError, LimitError
from pipe.io.picture import Loss

MAX_PIXELS = 500_000_000
SUBSAMPLINGS = ("4:4:4", "4:2:2", "4:2:0")
RAW_PHOTO = ("a camera's raw file", "develop it to TIFF or JPEG first")


class Unsupported(InputError):
    """A sound file, of a kind that no library here reads."""

    def __init__(self, kind: str, way_out: str = "convert it to JPEG, PNG or TIFF first") -> None:
        super().__init__(f"{kind} is unsupported; {way_out}")


@dataclass(frozen=True)
class Reading:
    max_pixels: int | None = MAX_PIXELS
    raw: bool = False
    """Give stored counts and palette indices."""
    most: int | None = None
    """How many frames or views are wanted. A reader may give more."""
    spare_factor: Callable[[int, int], float] | None = None
    """From an upright image's width and height, how many times smaller a reader may give it."""
    notes: list[str] = field(default_factory=list)
    """The reader adds what a user should know."""

    def check(self, count: int) -> None:
        """Refuse from the header alone: a small file can ask for more memory than there is."""
        if self.max_pixels is not None and count > self.max_pixels:
            raise LimitError(
                f"it has {count:,} pixels and the limit is {self.max_pixels:,}; "
                f"raise it with max_pixels={count} (--max-pixels in the shell)"
            )


@dataclass(frozen=True)
class Writing:
    quality: int | None = None
    """1 to 100, or None for the format's usual."""
    subsampling: str | None = None
    progressive: bool = False
    suffix: str = ""
    """Of the file's name, for a format that has several forms."""
    notes: list[str] = field(default_factory=list)
    """The writer adds what a user should know."""
    replaces_input: bool = False

    def check(self) -> None:
        """Refuse to replace an input with a file that lacks part of it."""
        losses = dict.fromkeys(note for note in self.notes if isinstance(note, Loss))
        if losses and self.replaces_input:
            raise InputError(
                f"replacing it would lose data for good ({'; '.join(losses)}); choose another -o"
            )
