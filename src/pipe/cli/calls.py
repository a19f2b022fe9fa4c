"""A filter called on image files: what it is given, and what is made of its results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import pipe
from pipe.cli import conversions
from pipe.cli.built_ins import BuiltIn
from pipe.cli.loading import Params
from pipe.errors import InputError, PipeError
from pipe.io.files import read
from pipe.io.formats import format_of_content
from pipe.io.picture import Array, Picture, channels

Opener = Callable[[Path, int | None], Picture]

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
    quality: int | None = None

    def weighs_by_alpha(self, picture: Picture) -> bool:
        return bool(self.built_in and self.built_in.blends and picture.has_alpha)

    def for_pictures(self, pictures: Sequence[Picture]) -> "Filter":
        """A built-in is compiled for the types of its files, so that they keep their depth."""
        if self.built_in is None:
            return self
        dtypes, by_alpha = [picture.pixels.dtype for picture in pictures], self.weighs_by_alpha(pictures[0])
        return replace(self, run=self.built_in.compile(dtypes=dtypes, by_alpha=by_alpha, **self.options))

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


class Call:
    """A filter and its files. If the first is a stack, the filter runs on each of its images."""

    def __init__(self, filter: Filter, paths: Sequence[Path], opener: Opener = read) -> None:
        self.pictures = [opener(path, filter.max_pixels) for path in paths]
        try:
            self.filter = filter.for_pictures(self.pictures)
        except PipeError as error:  # A built-in may not take their types.
            raise InputError(f"{', '.join(map(str, paths))}: {error}") from error
        self.formats = [format_of_content(path) for path in paths]
        self.notes = [note for picture in self.pictures for note in picture.notes]
        self._stack: tuple[int, ...] = ()
        if paths and self.filter.run.inputs[0].dimensions in (2, 3) and self.pictures[0].pixels.size:
            self._stack = self.pictures[0].pixels.shape[:-3]
        if self._stack:
            self.notes.append("it is a stack, so the filter ran on each image in turn")
        self.pages = [Page(self.filter, paths, self._at(at), self.notes) for at in np.ndindex(self._stack)]

    def results(self) -> list[Array]:
        if not self._stack:
            return self.pages[0].results()
        stacks = [np.stack(pages) for pages in zip(*(page.results() for page in self.pages))]
        stacks = [stack[..., None] if stack.ndim == 3 else stack for stack in stacks]
        return [stack.reshape(*self._stack, *stack.shape[1:]) for stack in stacks]

    def _at(self, place: tuple[int, ...]) -> list[Picture]:
        if not place:
            return self.pictures
        first, *others = self.pictures
        return [replace(first, pixels=first.pixels[place]), *others]


class Page:
    """One image from each file, as the filter takes them."""

    def __init__(
        self, filter: Filter, paths: Sequence[Path], pictures: list[Picture], notes: list[str]
    ) -> None:
        self.filter, self.pictures, self.notes = filter, pictures, notes
        self.alpha: Array | None = None
        self.by_channel = False
        self.images: list[Array] = []
        for index, path in enumerate(paths):
            try:
                self.images.append(self._argument(index))
            except InputError as error:
                raise InputError(f"{path}: {error}") from None

    def planes(self) -> list[list[Array]]:
        """The images for each run of the filter."""
        if self.by_channel:
            return [[plane] for plane in np.moveaxis(self.images[0], -1, 0)]
        return [self.images]

    def results(self) -> list[Array]:
        run, size, params = self.filter.run, self.filter.size, self.filter.params
        runs = [run(*images, size=size, **params) for images in self.planes()]
        by_output = zip(*(each if isinstance(each, tuple) else (each,) for each in runs))
        results = [np.dstack(planes) if self.by_channel else planes[0] for planes in by_output]
        if self.alpha is None:
            return results
        return [conversions.with_alpha(result, self.alpha, self.notes) for result in results]

    def _argument(self, index: int) -> Array:
        run, built_in = self.filter.run, self.filter.built_in
        spec, picture = run.inputs[index], self.pictures[index]
        pixels = conversions.to_filter_depth(picture.pixels, spec.type.dtype, self.notes)
        if spec.dimensions in (2, 3) and pixels.ndim > 3:
            raise InputError(
                f"it is a stack of {len(pixels)} images and `{spec.name}` takes one; split the file"
            )
        if spec.dimensions not in (2, 3) or pixels.ndim not in (2, 3) or (built_in and built_in.reads_alpha):
            return pixels
        if index == 0 and self.filter.weighs_by_alpha(picture):
            return pixels
        wanted = 1 if spec.dimensions == 2 else self.filter.channels_read(self._shapes(), spec.name)
        if wanted is None and built_in and built_in.carries_alpha and picture.has_alpha is not False:
            wanted = 1  # The colours as they are, without alpha.
        if not picture.has_alpha and channels(pixels) == 2:
            return pixels  # a vector field, or a microscope's two dyes
        if wanted is None and picture.has_alpha:
            self.notes.append("the filter takes any channels, so alpha was filtered like the rest")
        colour, alpha = conversions.to_filter_channels(np.atleast_3d(pixels), wanted, self.notes)
        if index == 0:
            self.alpha = alpha
        elif alpha is not None:
            self.notes.append(f"alpha of `{spec.name}` ignored: the filter does not read it")
        if channels(colour) == 1 and (spec.dimensions == 2 or pixels.ndim == 2):
            return colour[..., 0]
        if spec.dimensions == 2:
            if len(run.inputs) > 1 or any(output.dimensions != 2 for output in run.outputs):
                raise InputError(
                    f"it has {channels(colour)} channels and `{spec.name}` takes one; make it grey"
                )
            self.by_channel = True
            self.notes.append("the filter takes one channel, so it ran on each in turn")
        return colour

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        def shape(picture: Picture, rank: int) -> tuple[int, ...]:
            return np.atleast_3d(picture.pixels).shape[:rank] if rank in (2, 3) else picture.pixels.shape

        return {
            spec.name: shape(each, spec.dimensions)
            for spec, each in zip(self.filter.run.inputs, self.pictures)
        }
