"""Digests that tell pipelines apart, and are the same in every process."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from pipe.graph.inputs import Image, Parameter
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Stage
from pipe.ir.node import Node, walk

_NOT_IN_THE_CODE = {"location", "serial", "default", "hints"}


class _Describer:
    """Writes values as text. Each node is written once, and is then known by its number."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._stages = set(pipeline.stages)
        self._numbers: dict[Node, int] = {}
        self._hash = hashlib.sha256()

    def digest(self, value: Any) -> str:
        self._add(self._text(value))
        return self._hash.hexdigest()

    def _add(self, line: str) -> None:
        self._hash.update(f"{line}\n".encode(errors="surrogatepass"))

    def _number(self, root: Node) -> int:
        numbers = self._numbers
        if root not in numbers:
            for new in walk([root], lambda each: each not in numbers):
                ref = new.ref and self._text(new.ref)
                self._add(f"{new.op} {new.type} {[numbers[arg] for arg in new.args]} {new.attr!r} {ref}")
                numbers[new] = len(numbers)
        return numbers[root]

    def _text(self, value: Any) -> str:
        if isinstance(value, Node):
            return f"#{self._number(value)}"
        if isinstance(value, Stage | Image | Parameter):
            # A directive may name a Func that is no part of the pipeline.
            is_outside = isinstance(value, Stage) and value not in self._stages
            # Stored tuned schedules depend on the names of these three classes.
            return f"{type(value).__name__}{'?' * is_outside}{value.name!r}"
        if isinstance(value, tuple | list):
            return f"[{','.join(map(self._text, value))}]"
        if isinstance(value, dict):
            return self._text(list(value.items()))
        if isinstance(value, np.ndarray):
            pixels = hashlib.sha256(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            return f"{value.dtype}{value.shape}{pixels.hexdigest()}"
        return self._text(_fields(value)) if is_dataclass(value) else repr(value)


def _fields(record: Any) -> Mapping[str, Any]:
    return {f.name: getattr(record, f.name) for f in fields(record) if f.name not in _NOT_IN_THE_CODE}


def whole_digest(pipeline: Pipeline, runtime_params: Set[Any]) -> str:
    """Hashes all that generated code can depend on, which excludes the values of `runtime_params`."""
    parts: list[Any] = [_fields(each) for each in (pipeline, *pipeline.stages, *pipeline.images)]
    parts += [(_fields(p), ("param", p.name) in runtime_params or p.typical) for p in pipeline.parameters]
    return _Describer(pipeline).digest(parts)


def written_digest(pipeline: Pipeline) -> str:
    """Hashes only what the user wrote. Tuned schedules are stored under it, so it must never change."""
    stages = [
        (
            stage.name,
            [(definition.roots, definition.domain) for definition in stage.definitions],
            sorted(stage.bounds.items()),
            sorted(stage.estimates.items()),
            [(directive.method, directive.args, directive.update) for directive in stage.directives],
            *[stage.iteration] * bool(stage.iteration),
        )
        for stage in pipeline.stages
    ]
    images = [(image.name, image.axes, getattr(image.data, "shape", None)) for image in pipeline.images]
    return _Describer(pipeline).digest([stages, images, pipeline.outputs, pipeline.axes])
