"""One run of a filter: an image from each file in, and a picture for each output out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pipe.cli import conversions, meaning, shrinking
from pipe.cli.built_ins import BuiltIn
from pipe.cli.filter import Filter
from pipe.errors import InputError, LimitError, PipeError
from pipe.io.picture import Loss, Picture
from pipe.io.samples import Array, channels


class Page:
    """One image from each file, as the filter takes them."""

    def __init__(
        self, filter: Filter, paths: Sequence[Path], pictures: list[Picture], notes: list[str]
    ) -> None:
        self.filter, self.notes, self._names = filter, notes, ", ".join(map(str, paths))
        self.source = pictures[filter.main] if pictures else None
        self.by_channel = False
        self.images: list[Array] = []
        self._kinds: dict[str, Any] = {}
        """The types and the alpha that a built-in is compiled for."""
        self._carried: Array | None = None
        """Alpha, or a fourth band, that the filter does not read."""
        built_in = filter.built_in
        # A mean of premultiplied colours is already weighed by alpha, and keeps light in clear pixels.
        self._stays_premultiplied = bool(built_in and built_in.blends and pictures[0].premultiplied)
        is_volume = bool(built_in and built_in.is_for_volumes)
        self._masks_holes = bool(built_in and built_in.blends and meaning.can_mask_holes(pictures[0]))
        try:
            if is_volume:
                conversions.check_volume(pictures[0])
            self.pictures = [self._prepared(index, picture) for index, picture in enumerate(pictures)]
            if built_in:  # It is compiled for the types of its files, so that they keep their depth.
                dtypes = [each.pixels.dtype for each in self.pictures]
                self._kinds = {"dtypes": dtypes, "alpha": built_in.alpha_of(self.pictures)}
                self._kinds |= {"rank": pictures[0].pixels.ndim} if is_volume else {}
                self.filter = replace(filter, run=built_in.compile(**self._kinds, **filter.options))
        except PipeError as error:
            raise InputError(f"{self._names}: {error}") from error
        for index, path in enumerate(paths):
            try:
                self.images.append(self._argument(index, filter))
            except InputError as error:
                raise InputError(f"{path}: {error}") from None

    def planes(self) -> list[list[Array]]:
        """The images for each run of the filter."""
        if self.by_channel:
            return [[plane] for plane in np.moveaxis(self.images[0], -1, 0)]
        return [self.images]

    def results(self) -> list[Picture]:
        try:
            runs = [self._run(images) for images in self.planes()]
        except (PipeError, MemoryError) as error:
            if not self._names:
                raise
            kind = LimitError if isinstance(error, LimitError) else PipeError
            raise kind(f"{self._names}: {str(error) or 'out of memory'}") from error
        by_output = zip(*(each if isinstance(each, tuple) else (each,) for each in runs))
        results = [np.dstack(planes) if self.by_channel else planes[0] for planes in by_output]
        return [self._described(number, result) for number, result in enumerate(results)]

    def _run(self, images: list[Array]) -> Any:
        filter = self.filter
        if (key := shrinking.size_setting(filter)) and filter.built_in and isinstance(images[0], np.ndarray):
            compile = partial(BuiltIn.compile, **self._kinds, **filter.options)
            return shrinking.resized_as_stored(filter.built_in, key, images[0], compile)
        return filter.run(*images, size=filter.size, **filter.params)

    def _prepared(self, index: int, picture: Picture) -> Picture:
        assert self.source is not None
        if index != self.filter.main:
            is_colour = self.filter.run.inputs[index].dimensions == 3
            return (
                conversions.to_space_of(picture.straight(), self.source, self.notes)
                if is_colour
                else picture.straight()
            )
        if self._masks_holes:
            return meaning.with_holes_as_alpha(picture)
        return replace(picture, has_alpha=False) if self._stays_premultiplied else picture.straight()

    def _described(self, number: int, result: Array) -> Picture:
        source, built_in = self.source, self.filter.built_in
        if self._carried is not None and source:
            result = conversions.with_carried(
                result, self._carried, source.has_alpha is not False, self.notes
            )
        if source is None or not meaning.is_image(result, source, built_in):
            return Picture.bare(result)
        transform = meaning.transform(built_in, number, source.pixels, result)
        if built_in:
            result = meaning.with_holes(result, source, transform, self._masks_holes, self.notes)
        if built_in and source.has_bands and channels(result) < (count := channels(source.pixels)):
            self.notes.append(
                Loss(f"its {count} channels are not all colours, and became {channels(result)}")
            )
        picture = meaning.of_result(result, source, transform, self.notes)
        if built_in and built_in.name == "linear_to_srgb" and picture.colour and picture.colour.gamma == 1:
            picture = replace(picture, colour=None)
        if self._stays_premultiplied or not source.premultiplied:
            return picture
        return meaning.premultiplied_again(picture, source)

    def _argument(self, index: int, plain: Filter) -> Array:
        """`plain` is the filter as it is for an image without alpha."""
        run, spec, picture = self.filter.run, self.filter.run.inputs[index], self.pictures[index]
        pixels = conversions.to_filter_depth(picture.pixels, spec.type.dtype, self.notes)
        if spec.dimensions not in (2, 3) or pixels.ndim not in (2, 3):
            return pixels
        if not picture.has_alpha and channels(pixels) == 2:
            return pixels  # a vector field, or a microscope's two dyes
        if plain.built_in and spec.dimensions == 3:  # It deals with alpha itself.
            is_grey = channels(pixels) < 3 and len(run.inputs) == 1
            if is_grey and plain.channels_read(self._shapes(), spec.name) == 3:
                return conversions.grey_to_rgb(pixels, self.notes)
            return pixels
        wanted = 1 if spec.dimensions == 2 else plain.channels_read(self._shapes(), spec.name)
        if wanted is None and picture.has_alpha:
            self.notes.append("the filter takes any channels, so alpha was filtered like the rest")
        if wanted and spec.dimensions == 3 and channels(pixels) > max(wanted, 4):
            self.notes.append(Loss(f"the filter reads only {wanted} of its {channels(pixels)} channels"))
        is_data = picture.has_alpha is False and (spec.dimensions == 2 or wanted != 3)
        layers = np.atleast_3d(pixels)
        colour, carried = (
            (layers, None)
            if is_data and channels(layers) > 3
            else conversions.to_filter_channels(layers, wanted, self.notes)
        )
        if index == plain.main:
            self._carried = carried
        elif carried is not None:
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
