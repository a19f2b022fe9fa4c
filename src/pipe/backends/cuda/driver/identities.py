"""Tells quickly whether a call has the same arrays as an earlier one, so that it can skip their checks.

An array's identity holds all that those checks look at: its address, its layout, and the stream that its
work is on. Other libraries' arrays have one as they are, before they are taken in.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

from pipe.backends.cuda.driver.images import BorrowedImage, CudaImage
from pipe.backends.cuda.driver.streams import Stream, cupy_stream, torch_stream


class _Address(NamedTuple):
    """Stands for an array that must be taken in, or ordered with another stream, at every call."""

    buffer: int


def _of_image(image: CudaImage) -> Hashable:
    return image._buffer, image._form, image._token.stream


def _of_tensor(tensor: Any) -> Hashable:
    if not tensor.is_cuda:
        return None
    try:
        layout = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_neg()
    except RuntimeError:  # It is sparse, or stands for no memory. Taking it in reports that.
        return None
    needs_gradient = tensor.requires_grad and sys.modules["torch"].is_grad_enabled()
    return layout, needs_gradient, torch_stream(tensor.get_device())


def _of_cupy(array: Any) -> Hashable:
    memory = array.data
    return memory.ptr, array.shape, array.strides, array.dtype, cupy_stream(memory.device_id).ptr


@cache
def _rule(kind: type) -> Callable[[Any], Hashable]:
    rules: dict[Any, Callable[[Any], Hashable]] = {
        _Address: tuple,
        CudaImage: _of_image,
        getattr(sys.modules.get("torch"), "Tensor", ()): _of_tensor,
        getattr(sys.modules.get("cupy"), "ndarray", ()): _of_cupy,
    }
    return next((rule for known, rule in rules.items() if issubclass(kind, known)), lambda _: None)


def key_as_given(arrays: Sequence[Any], values: Sequence[Any]) -> Hashable:
    # 0.0 equals -0.0, but its text differs.
    return *[_rule(each.__class__)(each) for each in arrays], *(map(str, values) if 0 in values else values)


def _as_given(array: Any, stream: Stream) -> object:
    if not isinstance(array, CudaImage):
        return array
    if array._token.stream is not stream or isinstance(array._owner, tuple):
        return _Address(array._buffer)
    return array._owner if isinstance(array, BorrowedImage) else array


def key_as_checked(arrays: Sequence[Any], values: Sequence[Any], stream: Stream) -> Hashable:
    """Gives the same key from the arrays that a call has taken in and brought to its stream."""
    return key_as_given([_as_given(each, stream) for each in arrays], values)
