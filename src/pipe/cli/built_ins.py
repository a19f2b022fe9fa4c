"""`pipe.filters` by name: their settings from `--set`, and a pipeline for each type of file."""

import ast
import difflib
import inspect
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import pipe
from pipe.errors import DefinitionError, InputError
from pipe.io.formats import BY_SUFFIX

DType = np.dtype[Any]

NAMES = [name for name in pipe.filters.__all__ if name != "collapse_pyramid"]  # That one takes a list.
WHAT_A_FILTER_IS = "the first argument is FILE.py, FILE.py:FUNC or a name that `pipe filters` lists"

_CARRY_ALPHA = (
    *("bilateral", "convolve", "convolve_separable", "correlate", "equalise", "gamma", "linear_to_srgb"),
    *("lut", "sobel", "srgb_to_linear", "threshold", "unsharp"),
)
"""They change tones, so alpha is none of their business."""
_BLEND = ("box", "gaussian", "pyramid_down", "pyramid_up", "remap", "resize", "rotate", "warp_affine")
"""They take means of pixels, in which the colour of a transparent one must not count."""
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
        self._values = {key: self._value(key, text) for key, text in settings}
        self._compiled: dict[tuple[object, ...], pipe.Executable] = {}

    @property
    def carries_alpha(self) -> bool:
        return self.name in _CARRY_ALPHA

    @property
    def reads_alpha(self) -> bool:
        return self.name == "composite"

    @property
    def blends(self) -> bool:
        return self.name in _BLEND and self._values.get("interpolation") != "nearest"

    def output(self, dtypes: Sequence[DType] = (), by_alpha: bool = False) -> pipe.Func | list[pipe.Func]:
        """For inputs of these types, by default of 8 bits. `by_alpha` weighs colours by the last channel."""
        for key in self.required:
            if key not in self._values:
                raise InputError(f"{self.name} needs `{key}`; give it with --set {key}=VALUE")
        images = []
        for index, name in enumerate(self.inputs):
            is_map = name.startswith("map_")
            dtype = dtypes[index] if dtypes else np.dtype("float32" if is_map else "uint8")
            images.append(pipe.ImageParam("uint8" if dtype.kind == "b" else dtype, 2 if is_map else 3, name))
        try:
            values = {"alpha": None if self.reads_alpha else by_alpha} | self._values
            output: pipe.Func | list[pipe.Func] = self._function(*images, **values)
        except DefinitionError as error:
            raise InputError(
                f"{self.name}: {error} (`pipe filters {self.name}` lists what --set takes)"
            ) from None
        return output

    def compile(
        self, target: pipe.Target | str, dtypes: Sequence[DType] = (), by_alpha: bool = False, **options: Any
    ) -> pipe.Executable:
        key = (target, by_alpha, *dtypes, *options.items())
        if key not in self._compiled:
            self._compiled[key] = pipe.compile(self.output(dtypes, by_alpha), target, **options)
        return self._compiled[key]

    def _value(self, key: str, text: str) -> Any:
        if key not in self.defaults:
            raise InputError(
                f"--set {key}={text}: no such setting ({self.name} has: {', '.join(self.defaults) or 'none'})"
            )
        value = _parsed(text)
        if isinstance(self.defaults[key], bool) and str(value) not in ("True", "False", "1", "0"):
            raise InputError(f"--set {key}={text}: the value must be true or false")
        if (self.name, key) == ("resize", "size") and not isinstance(value, tuple | list | None):
            raise InputError(f"--set {key}={text}: write it as 800x600, or as 800x or x600 to keep the shape")
        if key == "type" and text not in _TYPES:
            raise InputError(f"--set {key}={text}: the value must be one of {', '.join(_TYPES)}")
        return value


def _parsed(text: str) -> Any:
    """A number, a list, a size such as `640x480` or `640x`, a file's array, or else a word."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(r"[0-9]{1,20}x[0-9]{,20}|x[0-9]{1,20}", text):
        return tuple(int(side) if side else None for side in text.split("x"))
    if Path(text).suffix.lower() in BY_SUFFIX:
        return pipe.load(text)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return text
