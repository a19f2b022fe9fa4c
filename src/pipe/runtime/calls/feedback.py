"""The `feedback` of `run.map`: results of one frame that are inputs of the next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipe.errors import InputError
from pipe.graph.pipeline import Pipeline


class Feedback:
    def __init__(self, pipeline: Pipeline, sources: Any) -> None:
        """`sources` maps the name of each input that is fed to the number of its result."""
        if not isinstance(sources, Mapping):
            raise InputError(f'feedback maps inputs to results, as in {{"before": 0}}, not {sources!r}')
        inputs = {image.name: image for image in pipeline.inputs}
        results = [(type, output.dimensions) for output in pipeline.outputs for type in output.types]
        for name, number in sources.items():
            if name not in inputs:
                raise InputError(
                    f"feedback names {name!r}, but the inputs are: {', '.join(inputs) or 'none'}"
                )
            if not isinstance(number, int | np.integer) or not 0 <= number < len(results):
                raise InputError(
                    f"feedback gives {name!r} result {number!r}, but those run from 0 to {len(results) - 1}"
                )
            if results[number] != (wanted := (inputs[name].type, inputs[name].dimensions)):
                given, taken = (f"{type} in {rank} dimensions" for type, rank in (results[number], wanted))
                raise InputError(
                    f"feedback gives {name!r} result {number}, which is {given}, but it takes {taken}; "
                    "cast the result, or add an output for the state"
                )
        self._sources, self._by_position = dict(sources), [name for name in inputs if name not in sources]
        self.places = [i for i, image in enumerate(pipeline.images) if image.name in sources]
        """Where the inputs that are fed stand among a call's images."""
        self.latest: dict[str, Any] = {}
        """What the next frame is given, by the input's name."""

    def by_name(self, images: Sequence[Any]) -> dict[str, Any]:
        """Names a frame's images, which are those of the inputs that are not fed."""
        if len(images) > len(self._by_position):
            others = ", ".join(self._by_position) or "none"
            raise InputError(
                f"a frame has {len(images)} images, but the inputs without feedback are: {others}"
            )
        return dict(zip(self._by_position, images))

    def take(self, results: Sequence[Any]) -> None:
        """Keeps a frame's results for the next. Arrays are copied, since the caller may draw on them."""
        for name, number in self._sources.items():
            result = results[number]
            self.latest[name] = result.copy("K") if isinstance(result, np.ndarray) else result
