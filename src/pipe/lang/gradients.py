"""`propagate_adjoints`: reverse-mode differentiation of Funcs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pipe.errors import DefinitionError, InputError
from pipe.graph.inputs import Image
from pipe.graph.stage import Requirement, Source, Stage, call
from pipe.ir.node import Node, const
from pipe.ir.ops import Op
from pipe.ir.simplify import cast, compare
from pipe.lang.expr import to_size
from pipe.lang.func import Func
from pipe.lang.inputs import Buffer, ImageParam, Param
from pipe.transforms.gradients.gradients import Gradients, Seed, bounds_of
from pipe.transforms.gradients.stages import pure_coords, pure_stage, var_names


class Derivative:
    """The gradients of one output. Index it with an ImageParam, a Buffer, a Param or a Func."""

    def __init__(self, gradients: Gradients) -> None:
        self._gradients = gradients

    def __getitem__(self, of: ImageParam | Buffer | Param | Func | tuple[Func, int]) -> Func:
        """Gives a gradient, as a Func with bounds.

        `d[f, i]` is with respect to what `f` holds after update `i`, where -1 is its pure definition.
        """
        match of:
            case Param():
                return Func._of(self._gradients.of(of._parameter))
            case ImageParam() | Buffer() | Func():
                return Func._of(self._gradients.of(of._source))
            case (Func() as func, int(update)) if -1 <= update < func.num_update_definitions():
                return Func._of(self._gradients.of(func._source, update + 1))
        raise DefinitionError(
            "a gradient is with respect to an ImageParam, a Buffer, a Param, a Func, or a Func and the "
            f"number of one of its updates, not {of!r}"
        )


def seed(output: Stage, index: int, adjoint: Source, value: int, given: dict[int, tuple[Node, Node]]) -> Seed:
    """Starts the backward pass from one value of `adjoint`, over the `given` bounds or else its own."""
    type, at = output.types[index], pure_coords(output.dimensions)
    if adjoint.dimensions != output.dimensions or not adjoint.types[value].is_float():
        raise DefinitionError(
            f"the adjoint of {output.name!r} must be floats in {output.dimensions} dimensions, but "
            f"{adjoint.name!r} is {adjoint.types[value]} in {adjoint.dimensions}"
        )
    own = dict(enumerate(bounds_of(adjoint))) if isinstance(adjoint, Image) else adjoint.bounds
    bounds = own | given if isinstance(adjoint, Image) else given | own
    for d in set(range(output.dimensions)) - set(bounds):
        raise DefinitionError(
            f"neither {output.name!r} nor its adjoint has bounds in {output.vars[d]}; say where it ends, "
            f"as in {output.name}.bound({output.vars[d]}, 0, src.width())"
        )
    # An array is laid over the output's bounds, as the result's own array is.
    laid = given if isinstance(adjoint, Image) else {}
    coords = [v - laid[d][0] + own[d][0] if d in laid else v for d, v in enumerate(at)]
    start = pure_stage(f"d_{output.name}", [cast(type, call(adjoint, coords, value))], var_names(len(at)))
    message = f"the adjoint {adjoint.name!r} must have the shape of {output.name!r}"
    start.requirements = tuple(
        Requirement(compare(Op.EQ, own[d][1], laid[d][1]), InputError, (message,)) for d in laid
    )
    return Seed(output, index, start, [bounds[d] for d in range(len(at))])


def _sources(adjoint: Any, output: Stage) -> list[tuple[Source, int]]:
    """Lists each value of one adjoint or of several."""
    found: list[tuple[Source, int]] = []
    for each in adjoint if isinstance(adjoint, list | tuple) else [adjoint]:
        if not isinstance(each, Func | ImageParam | Buffer):
            if not hasattr(each, "__array__"):
                raise DefinitionError(
                    f"an adjoint is an ImageParam, a Buffer, an array or a Func, not a {type(each).__name__}"
                )
            each = Buffer(each, "adjoint", axes="reversed" if output.axes == "reversed" else None)
        found += [(each._source, i) for i in range(len(each._source.types))]
    return found


def propagate_adjoints(
    output: Func, adjoint: Any = None, output_bounds: Sequence[tuple[Any, Any]] | None = None
) -> Derivative:
    """Differentiates `output` in reverse mode.

    An output with dimensions needs an `adjoint`: the derivative of your loss at each of its points, as an
    image or a Func, or a list of them for a Tuple. `output_bounds` is a `(min, extent)` for each dimension,
    for when neither of the two has bounds.
    """
    if not isinstance(output, Func):
        raise DefinitionError(
            f"propagate_adjoints takes a Func, not {output!r}; define one, as in loss[()] = pipe.sum(...)"
        )
    stage = output._source
    floats = [i for i, type in enumerate(stage.types) if type.is_float()]
    if not floats:
        raise DefinitionError(
            f"{stage.name!r} cannot be differentiated: it is {stage.types[0]}, and not a float"
        )
    if adjoint is None:
        if stage.dimensions or len(stage.types) > 1:
            raise DefinitionError(
                f"{stage.name!r} is not one number, so it needs an adjoint: pass propagate_adjoints an image "
                "of its shape too, or reduce it to a loss with pipe.sum"
            )
        return Derivative(
            Gradients([Seed(stage, 0, pure_stage(f"d_{stage.name}", [const(1, stage.types[0])], []), [])])
        )
    sources, given = _sources(adjoint, stage), dict(stage.bounds)
    if len(sources) == len(stage.types):
        sources = [sources[i] for i in floats]
    if len(sources) != len(floats):
        raise DefinitionError(f"{stage.name!r} has {len(floats)} float values, but {len(sources)} adjoints")
    if output_bounds is not None:
        if len(output_bounds) != stage.dimensions:
            raise DefinitionError(
                f"output_bounds needs a (min, extent) for each of {stage.dimensions} dimensions"
            )
        given = {
            d: (to_size(low, "a bound"), to_size(n, "a bound")) for d, (low, n) in enumerate(output_bounds)
        }
    return Derivative(Gradients([seed(stage, i, *source, given) for i, source in zip(floats, sources)]))
