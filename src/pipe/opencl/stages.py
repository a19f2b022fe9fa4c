"""A hand-written kernel as a stage of a pipeline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pipe.errors import DefinitionError
from pipe.graph.extern import Extern, geometry_names
from pipe.graph.stage import Stage, call, copy_of
from pipe.ir.node import Node, const, walk
from pipe.ir.ops import Op
from pipe.ir.types import I32, Type, as_type
from pipe.lang.definitions import add_pure_definition
from pipe.lang.expr import Expr, Var, number, to_coordinate
from pipe.lang.func import Func
from pipe.lang.inputs import Buffer, ImageParam
from pipe.opencl.parameters import KernelParameter, Mismatch

if TYPE_CHECKING:
    from pipe.opencl.kernel import BuiltKernel


def _check_points_to(parameter: KernelParameter, type: Type) -> None:
    if parameter.element and not parameter.holds(type.dtype):
        raise Mismatch(f"of {parameter.element[0].name}, not {type}")


def _is_plain(values: Sequence[Node], variables: Sequence[str]) -> bool:
    return not any(
        found.op in (Op.CALL, Op.RVAR, Op.RANDOM, Op.PROBE, Op.UNDEF)
        or (found.op == Op.VAR and found.attr not in variables)
        for found in walk(values)
    )


def _corners(
    kernel: BuiltKernel, parameter: KernelParameter, given: Any, variables: Sequence[str]
) -> list[Node]:
    """Reads of a packed copy of an input, at the two ends of the region that one point needs."""
    match given:
        case (Func() | ImageParam() | Buffer() as image, [*region]):
            source = image._source
        case _:
            raise Mismatch("a Func or an image with the region that is read, as in (f, [(x - 1, x + 1), y])")
    spans = [span if isinstance(span, tuple | list) else (span, span) for span in region]
    if len(source.types) > 1 or not spans or [len(span) for span in spans] != [2] * source.dimensions:
        raise Mismatch("a Func with one value, and an index or a (first, last) for each of its dimensions")
    _check_points_to(parameter, source.types[0])
    corners = [[to_coordinate(span[end]) for span in spans] for end in (0, 1)]
    if not _is_plain(corners[0] + corners[1], variables):
        raise Mismatch("read in a region that depends only on the stage's Vars, sizes and Params")
    copy = copy_of(source, f"{kernel.name}.{parameter.name}").pack()
    return [call(copy, corner) for corner in corners]


def _value(parameter: KernelParameter, given: Any) -> Node:
    if parameter.space or parameter.element is None or parameter.element[1] > 1:
        raise Mismatch("a pointer to global memory or a scalar, for the kernel to be a stage")
    type = as_type(parameter.element[0])
    if number(given) is not None:
        return const(np.frombuffer(parameter.accept(given), type.dtype).item(), type)
    if not isinstance(given, Expr) or given.type() is not type or not _is_plain([given._node], ()):
        raise Mismatch(f"a number, or an Expr of {type} that depends only on sizes and Params")
    return given._node


def extern_func(kernel: BuiltKernel, type: Any, variables: Any, arguments: Mapping[str, Any]) -> Func:
    type, parameters = as_type(type), kernel.parameters
    variables = list(variables) if isinstance(variables, list | tuple) else [variables]
    if not 1 <= len(variables) <= 3 or not all(isinstance(each, Var) for each in variables):
        raise DefinitionError(f"a kernel's stage has a list of 1 to 3 Vars, as in [x, y], not {variables!r}")
    for name in arguments.keys() - parameters.keys():
        raise kernel.refusal(f"there is no argument named {name!r}")
    pointers = [name for name, each in parameters.items() if each.space in ("global", "constant")]
    results = [name for name in pointers if name not in arguments]
    if len(results) != 1 or parameters[results[0]].is_const:
        raise kernel.refusal("a stage gives every pointer but one, which is for its result and is not const")
    names = [each.name() for each in variables]
    reads: dict[str, list[Node]] = {}
    values: dict[str, Node] = {}
    for name, parameter in parameters.items():
        try:
            if name in results:
                _check_points_to(parameter, type)
            elif name in pointers:
                reads[name] = _corners(kernel, parameter, arguments[name], names)
            elif name in arguments or parameter.space:
                values[name] = _value(parameter, arguments.get(name))
        except Mismatch as wanted:
            raise kernel.refusal(f"{name!r} must be {wanted}") from None
    ranks = {results[0]: len(variables)} | {name: len(corners[0].args) for name, corners in reads.items()}
    filled = {name for pointer, rank in ranks.items() for name in geometry_names(pointer, rank)}
    for name, parameter in parameters.items():
        is_filled = name in filled and parameter.element == (I32.dtype, 1)
        if name not in ranks and name not in values and not is_filled:
            raise kernel.refusal(
                f"{name!r} is missing" + ", and only an int is told a region" * (name in filled)
            )
    stage, coords = Stage(f"{kernel.name}.kernel").pack(), [each._node for each in variables]
    parts = [const(0, type), *(read for corners in reads.values() for read in corners), *values.values()]
    add_pure_definition(stage, coords, list(map(Expr._wrap, parts)))
    label, text, headers, options = kernel.source
    code = kernel.name, label, text, tuple(headers.items()), options, kernel.required_group or ()
    stage.extern = Extern(*code, tuple(parameters), tuple(ranks), tuple(values))
    result = Func(kernel.name)
    result[variables] = Expr._wrap(call(stage, coords))
    return result
