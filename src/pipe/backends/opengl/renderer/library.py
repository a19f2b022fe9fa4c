"""The GLSL functions that shaders call where a built-in is missing or too loosely specified.

They are kept in glsl/, one function to a paragraph, with the comment that goes into the shader.
"""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_CALL = re.compile(r"\b(pipe_\w+)\s*\(")


def _names(text: str) -> list[str]:
    """The `pipe_*` functions that the code defines or calls, in order."""
    return _CALL.findall(_COMMENT.sub(" ", text))


@cache
def _functions(dialect: str) -> dict[str, str]:
    folder = files("pipe.backends.opengl.renderer") / "glsl"
    parts = "bytes_100" if dialect == "100" else "bits_300", "floats", "exponential", "trigonometric"
    texts = [(folder / f"{name}.glsl").read_text("ascii") for name in parts]
    paragraphs = [paragraph for text in texts for paragraph in text.strip().split("\n\n")]
    return {names[0]: paragraph for paragraph in paragraphs if (names := _names(paragraph))}


def definitions(text: str, dialect: str) -> str:
    """The source of the library's functions that `text` needs, each after those that it calls."""
    functions = _functions(dialect)
    needed: dict[str, str] = {}

    def add(name: str) -> None:
        if name in functions and name not in needed:
            for callee in _names(functions[name])[1:]:
                add(callee)
            needed[name] = functions[name] + "\n"

    for name in sorted(set(_names(text))):
        add(name)
    return "\n".join(needed.values())
