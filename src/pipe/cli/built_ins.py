"""`pipe.filters` by name: their settings from `--set`, and a pipeline for each type of file."""

import ast
import copy
import difflib
import inspect
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import pipe
from pipe.errors import DefinitionError, InputError
from pipe.filters.frame import NotAVolume
from pipe.io.cube import read_cube
from pipe.io.formats import BY_SUFFIX
from pipe.io.picture import Picture
from pipe.io.samples import channels

DType = np.dtype[Any]
Alpha = bool | tuple[bool | None, bool | None] | None

NAMES = [name for name in pipe.filters.__all__ if name != "collapse_pyramid"]  # That one takes a list.
WHAT_A_FILTER_IS = "the first argument is FILE.py, FILE.py:FUNC or a name that `pipe filters` lists"

_BLEND = (
    "box",
    "gaussian",
    "pyramid_down",
    "pyramid_up",
    "remap",
    "resize",
    "rotate",
    "warp_affine",
    "warp_perspective",
)
"""They take means of pixels, in which the colour of a transparent one must not count."""
_OTHERS_KEEPING_LIGHT = (
    "bilateral",
    "closing",
    "composite",
    "dilate",
    "erode",
    "flatten",
    "gaussian_pyramid",
    "grey",
    "median",
    "opening",
    "unsharp",
)
_TYPES = ("uint8", "uint16", "uint32", "uint64", "int16", "int32", "int64", "float32", "float64")
_WORDS = {"true": True, "false": False, "none": None}


