"""A filter called on whole files, whose results keep the frames, pages and stacks of the main one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipe.cli import conversions, shrinking
from pipe.cli.filter import Filter
from pipe.cli.pages import Page
from pipe.errors import InputError
from pipe.io.axes import is_ambiguous
from pipe.io.formats import format_of_content
from pipe.io.options import Reading
from pipe.io.picture import Document, Picture
from pipe.io.reading import read

Opener = Callable[[Path, Reading], Document]


class Call:
    """A filter and its files. It runs on each frame, page or plane of the main one."""

    def __init__(
        self, filter: Filter, paths: Sequence[Path], opener: Opener = read, is_lossy: bool = False
    ) -> None:
        """`is_lossy` says that the results' coding will hide a small error."""
        self.filter, self.paths = filter, paths
        self._spare_factor = shrinking.spare_factor(filter) if is_lossy else None
        self.notes: list[str] = []
        self.documents = [self._opened(index, opener) for index in range(len(paths))]
        self.main = self.documents[filter.main] if paths else None
        self.format = format_of_content(paths[filter.main]) if paths else None
        self._images = [self._images_of(index) for index in range(len(paths))]
        self.count = len(self._images[filter.main]) if paths else 1
        if self.count > 1:
            self.notes.append("it has several images, so the filter ran on each image in turn")
        for index, images in enumerate(self._images):
            if len(images) in (1, self.count):
                continue
            if self.documents[index].kind == "pages":
                name = filter.run.inputs[index].name
                raise InputError(
                    f"{paths[index]}: it is a stack of {len(images)} images and `{name}` takes one; "
                    "split the file"
                )
            self.notes.append(f"only the first image of {paths[index]} was used")
            del images[1:]

    def pages(self) -> Iterator[Page]:
        for n in range(self.count):
            yield Page(self.filter, self.paths, [each[n % len(each)] for each in self._images], self.notes)

    def results(self) -> list[Document]:
        """For each output, a document with the structure of the main input."""
        by_output = zip(*(page.results() for page in self.pages()))
        if self.main is None:
            return [Document(list(results)) for results in by_output]
        return [
            replace(self.main, pictures=list(self._restacked(self.main, iter(results))))
            for results in by_output
        ]

    def _opened(self, index: int, opener: Opener) -> Document:
        path, reading = self.paths[index], Reading(self.filter.max_pixels, spare_factor=self._spare_factor)
        document = opener(path, reading)
        self.notes += (
            reading.notes if index == self.filter.main else (f"{path}: {note}" for note in reading.notes)
        )
        first = document.pictures[0]
        if not first.axes and self.filter.axes == "reversed":
            return Document([replace(Picture.planes(first.pixels), native=first.native)])
        if (
            not first.axes
            and self.filter.built_in
            and not self.filter.axes
            and is_ambiguous(first.pixels.shape)
        ):
            raise InputError(f"{path}: {conversions.ambiguity(first.pixels)}")
        if self.filter.run.inputs[index].dimensions > 3 and (stack := document.stacked()):
            return Document([stack])
        return document

    def _is_split(self, picture: Picture, index: int) -> bool:
        return (
            self.filter.run.inputs[index].dimensions in (2, 3)
            and picture.pixels.ndim > 3
            and picture.pixels.size > 0
        )

    def _images_of(self, index: int) -> list[Picture]:
        pictures = self.documents[index].pictures
        return [
            image for each in pictures for image in (each.images() if self._is_split(each, index) else [each])
        ]

    def _restacked(self, sources: Document, results: Iterator[Picture]) -> Iterator[Picture]:
        for source in sources.pictures:
            if not self._is_split(source, self.filter.main):
                yield next(results)
                continue
            places = source.pixels.shape[:-3]
            images = [next(results) for _ in np.ndindex(places)]
            stack = np.stack(
                [each.pixels[..., None] if each.pixels.ndim == 2 else each.pixels for each in images]
            )
            axes = source.axes if images[0].axes else ""
            yield replace(images[0], pixels=stack.reshape(*places, *stack.shape[1:]), axes=axes)
