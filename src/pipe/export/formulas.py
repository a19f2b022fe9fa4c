"""Writes a document that has Nodes in it as JSON, with each Node as a formula."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from pipe.analysis.arguments import Key
from pipe.ir.node import Node, walk
from pipe.ir.ops import Op
from pipe.ir.types import Type, short_name

_EXACT = 1 << 53
_DEEPEST = 8
_WIDTH = 110


def json_number(value: Any, type: Type) -> Any:
    """Returns a number as it is if every JSON reader takes it exactly, or else as text."""
    if value is None or not type.is_float():
        return value if value is None else int(value) if abs(value) < _EXACT else str(value)
    return float(value) if math.isfinite(value) else str(float(value))


def _nodes(document: Any) -> Iterator[Node]:
    if isinstance(document, Node):
        yield document
    elif isinstance(document, dict | list | tuple):
        for part in document.values() if isinstance(document, dict) else document:
            yield from _nodes(part)


def _formula(value: Node, args: list[Any], leaf: Callable[[Key], list[Any]]) -> Any:
    type = short_name(value.type)
    if value.op == Op.CONST:
        number = json_number(value.attr, value.type)
        return number if type == "index" and isinstance(number, int) else ["const", type, number]
    if value.op == Op.ARG:
        op, *operands = leaf(value.attr)
        return [op, type, *operands]
    if value.op == Op.SUM:
        factors, constant = value.attr

        def whole(number: int) -> Any:
            return number if abs(number) < _EXACT else ["const", type, str(number)]

        terms = [
            arg if factor == 1 else ["mul", type, whole(factor), arg] for factor, arg in zip(factors, args)
        ]
        terms += [whole(constant)] * bool(constant)
        return ["add", type, *terms] if len(terms) > 1 else terms[0]
    return [value.op.removeprefix("fast_"), type, *args]


def with_formulas(document: dict[str, Any], leaf: Callable[[Key], list[Any]]) -> dict[str, Any]:
    """The document as plain data. What is used twice, or would nest deeply, moves to the list `shared`.

    `leaf` gives the op and the operands that name a number of the call.
    """
    roots = list(_nodes(document))
    everything = walk(roots)
    uses = Counter([*roots, *(arg for value in everything for arg in value.args)])
    shared: list[Any] = []
    formulas: dict[Node, Any] = {}
    depths: dict[Node, int] = {}
    for value in everything:
        formulas[value] = _formula(value, [formulas[arg] for arg in value.args], leaf)
        depths[value] = 1 + max((depths[arg] for arg in value.args), default=0)
        if value.args and (uses[value] > 1 or depths[value] >= _DEEPEST):
            shared.append(formulas[value])
            formulas[value], depths[value] = ["shared", short_name(value.type), len(shared) - 1], 1

    def plain(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: plain(value) for key, value in part.items()}
        if isinstance(part, Node):
            return formulas[part]
        return list(map(plain, part)) if isinstance(part, list | tuple) else part

    return {**plain(document), "shared": shared}


def to_json(data: Any, margin: str = "") -> str:
    """Writes indented JSON, with one line for each formula and for whatever else fits on one."""
    line = json.dumps(data, allow_nan=False)
    is_formula = isinstance(data, list) and len(data) > 2 and all(isinstance(word, str) for word in data[:2])
    if len(margin) + len(line) <= _WIDTH or is_formula or not isinstance(data, dict | list):
        return line
    inner = margin + "  "
    if isinstance(data, dict):
        parts = [f"{json.dumps(key)}: {to_json(value, inner)}" for key, value in data.items()]
    else:
        parts = [to_json(value, inner) for value in data]
    return f"{line[0]}\n{inner}" + f",\n{inner}".join(parts) + f"\n{margin}{line[-1]}"
