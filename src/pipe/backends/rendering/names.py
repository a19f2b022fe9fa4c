"""Turns users' names, which may be any text, into identifiers and comments."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from importlib.resources import files

from pipe.ir.node import Node
from pipe.ir.ops import Op

_RESERVED_PREFIX = re.compile(
    r"(gl|webgl|pipe|cl|cles|clk|as|convert|atom|atomic|native|get|vload\w*|vstore\w*|(sub|work)_group)_"
)
_RESERVED_FAMILY = re.compile(
    r"\w+_t|(u?char|u?short|u?int|u?long|half|fixed|float|double|quad|bool|vload|vstore)\d+(x\d)?"
    r"|([biudhf]|[iuf]\d+)?(vec\d|mat\d(x\d)?)"
)
_NOUNS = {
    **dict.fromkeys((Op.ADD, Op.SUM, Op.FMA), "sum"),
    **dict.fromkeys((Op.MIN, Op.MAX), "clamped"),
    **{Op.SUB: "difference", Op.MUL: "product", Op.DIV: "quotient", Op.MOD: "remainder", Op.SELECT: "choice"},
}


def noun(value: Node) -> str:
    """Returns a word for the result of a node's op, such as `sum`."""
    return "condition" if value.type.is_bool() else _NOUNS.get(value.op, "value")


def _words(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:40]


def identifier(name: str) -> str:
    """Turns a name into the start of an identifier. The caller's suffix keeps it clear of keywords."""
    stem = _words(name)
    return stem if stem[:1].islower() and not stem.startswith(("cl_", "cles_")) else f"v_{stem}".rstrip("_")


def comment(text: str) -> str:
    """Makes a `//` comment, replacing each character that could end it, extend it or upset a compiler."""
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

    def __init__(self, language: str) -> None:
        self._reserved = _reserved_words(language)
        self._taken: set[str] = set()
        self._counts: dict[str, int] = {}

    def __call__(self, label: str) -> str:
        """Returns an unused identifier like the label: `blur`, then `blur_2`, or `float_` for a keyword."""
        name = stem = _stem(label)
        if stem not in self._counts and (stem in self._reserved or _RESERVED_FAMILY.fullmatch(stem)):
            name += "_"
        count = self._counts.get(stem, 0) + 1
        while (name := name if count == 1 else f"{stem}_{count}") in self._taken:
            count += 1
        self._counts[stem] = count
        self._taken.add(name)
        return name
