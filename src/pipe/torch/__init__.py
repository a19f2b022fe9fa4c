"""Pipelines as PyTorch layers: `pipe.torch.function`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipe.backends.target import Target
from pipe.errors import InputError
from pipe.graph.inputs import Axes
from pipe.lang.expr import number
from pipe.lang.func import Func
from pipe.runtime.executable import Schedule

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("pipe.torch needs PyTorch; install pipe's torch extra", name="torch") from error

from pipe.torch import custom_op, programs

__all__ = ["Layer", "function"]


class Layer(torch.nn.Module):
    """A pipeline that takes and gives tensors, and that autograd can differentiate."""

    def __init__(self, outputs: Func | Sequence[Func], axes: Axes | None, options: dict[str, Any]) -> None:
        super().__init__()
        self._program, pipeline = programs.register(outputs, axes, options)
        # `torch.compile` traces `forward`, so that reads only plain values.
        self._key = self._program.key
        self._images = [(i.name, i.dimensions, custom_op.dtype_of(i.type)) for i in pipeline.inputs]
        self._params = [(p.name, custom_op.dtype_of(p.type)) for p in pipeline.parameters]
        self._defaults: dict[str, Any] = {p.name: p.default for p in pipeline.parameters}
        self._defaults |= {
            i.name: None if i.default is None else torch.tensor(np.array(i.default)) for i in pipeline.inputs
        }
        self._gives_tuple = isinstance(outputs, list | tuple) or len(self._program.results) > 1

    def forward(self, /, *images: torch.Tensor, size: Sequence[int] = (), **named: Any) -> Any:
        """Runs on images, by name or in the order of their ImageParams, and on named Params.

        A Param is a number or a 0-d tensor. An image with one more axis than its ImageParam is a batch.
        """
        given = self._bind(images, named)
        tensors = [_image(given[name], name, rank, dtype) for name, rank, dtype in self._images]
        ranks = [rank for _, rank, _ in self._images]
        numbers: list[Any] = []
        held = []
        for i, (name, dtype) in enumerate(self._params):
            is_tensor = isinstance(given[name], torch.Tensor)
            numbers.append(0 if is_tensor else _number(given[name], name))
            if is_tensor:
                tensors.append(_setting(given[name], name, dtype))
                ranks.append(0)
                held.append(i)
        counts = [tensor.shape[0] for tensor, rank in zip(tensors, ranks) if tensor.dim() > rank]
        if any(count != counts[0] for count in counts):
            raise InputError(f"the batches have different lengths, {counts}; give them all one length")
        if counts:
            tensors = [
                t if t.dim() > rank else t.expand(counts[0], *t.shape) for t, rank in zip(tensors, ranks)
            ]
        results = custom_op.run(self._key, tensors, numbers, held, list(size), 1 if counts else 0)
        return tuple(results) if self._gives_tuple else results[0]

    def _bind(self, images: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
        if len(images) > len(self._images):
            raise InputError(f"{len(images)} images were given, but {self.extra_repr()}; pass Params by name")
        given = {self._images[i][0]: image for i, image in enumerate(images)}
        for name in named:
            if name in given:
                raise InputError(f"input {name!r} is given twice, by position and by name")
            if name not in self._defaults:
                raise InputError(f"there is no input or Param named {name!r}: {self.extra_repr()}")
        given = {**self._defaults, **given, **named}
        for name, value in given.items():
            if value is None:
                raise InputError(f"{name!r} has no value; pass it to the call, or give it one with .set(...)")
        return given

    def extra_repr(self) -> str:
        images, params = (
            ", ".join(each[0] for each in part) or "none" for part in (self._images, self._params)
        )
        return f"the inputs are: {images}; the Params are: {params}"


def _image(tensor: Any, name: str, rank: int, dtype: torch.dtype) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor):
        raise InputError(
            f"input {name!r} must be a tensor, not a {type(tensor).__name__}; use torch.as_tensor"
        )
    if tensor.dtype != dtype:
        raise InputError(
            f"input {name!r} must be {dtype} but is {tensor.dtype}; convert it with .to({dtype})"
        )
    if tensor.dim() not in (rank, rank + 1):
        raise InputError(
            f"input {name!r} must have {rank} axes, or {rank + 1} for a batch, but has the shape "
            f"{tuple(tensor.shape)}"
        )
    return tensor


def _number(value: Any, name: str) -> Any:
    plain = value if isinstance(value, int | float) else number(value)
    if plain is None:
        raise InputError(f"Param {name!r} takes a number or a 0-d tensor, not {value!r}")
    return plain


def _setting(tensor: torch.Tensor, name: str, dtype: torch.dtype) -> torch.Tensor:
    if tensor.dim():
        raise InputError(
            f"Param {name!r} takes a number or a 0-d tensor, not the shape {tuple(tensor.shape)}"
        )
    return tensor.to(dtype) if dtype.is_floating_point else tensor.detach()


def function(
    outputs: Func | Sequence[Func],
    target: Target | str = "auto",
    *,
    schedule: Schedule | None = None,
    strict: bool = False,
    axes: Axes | None = None,
    tune_seconds: float | None = None,
) -> Layer:
    """Makes a PyTorch layer of a pipeline. It takes the arguments of `pipe.compile`."""
    return Layer(
        outputs,
        axes,
        {"target": target, "schedule": schedule, "strict": strict, "tune_seconds": tune_seconds},
    )
