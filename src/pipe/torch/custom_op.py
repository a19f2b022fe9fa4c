"""The custom operator `pipe::run`, which runs any Program, with its shapes and its backward pass.

Its arguments are the Program's key; the images, and then the Params that are tensors; a number for each
Param; the positions of those that are tensors; the `size`; and how many leading axes are a batch.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pipe.analysis.arguments import Key
from pipe.errors import InputError
from pipe.graph.inputs import array_axes
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import Node, walk
from pipe.ir.ops import Op
from pipe.ir.types import Type
from pipe.torch.programs import Program, Result, find

_SCHEMA = "(str key, Tensor[] tensors, Scalar[] numbers, int[] held, SymInt[] size, int batch) -> Tensor[]"


@cache
def dtype_of(type: Type) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, type.dtype.name)
    return dtype


def _extent(formula: Node, known: Mapping[Key, Any]) -> Any:
    """Computes an extent. One that is an input's own stays symbolic under `torch.compile`."""
    if formula.op == Op.ARG and formula.attr in known:
        return known[formula.attr]
    arguments = [part for part in walk([formula]) if part.op == Op.ARG]
    if any(part.attr not in known for part in arguments):
        return torch.library.get_ctx().new_dynamic_size()
    numbers = {p.attr: (float if p.type.is_float() else int)(known[p.attr]) for p in arguments}
    return max(Evaluator(numbers)(formula), 0)


def _shape(result: Result, known: Mapping[Key, Any], size: Sequence[int]) -> list[int]:
    shape = [0] * len(result.extents)
    for d, (axis, formula) in enumerate(zip(array_axes(len(shape), result.axes), result.extents)):
        if d < len(size):
            shape[axis] = size[d]
        elif formula is not None:
            shape[axis] = _extent(formula, known)
        else:
            name, var = result.stage.name, result.stage.vars[d]
            raise InputError(
                f"the size of {name!r} in {var} is not known; pass size=[...] (x first), or promise it with "
                f"{name}.bound({var}, 0, n)"
            )
    return shape


def _new_results(
    program: Program, tensors: Sequence[Tensor], values: Mapping[str, Any], size: Sequence[int], batch: int
) -> list[Tensor]:
    known: dict[Key, Any] = {("param", name): value for name, value in values.items()}
    pipeline, arrays = program.pipeline, iter(tensors)
    for image in pipeline.images:
        shape = next(arrays).shape[batch:] if image.data is None else image.data.shape
        axes = array_axes(image.dimensions, str(image.axes))
        known |= {("extent", image.name, d): shape[axis] for d, axis in enumerate(axes)}
    devices = [tensor.device for tensor in tensors[: len(pipeline.inputs)] or tensors]
    device = next((each for each in devices if each.type != "cpu"), torch.device("cpu"))
    leading = tensors[0].shape[:batch] if batch else ()
    return [
        torch.empty((*leading, *_shape(result, known, size)), dtype=dtype_of(result.type), device=device)
        for result in program.results
    ]


def _as_out(tensor: Tensor, axes: str, compiled_axes: str) -> Tensor:
    """Gives a view of a result in the order of axes that its Executable writes."""
    if axes == compiled_axes:
        return tensor
    own, wanted = (array_axes(tensor.dim(), each) for each in (axes, compiled_axes))
    return tensor.permute([own[wanted.index(axis)] for axis in range(tensor.dim())])


def _run(
    key: str, tensors: list[Tensor], numbers: list[Any], held: list[int], size: list[int], batch: int
) -> list[Tensor]:
    program = find(key)
    pipeline, count = program.pipeline, len(program.pipeline.inputs)
    images, settings = [t.detach() for t in tensors[:count]], [t.cpu() for t in tensors[count:]]
    values = {parameter.name: number for parameter, number in zip(pipeline.parameters, numbers)}
    results = None
    for at in itertools.product(*(map(range, tensors[0].shape[:batch]) if batch else ())):
        values |= {pipeline.parameters[i].name: tensor[at].item() for i, tensor in zip(held, settings)}
        results = results or _new_results(program, tensors, values, size, batch)
        outs = [_as_out(t[at] if at else t, r.axes, pipeline.axes) for t, r in zip(results, program.results)]
        sizes = [size[: len(output.vars)] for output in pipeline.outputs] if size else None
        program.run(*([image[at] for image in images] if at else images), out=outs, size=sizes, **values)
    return results or _new_results(program, tensors, values, size, batch)


def _shapes(
    key: str, tensors: list[Tensor], numbers: list[Any], held: list[int], size: list[int], batch: int
) -> list[Tensor]:
    program = find(key)
    values = {p.name: numbers[i] for i, p in enumerate(program.pipeline.parameters) if i not in held}
    return _new_results(program, tensors, values, size, batch)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    key, tensors, *ctx.settings = inputs
    ctx.program = find(key)
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, adjoints: list[Tensor]) -> tuple[Any, ...]:
    """Runs the gradients' own Program through the same operator, so they can be differentiated in turn."""
    program, tensors, (numbers, held, size, batch) = ctx.program, ctx.saved_tensors, ctx.settings
    count = len(program.pipeline.inputs)
    places = [*range(count), *(count + i for i in held)]
    needed = [i for i, is_needed in enumerate(ctx.needs_input_grad[1]) if is_needed]
    gradient = program.gradient([places[i] for i in needed], len(size))
    names = [parameter.name for parameter in program.pipeline.parameters]
    order = [names.index(parameter.name) for parameter in gradient.pipeline.parameters]
    seeds = [adjoint for adjoint, result in zip(adjoints, program.results) if result.type.is_float()]
    found = run(
        gradient.key,
        [*tensors[:count], *seeds, *tensors[count:]],
        [numbers[i] for i in order],
        [order.index(i) for i in held],
        [],
        batch,
    )
    gradients = {i: each.to(tensors[i].device) for i, each in zip(needed, found)}
    return (
        None,
        [gradients.get(i) for i in range(len(tensors))],
        *(None if each else [] for each in (numbers, held, size)),
        None,
    )


def _over_batch(
    info: Any, axes: tuple[Any, ...], key: str, tensors: list[Tensor], *settings: Any
) -> tuple[list[Tensor], list[int]]:
    batched = [
        tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip(tensors, axes[1])
    ]
    results = run(key, batched, *settings[:-1], settings[-1] + 1)
    return results, [0] * len(results)


run = torch.library.custom_op("pipe::run", _run, mutates_args=(), schema=_SCHEMA)
run.register_fake(_shapes)
run.register_autograd(_backward, setup_context=_remember)
run.register_vmap(_over_batch)
