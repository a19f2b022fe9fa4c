"""Matches a call's arguments with a pipeline's inputs and Params."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pipe.errors import InputError
from pipe.graph.inputs import Parameter
from pipe.graph.pipeline import Pipeline
from pipe.lang.inputs import parameter_value


def _in_range(parameter: Parameter, value: Any) -> bool:
    return (parameter.min is None or value >= parameter.min) and (
        parameter.max is None or value <= parameter.max
    )


class Signature:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._inputs = {image.name for image in pipeline.inputs}
        self._names = self._inputs | {p.name for p in pipeline.parameters}
        self._has_only_inputs = len(pipeline.inputs) == len(pipeline.images)
        usable = all(p.default is not None and _in_range(p, p.default) for p in pipeline.parameters)
        self._defaults = [p.default for p in pipeline.parameters] if usable else None
        self._plain_count = len(pipeline.images) if usable and self._has_only_inputs else None
        """How many images make a call that needs nothing more."""

    def bind(self, images: Sequence[Any], named: Mapping[str, Any]) -> tuple[Sequence[Any], list[Any]]:
        """A value for each image, constant ones too, and for each Param."""
        if not named and len(images) == self._plain_count:
            return images, self._defaults  # type: ignore[return-value]
        inputs = self._pipeline.inputs
        values = self.parameters(named)
        if len(images) == len(inputs) and self._has_only_inputs and self._inputs.isdisjoint(named):
            return images, values
        if len(images) > len(inputs):
            raise InputError(f"{len(images)} images were given, but {self._takes()}; pass Params by name")
        given = dict(zip(inputs, images))
        for image in self._pipeline.images:
            if image.data is not None:
                given[image] = image.data
            elif image in given and image.name in named:
                raise InputError(f"input {image.name!r} is given twice, by position and by name")
            elif given.setdefault(image, named.get(image.name, image.default)) is None:
                raise InputError(
                    f"input {image.name!r} is missing; pass it to the call, or give it with .set(array)"
                )
        return [given[image] for image in self._pipeline.images], values

    def parameters(self, named: Mapping[str, Any]) -> list[Any]:
        if not named and self._defaults is not None:
            return self._defaults
        if not self._names.issuperset(named):
            unknown = next(name for name in named if name not in self._names)
            raise InputError(f"there is no input or Param named {unknown!r}: {self._takes()}")
        values = []
        for parameter in self._pipeline.parameters:
            name = parameter.name
            value = parameter_value(parameter, named[name]) if name in named else parameter.default
            if value is None:
                raise InputError(
                    f"Param {name!r} has no value; pass {name}=... to the call, or give it a default"
                )
            if not _in_range(parameter, value):
                given, low, high = (
                    "any" if n is None else str(parameter.type.dtype.type(n))
                    for n in (value, parameter.min, parameter.max)
                )
                raise InputError(f"Param {name!r} is {given}, outside its range of {low} to {high}")
            values.append(value)
        return values

    def _takes(self) -> str:
        images, params = (
            ", ".join(x.name for x in part) or "none"
            for part in (self._pipeline.inputs, self._pipeline.parameters)
        )
        return f"the pipeline's inputs are: {images}; its Params are: {params}"
