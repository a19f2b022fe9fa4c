"""A compiled filter, with the options of the command."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pipe
from pipe.cli.built_ins import BuiltIn
from pipe.cli.loading import Params

_MANY = 64  # more channels than a filter names one by one


@dataclass(frozen=True)
class Filter:
    """A compiled filter, with the options that hold for every file."""

    run: pipe.Executable
    params: Params
    size: list[int] | None
    max_pixels: int | None
    built_in: BuiltIn | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """What `pipe.compile` is given."""
    axes: str | None = None
    """What a 3-D array is, in a file that does not say: "image" or "reversed"."""

    @property
    def main(self) -> int:
        """Which input gives the result its name, colour space and metadata."""
        return self.built_in.main if self.built_in else 0

    def channels_read(self, shapes: dict[str, tuple[int, ...]], name: str) -> int | None:
        """How many channels of one input the filter is written for, or None if it takes what it gets."""

        def needed(offered: int) -> int:
            offer = {
                key: (*shape[:2], offered) if len(shape) == 3 else shape for key, shape in shapes.items()
            }
            first, extent = self.run.required(self.size, shapes=offer, **self.params)[name][2]
            return first + extent

        promised = next(spec.extents[2] for spec in self.run.inputs if spec.name == name)
        if promised is not None:
            return promised
        most, least = needed(_MANY), needed(1)
        return most if most < _MANY else least if least > 1 else None
