"""Turns users' names, which may be any text, into identifiers and comments."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.resources import files

_RESERVED_PREFIX = re.compile(
    r"(gl|webgl|pipe|cl|cles|clk|as|convert|atom|atomic|native|get|vload\w*|vstore\w*|(sub|work)_group)_"
)
_RESERVED_FAMILY = re.compile(
    r"\w+_t|(u?char|u?short|u?int|u?long|half|fixed|float|double|quad|bool|vload|vstore)\d+(x\d)?"
    r"|([biudhf]|[iuf]\d+)?(vec\d|mat\d(x\d)?)"
)


def _words(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:40]


def identifier(name: str) -> str:
    """The start of an identifier for a name. It needs a suffix to keep it clear of keywords."""
    stem = _words(name)
    return stem if stem[:1].islower() and not stem.startswith(("cl_", "cles_")) else f"v_{stem}".rstrip("_")


def comment(text: str) -> str:
    """A `//` comment, without the characters that could end it, continue its line or upset a compiler."""
    return "// " + re.sub(r"[^ \w.,:;()\[\]<>=!&|^~%*/+-]|(?<=\*)/|(?<=/)\*", "_", text, flags=re.ASCII)


@cache
def _reserved_words(language: str) -> frozenset[str]:
    text = files(__package__).joinpath(f"reserved_{language}.txt").read_text("ascii")
    return frozenset(re.sub(r"#.*", "", text).split())


@lru_cache(maxsize=1 << 12)
def _stem(label: str) -> str:
    stem = _words(label).rstrip("_").lower() or "value"  # Macros are in upper case.
    return f"v_{stem}" if stem[0].isdigit() or _RESERVED_PREFIX.match(f"{stem}_") else stem


class Namer:
    """Gives out the identifiers of one function or shader. `language` is `c` or `glsl`."""

    def __init__(self, language: str, taken: Iterable[str] = ()) -> None:
        self._reserved, self._taken = _reserved_words(language), set(taken)
        self._counts: dict[str, int] = {}

    def __call__(self, label: str) -> str:
        """A new identifier that is as like the label as can be: `blur`, then `blur_2`, and `float_`."""
        name = stem = _stem(label)
        if stem not in self._counts and (stem in self._reserved or _RESERVED_FAMILY.fullmatch(stem)):
            name += "_"
        count = self._counts.get(stem, 0) + 1
        while (name := name if count == 1 else f"{stem}_{count}") in self._taken:
            count += 1
        self._counts[stem] = count
        self._taken.add(name)
        return name
