"""Remembers how a Func was made from arrays, so that the same calls on other arrays need no new definition.

Defining a filter's stages takes longer than running them on a small image. So a call on arrays only records
itself, as a `Deferred` Func. `realize` finds compiled code by that record, and anything else that needs the
stages has them defined then.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from pipe.graph.inputs import Axes, Image, array_axes
from pipe.graph.stage import Stage
from pipe.io.chunks import is_lazy
from pipe.ir.types import Type
from pipe.lang.func import Func
from pipe.lang.inputs import Buffer, ImageParam

_MOST_CALLS = 256
_MOST_CHANNELS = 4
_LARGEST_TABLE = 1 << 22
"""In bytes. A larger setting is not compared with earlier ones."""

Place = int | str
"""Of an argument: its position, or its keyword."""


def arguments(args: Sequence[Any], named: Mapping[Any, Any]) -> dict[Place, Any]:
    return {**dict(enumerate(args)), **named}


def _called(function: Callable[..., Func], given: Mapping[Place, Any]) -> Func:
    named = {place: value for place, value in given.items() if isinstance(place, str)}
    return function(*(given[place] for place in range(len(given) - len(named))), **named)


def is_held_elsewhere(array: Any) -> bool:
    """Whether an array is lazy or on a GPU, so that a Buffer would have to fetch all of it."""
    return is_lazy(array) or hasattr(array, "__cuda_array_interface__")


def as_input(array: Any, name: str, axes: Axes | None = None) -> ImageParam | Buffer:
    """An image of an array or a Buffer, which `realize` passes to the code as an input."""
    image: ImageParam | Buffer
    if isinstance(array, Buffer):
        image = array
    elif is_held_elsewhere(array):
        image = ImageParam(array.dtype, len(array.shape), axes=axes)
        image.set(array)
    else:
        image = Buffer(array, name, axes=axes)
    image._source.is_operand = True
    return image


def _pixels(image: Image) -> Any:
    return image.default if image.data is None else image.data


class Kind(NamedTuple):
    """All that a definition may know of an array."""

    type: Type
    dimensions: int
    axes: Any
    channels: int | None

    @staticmethod
    def of(image: Image) -> Kind:
        has_channels = image.dimensions > 2 and image.axes != "reversed"
        count = _pixels(image).shape[array_axes(image.dimensions, "image")[2]] if has_channels else 0
        return Kind(image.type, image.dimensions, image.axes, count if 0 < count <= _MOST_CHANNELS else None)

    def stand_in(self, name: str | None = None) -> ImageParam:
        image = ImageParam(self.type, self.dimensions, name, axes=self.axes)
        if self.channels:
            image.dim(2).set_extent(self.channels)
        return image


class _NotAValue(Exception):
    """A setting has a state of its own, as a Param has, so two calls with it cannot be compared."""


def _frozen(setting: Any) -> tuple[Any, Any]:
    """Gives a key that is equal only for equal settings, and a copy that later changes do not reach."""
    if setting is None or isinstance(setting, str | int | float | range | np.generic):
        return (type(setting), setting.hex() if isinstance(setting, float) else setting), setting
    if type(setting) in (tuple, list):
        pairs = list(map(_frozen, setting))
        return tuple(key for key, _ in pairs), type(setting)(copy for _, copy in pairs)
    if isinstance(setting, np.ndarray) and setting.dtype != object and setting.nbytes <= _LARGEST_TABLE:
        return (setting.dtype, setting.shape, setting.tobytes()), setting.copy()
    if isinstance(setting, Type | np.dtype) or (callable(setting) and hasattr(setting, "__name__")):
        return (type(setting), setting), setting
    raise _NotAValue


@dataclass(frozen=True, eq=False)
class Call:
    """A function with its settings, for operands of certain kinds. Equal calls are one object."""

    function: Callable[..., Func]
    settings: Mapping[Place, Any]
    operands: Mapping[Place, Call | Kind]

    def apply(self, operands: Iterable[Any]) -> Func:
        return _called(self.function, {**self.settings, **dict(zip(self.operands, operands))})

    @cached_property
    def sample(self) -> Func:
        """Its result for inputs of those kinds, which has the type, rank and axes of every other."""
        return self.apply(o.sample if isinstance(o, Call) else o.stand_in() for o in self.operands.values())


@dataclass(frozen=True)
class _Keyed:
    key: Hashable
    call: Call = field(compare=False)


@lru_cache(_MOST_CALLS)
def _checked(keyed: _Keyed) -> Call:
    """Gives the first call with this key. That one is defined at once, to report a bad setting."""
    keyed.call.sample  # noqa: B018
    return keyed.call


class Deferred(Func):
    """A Func whose stages are defined only when something asks for them."""

    _number = 0

    def __init__(self, call: Call, operands: Sequence[Deferred | ImageParam | Buffer]) -> None:
        self._call, self._operands = call, operands

    @property
    def _alike(self) -> Func:
        return self._call.sample if _is_untouched(self) else self

    @cached_property
    def _stage(self) -> Stage:  # type: ignore[override]
        for func in _operands_first(self):
            if isinstance(func, Deferred) and _is_untouched(func):
                vars(func)["_stage"] = func._call.apply(func._operands)._stage
        return self._stage


def _is_untouched(image: Any) -> bool:
    """Whether an image is just an array, or just a call. A user who has had its stage may have changed it."""
    if isinstance(image, Deferred):
        return "_stage" not in vars(image)
    if not isinstance(image, ImageParam | Buffer):
        return False
    source = image._source
    return source.is_operand and not (source.bounds or source.wrappers or source.estimates)


def _operands_first(root: Deferred) -> list[Deferred | ImageParam | Buffer]:
    """Lists a Func and all that it was made from, each once, with no recursion."""
    ordered: dict[Any, None] = {}
    stack: list[Any] = [root]
    while stack:
        top = stack[-1]
        operands = top._operands if isinstance(top, Deferred) and _is_untouched(top) else ()
        pending = [each for each in operands if each not in ordered]
        stack += pending[::-1]
        if not pending:
            ordered[stack.pop()] = None
    return list(ordered)


def deferred(function: Callable[..., Func], given: Mapping[Place, Any], places: Sequence[Place]) -> Func:
    """Calls a function of the images at `places` or, if those all come from arrays, records the call."""
    operands, frozen = [given[place] for place in places], None
    if operands and all(map(_is_untouched, operands)):
        with suppress(_NotAValue):
            frozen = {place: _frozen(setting) for place, setting in given.items() if place not in places}
    if frozen is None:
        return _called(function, given)
    kinds = {p: o._call if isinstance(o, Deferred) else Kind.of(o._source) for p, o in zip(places, operands)}
    call = Call(function, {place: copy for place, (_, copy) in frozen.items()}, kinds)
    key = function, *((place, key) for place, (key, _) in frozen.items()), *kinds.items()
    return Deferred(_checked(_Keyed(key, call)), operands)


class Recipe(NamedTuple):
    """The calls that make a Func from some arrays. Equal recipes can share their code."""

    steps: tuple[Kind | tuple[Call, tuple[int, ...]], ...]
    """Each is an array, or a call with the numbers of the steps that are its operands."""

    @staticmethod
    def of(func: Func) -> tuple[Recipe, dict[str, Any]] | None:
        """A Func's recipe and its arrays by name, or None if it has none or may have been changed since."""
        parts = _operands_first(func) if isinstance(func, Deferred) else []
        if not parts or not all(map(_is_untouched, parts)):
            return None
        numbers = {part: number for number, part in enumerate(parts)}
        steps = tuple(
            (part._call, tuple(numbers[each] for each in part._operands))
            if isinstance(part, Deferred)
            else Kind.of(part._source)
            for part in parts
        )
        arrays = {_name(n): _pixels(p._source) for p, n in numbers.items() if not isinstance(p, Deferred)}
        return Recipe(steps), arrays

    def define(self) -> Func:
        """The Func, with an ImageParam for each array."""
        made: list[Any] = []
        for step in self.steps:
            if isinstance(step, Kind):
                made.append(step.stand_in(_name(len(made))))
            else:
                made.append(step[0].apply([made[number] for number in step[1]]))
        for image in (each for each in made if isinstance(each, ImageParam)):
            image._source.is_operand = True
        func: Func = made[-1]
        return func


def _name(number: int) -> str:
    return f"image{number or ''}"
