"""An evaluation that stops to look at each step of a definition, and that runs `print` and `require`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pipe.backends.reference.evaluation import Evaluation
from pipe.errors import InputError
from pipe.graph.stage import Definition, Probe, Stage
from pipe.ir.node import Node
from pipe.ir.semantics import Array

_BATCH = 1 << 15
"""Few enough points that every node's values can be held at once."""

Scope = Mapping[str, Array]


def variables(definition: Definition) -> list[str]:
    """Lists a definition's Vars, then its RVars, each x first."""
    return [*filter(None, definition.pure), *(axis.name for axis in definition.domain)]


def _outermost_first(definition: Definition) -> list[str]:
    return [*reversed([*filter(None, definition.pure)]), *(axis.name for axis in reversed(definition.domain))]


def batches(definition: Definition, scope: Scope) -> Iterator[Scope]:
    """Cuts the points of a step into flat runs, in the order of the definition's default loops."""
    shape = np.broadcast_shapes((1,), *(each.shape for each in scope.values()))
    moving = [
        axis % len(shape)
        for name in _outermost_first(definition)
        for axis in range(-scope[name].ndim, 0)
        if scope[name].shape[axis] > 1
    ]
    axes = list(dict.fromkeys([*moving, *range(len(shape))]))
    views = {name: np.broadcast_to(each, shape).transpose(axes) for name, each in scope.items()}
    for start in range(0, math.prod(shape), _BATCH):
        yield {name: view.flat[start : start + _BATCH] for name, view in views.items()}


def place(stage: Stage, definition: Definition, batch: Scope, index: int) -> str:
    """Says which point of a batch is meant."""
    point = ", ".join(f"{name}={batch[name][index]}" for name in variables(definition))
    return f"in {stage.name!r}" + f" at {point}" * bool(point)


def _text(value: np.generic) -> str:
    """Prints a value as Halide does."""
    number: Any = value.item()
    if value.dtype.kind == "f":
        return f"{number:e}" if value.itemsize == 8 else f"{number:f}"
    return str(number).lower()


class Watched(Evaluation):
    """An evaluation that prints what its probes ask for, and raises the error of one that stops."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._is_looking = False
        self._lines: list[tuple[tuple[int, ...], str]] = []

    def before_step(self, stage: Stage, definition: Definition, scope: Scope) -> None:
        if not self._is_looking:  # Looking evaluates again the stages that are computed where they are read.
            self._is_looking = True
            self.look(stage, definition, scope)
            self._is_looking = False

    def after_definition(self) -> None:
        # A scan's steps cover all pure points at once, so the lines come out of order.
        lines, self._lines = sorted(self._lines, key=lambda line: line[0]), []
        if lines:
            print("\n".join(text for _, text in lines))

    def on_batch(self, roots: Sequence[Node], batch: Scope) -> list[Array]:
        """Evaluates some nodes, each to an array with an element for every point."""
        count = max(map(len, batch.values()), default=1)
        return [np.broadcast_to(each, count) for each in self.values(roots, batch)]

    def look(self, stage: Stage, definition: Definition, scope: Scope) -> None:
        for batch in batches(definition, scope) if definition.probes else ():
            for probe in definition.probes:
                for index, text in self._messages(probe, batch):
                    if probe.stops:
                        self.after_definition()
                        raise InputError(
                            f"{probe.location}: {text} ({place(stage, definition, batch, index)})"
                        )
                    point = tuple(int(batch[name][index]) for name in _outermost_first(definition))
                    self._lines.append((point, text))

    def _messages(self, probe: Probe, batch: Scope) -> Iterator[tuple[int, str]]:
        fires, *values = self.on_batch([probe.fires, *probe.values], batch)
        known = dict(zip(probe.values, values))
        for index in np.flatnonzero(fires).tolist():
            yield index, "".join(p if isinstance(p, str) else _text(known[p][index]) for p in probe.message)