class BuiltIn:
    def __init__(self, name: str, settings: Sequence[tuple[str, str]] = ()) -> None:
        if (known := name.replace("-", "_")) not in NAMES:
            guess = "".join(f"; did you mean {each}?" for each in difflib.get_close_matches(name, NAMES, 1))
            raise InputError(f"{name} is not a filter: {WHAT_A_FILTER_IS}{guess}")
        self._function = getattr(pipe.filters, known)
        self.name: str = self._function.__name__
        parameters = inspect.signature(self._function).parameters.values()
        self.inputs = [each.name for each in parameters if each.annotation == "Image"]
        self.defaults = {each.name: each.default for each in parameters if each.name not in self.inputs}
        self.required = [key for key, value in self.defaults.items() if value is inspect.Parameter.empty]
        self.help = inspect.getdoc(self._function) or ""
        self._usual_types = [np.dtype("float32" if _is_map(name) else "uint8") for name in self.inputs]
        self._compiling = threading.Lock()
        self._annotations = {each.name: each.annotation for each in parameters}
        self._values = {key: self._value(key, text) for key, text in settings}
        self._compiled: dict[tuple[object, ...], pipe.Executable] = {}

    @property
    def main(self) -> int:
        """Which input the result takes after."""
        return self.inputs.index("background") if "background" in self.inputs else 0

    @property
    def blends(self) -> bool:
        return self.name in _BLEND

    @property
    def keeps_light(self) -> bool:
        """Whether a number in the result stands for the same light as that number in the image."""
        return self.name in (*_BLEND, *_OTHERS_KEEPING_LIGHT)

    @cached_property
    def is_for_volumes(self) -> bool:
        """Whether its settings make it work across the planes of a stack, which the filter itself tells."""
        try:
            self._function(*(pipe.ImageParam("uint8", 2) for _ in self.inputs), **self._values)
        except (DefinitionError, TypeError) as error:  # `output` reports any other fault.
            return isinstance(error, NotAVolume)
        return False

    def setting(self, key: str) -> Any:
        return self._values.get(key, self.defaults[key])

    def with_setting(self, key: str, value: Any) -> "BuiltIn":
        """A copy that differs in one setting, and shares what has been compiled."""
        other = copy.copy(self)
        other._values = self._values | {key: value}
        return other

    def expand_quarter_turns(self) -> None:
        """Nobody who turns a photo on its side wants it cropped."""
        angle = self._values.get("angle")
        if self.name == "rotate" and isinstance(angle, int | float) and angle % 90 == 0:
            self._values.setdefault("expand", True)

    def alpha_of(self, pictures: Sequence[Picture]) -> Alpha:
        """The filter's `alpha=` for these files. Where one cannot say, a fourth channel is not weighed by."""
        if self.name == "composite":
            return pictures[0].has_alpha, pictures[1].has_alpha
        has_alpha = pictures[0].has_alpha
        return channels(pictures[0].pixels) == 4 and not self.blends if has_alpha is None else has_alpha

    def output(
        self, dtypes: Sequence[DType] = (), alpha: Alpha = None, rank: int = 3
    ) -> pipe.Func | list[pipe.Func]:
        """For inputs of these types, by default of 8 bits. A filter of volumes takes stacks of this rank."""
        rank = max(rank, 4) if self.is_for_volumes else 3
        for key in self.required:
            if key not in self._values:
                raise InputError(f"{self.name} needs `{key}`; give it with --set {key}=VALUE")
        images = [
            pipe.ImageParam("uint8" if dtype.kind == "b" else dtype, 2 if _is_map(name) else rank, name)
            for name, dtype in zip(self.inputs, dtypes or self._usual_types)
        ]
        try:
            values = {"alpha": alpha or (None if self.name == "composite" else False)} | self._values
            output: pipe.Func | list[pipe.Func] = self._function(*images, **values)
        except DefinitionError as error:
            raise InputError(
                f"{self.name}: {error} (`pipe filters {self.name}` lists what --set takes)"
            ) from None
        return output

    def compile(
        self,
        target: pipe.Target | str,
        dtypes: Sequence[DType] = (),
        alpha: Alpha = None,
        rank: int = 3,
        **options: Any,
    ) -> pipe.Executable:
        key = (
            target,
            alpha or None,
            rank,
            *(dtypes or self._usual_types),
            *options.items(),
            repr(self._values),
        )
        with self._compiling:
            if key not in self._compiled:
                self._compiled[key] = pipe.compile(self.output(dtypes, alpha, rank), target, **options)
            return self._compiled[key]

    def _value(self, key: str, text: str) -> Any:
        if key not in self.defaults:
            raise InputError(
                f"--set {key}={text}: no such setting ({self.name} has: {', '.join(self.defaults) or 'none'})"
            )
        if re.fullmatch(r"-?[0-9]+,[0-9]+", text) and self._annotations[key].startswith("Real"):
            # Many languages write a decimal comma.
            pair = f", or {text.replace(',', 'x')} for a pair" * ("tuple" in self._annotations[key])
            raise InputError(f"--set {key}={text}: write {text.replace(',', '.')} for one number{pair}")
        value = _parsed(text)
        if isinstance(self.defaults[key], bool) and str(value) not in ("True", "False", "1", "0"):
            raise InputError(f"--set {key}={text}: the value must be true or false")
        if (self.name, key) == ("resize", "size") and not isinstance(value, tuple | list | None):
            raise InputError(f"--set {key}={text}: write it as 800x600, or as 800x or x600 to keep the shape")
        if key == "type" and text not in _TYPES:
            raise InputError(f"--set {key}={text}: the value must be one of {', '.join(_TYPES)}")
        return value


def _is_map(name: str) -> bool:
    return name.startswith("map_")


def _parsed(text: str) -> Any:
    """A number, a list, a size such as `640x480` or `640x`, a file's array, or else a word."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(r"(?=.*[0-9])[0-9]{,20}(x[0-9]{,20}){1,2}", text):
        return tuple(int(side) if side else None for side in text.split("x"))
    if re.fullmatch(r"[0-9.]+(x[0-9.]+){1,2}", text):
        text = text.replace("x", ",")
    if Path(text).suffix.lower() == ".cube":
        return read_cube(Path(text))
    if Path(text).suffix.lower() in BY_SUFFIX:
        return pipe.load(text)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return text
