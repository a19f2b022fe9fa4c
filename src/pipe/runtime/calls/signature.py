"""Matches a call's arguments with a pipeline's inputs and Params."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pipe.errors import InputError
from pipe.graph.inputs import Parameter
from pipe.graph.pipeline import Pipeline
from pipe.ir.printer import number_text
from pipe.lang.inputs import parameter_value


def _in_range(parameter: Parameter, value: Any) -> bool:
    return (parameter.min is None or value >= parameter.min) and (
        parameter.max is None or value <= parameter.max
    )


def _out_of_range(parameter: Parameter, value: Any) -> InputError:
    given, low, high = (
        "any" if n is None else number_text(n, parameter.type) for n in (value, parameter.min, parameter.max)
    )
    return InputError(f"Param {parameter.name!r} is {given}, outside its range of {low} to {high}")


class Signature:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._inputs = {image.name for image in pipeline.inputs}
        self._parameters = {p.name: (i, p) for i, p in enumerate(pipeline.parameters)}
        self._defaults = [p.default for p in pipeline.parameters]
        self._required = [p for p in pipeline.parameters if p.default is None or not _in_range(p, p.default)]
        self._plain_count = len(pipeline.images) if len(pipeline.inputs) == len(pipeline.images) else None
        """How many images make a call that needs no other."""

    def bind(self, images: Sequence[Any], named: Mapping[str, Any]) -> tuple[Sequence[Any], list[Any]]:
        """A value for each image, constant ones too, and for each Param."""
        values = self.parameters(named) if named or self._required else self._defaults
        if len(images) == self._plain_count and (not named or self._inputs.isdisjoint(named)):
            return images, values
        inputs = self._pipeline.inputs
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
        values = self._defaults.copy()
        for name in named:
            if name in self._parameters:
                i, parameter = self._parameters[name]
                value = values[i] = parameter_value(parameter, named[name])
                if not _in_range(parameter, value):
                    raise _out_of_range(parameter, value)
            elif name not in self._inputs:
                raise InputError(f"there is no input or Param named {name!r}: {self._takes()}")
        for parameter in self._required:
            if (name := parameter.name) not in named:
                if parameter.default is not None:
                    raise _out_of_range(parameter, parameter.default)
                raise InputError(
                    f"Param {name!r} has no value; pass {name}=... to the call, or give it a default"
                )
        return values

    def _takes(self) -> str:
        images, params = (
            ", ".join(x.name for x in part) or "none"
            for part in (self._pipeline.inputs, self._pipeline.parameters)
        )
        return f"the pipeline's inputs are: {images}; its Params are: {params}"
