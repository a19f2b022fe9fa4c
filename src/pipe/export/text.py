"""Puts users' names into source safely, and fills in the templates."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Container
from importlib.resources import files

_WIDTH = 84
"""The most characters of a list on one line, which leaves room for what stands before it."""
_KEYWORDS = frozenset(
    files(__package__).joinpath("templates/reserved.txt").read_text(encoding="utf-8").split()
)
_OTHER_FILES = ("main", "make", "makefile", "gnumakefile", "clean", "manifest")
_OTHER_PREFIXES = ("pipe", "pthread", "pthread_attr", "timer", "thrd", "tss")
"""An export of such a name would clash with a function such as `pthread_create`."""


def c_word(text: str, otherwise: str) -> str:
    """Turns any text into an identifier. Accents go, and other scripts are spelled by code point."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    spelled = "".join(f"u{ord(c):04x}" if c.isalnum() and not c.isascii() else c for c in letters)
    word = re.sub(r"[^A-Za-z0-9]+", "_", spelled)[:48].strip("_")
    return word if word[:1].isalpha() else f"{otherwise}_{word}".rstrip("_")


def export_name(text: str) -> str:
    """Turns text into the prefix of an export's files and functions."""
    word = c_word(text, "pipeline")
    return f"{word}_pipeline" if word.lower() in _OTHER_FILES + _OTHER_PREFIXES else word


class UniqueNames:
    """Gives names that differ from each other, even where case does not count."""

    def __init__(self, *taken: str) -> None:
        self._taken = {name.lower() for name in taken}

    def __call__(self, wanted: str) -> str:
        name, number = wanted, 1
        while name.lower() in self._taken:
            number += 1
            name = f"{wanted.rstrip('_')}_{number}"
        self._taken.add(name.lower())
        return name

    def in_c(self, text: str, otherwise: str) -> str:
        """Names a field or an argument in C, clear of keywords and macros."""
        word = c_word(text, otherwise)
        word = word.lower() if word.isupper() else word
        return self(word + "_" * (word in _KEYWORDS or word.endswith("_t")))


def primed(name: str, taken: Container[str]) -> str:
    """Adds primes to a name until it is not taken."""
    return primed(name + "'", taken) if name in taken else name


def c_string(text: str) -> str:
    escapes = {ord("\n"): "\\n", ord('"'): '\\"', ord("\\"): "\\\\", 0: "\\\\0"}
    data = text.encode(errors="backslashreplace")
    spelled = "".join(
        escapes.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}") for byte in data
    )
    return '"' + re.sub(r"(?<=\?)\?", r"\\?", spelled) + '"'  # Two in a row may begin a trigraph.


def c_lines(text: str) -> list[str]:
    """Spells text as a string literal for each line, since compilers limit the length of one."""
    return [c_string(line) for line in text.splitlines(keepends=True)]


def c_comment(text: str) -> str:
    """Escapes text so that it can stand within a comment."""
    spelled = text.encode("unicode_escape").decode()
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", spelled)


def c_array(declaration: str, items: list[str]) -> str:
    """Declares a static constant, with a line for each item of its initialiser."""
    return f"static const {declaration} = {{\n" + ",\n".join(f"    {item}" for item in items) + "\n};"


def wrapped(items: list[str]) -> str:
    """Items with commas, on as many indented lines as they need."""
    lines: list[str] = []
    for item in items:
        if lines and "\n" not in lines[-1] + item and len(lines[-1]) + len(item) < _WIDTH:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    return ",\n".join(lines).replace("\n", "\n    ")


def fill(template: str, name: str, **slots: object) -> str:
    """A template with `name` for the word NAME, and a value for each `@slot@`.

    A value's later lines begin as the slot's own line does. Values are not searched for slots.
    """
    text = files(__package__).joinpath("templates", template).read_text(encoding="utf-8")

    def value(found: re.Match[str]) -> str:
        if not found[1]:
            return name
        margin = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
        margin = margin if not margin.strip(" *") else ""
        return re.sub(r"\n(?=.)", "\n" + margin, str(slots[found[1]]).rstrip("\n"))

    return re.sub(r"@(\w+)@|(?<!\w)NAME(?![A-Za-z0-9])", value, text)
