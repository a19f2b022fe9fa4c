"""The Executable of a pipeline that needs Python around each call: for `print`, `require` or `undef`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pipe.graph.annotations import has_probes, refuse_annotations, with_initial_values
from pipe.graph.inputs import Image, Parameter
from pipe.graph.pipeline import RESERVED_NAMES
from pipe.graph.stage import Stage, call
from pipe.io.chunks import is_lazy
from pipe.ir.node import Node, const, node
from pipe.ir.ops import Op
from pipe.ir.simplify import clamp
from pipe.ir.types import I32
from pipe.runtime.calls.dispatch import recording
from pipe.runtime.executable import Executable, Result, executable
from pipe.runtime.executor import Timing
from pipe.runtime.inspection import measured
from pipe.tracebacks import hiding_own_frames


def _initial_name(output: Stage, index: int) -> str:
    return f"$initial {output.name}.{index}"


def _origin_name(output: Stage, dimension: int) -> str:
    return f"$origin of {output.name}.{dimension}"


class AnnotatedExecutable(Executable):
    """Before each call it runs the probes, and it lets an output that starts undefined start from `out`."""

    @cached_property
    def _in_place(self) -> Executable:
        """The same pipeline, with an input for each array of such an output, and Params for its origin."""
        images: dict[str, Image] = {}
        origins: dict[str, Parameter] = {}

        def initial(output: Stage, index: int, coords: Sequence[Node]) -> Node:
            name, places = _initial_name(output, index), []
            image = images.setdefault(name, Image(name, output.types[index], len(coords), self._written.axes))
            for d, coord in enumerate(coords):
                low = origins.setdefault(_origin_name(output, d), Parameter(_origin_name(output, d), I32, 0))
                place = coord - node(Op.PARAM, I32, ref=low)
                places.append(clamp(place, const(0, I32), image.size("extent", d) - 1))
            return call(image, places)

        return executable(with_initial_values(self._written, initial), self._options)

    def _prepared(
        self, images: Sequence[Any], named: dict[str, Any]
    ) -> tuple[Executable | None, dict[str, Any]]:
        """Does what comes before a call. Gives any other Executable to make it with, and its arguments."""
        written, given = self._written, dict(named)
        window = size, origin, out = [given.pop(name, None) for name in RESERVED_NAMES]
        arrays, values = self._signature.bind(images, given)
        if recording.buffer is not None:
            refuse_annotations(written.stages, written.outputs, "a command buffer")
        if any(map(is_lazy, arrays)):
            refuse_annotations(written.stages, (), "a call on a dask array")
        elif out is not None and any(output.starts_undefined for output in written.outputs):
            numbers = measured(self._dispatcher.analysis, arrays, values, size, origin, out)[0].numbers
            outs = iter(out if isinstance(out, list | tuple) else [out])
            more = {_initial_name(o, i): next(outs) for o in written.outputs for i in range(len(o.types))}
            for output in written.outputs:
                more |= {
                    _origin_name(output, d): numbers["min", output.name, d] for d in range(output.dimensions)
                }
            taken = [spec.name for spec in self._in_place.inputs] + [
                spec.name for spec in self._in_place.params
            ]
            return self._in_place, named | {name: more[name] for name in taken if name in more}
        elif any(map(has_probes, written.stages)):
            self._inspector.run_probes(arrays, values, *window)
        return None, named

    @hiding_own_frames
    def __call__(self, /, *images: Any, **named: Any) -> Result:
        other, named = self._prepared(images, named)
        return other(*images, **named) if other else super().__call__(*images, **named)

    @hiding_own_frames
    def profile(self, /, *images: Any, **named: Any) -> list[Timing]:
        other, named = self._prepared(images, named)
        return other.profile(*images, **named) if other else super().profile(*images, **named)

    def _before_frame(self, size: Any, origin: Any, arguments: Any) -> Any:
        if any(map(has_probes, self._written.stages)):
            self._inspector.run_probes(*arguments, size, origin, None)
        return arguments
