"""The numbers that describe a call, by name, and what one variant of the code may assume about them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pipe.graph.inputs import Parameter
from pipe.graph.stage import Stage
from pipe.ir.node import Node, Rewriter, const, is_const, node, walk
from pipe.ir.ops import Op
from pipe.ir.ranges import COORDINATES, Range
from pipe.ir.simplify import cast, remake
from pipe.ir.types import I32, INDEX

Key = tuple[Any, ...]
"""One of:
("param", name)
("derived", formula): an integer that is made from float Params, or a comparison that `specialize` tests
("step", stage): the number of a loop's current step, which the host sets. The stage is the loop's counter
("extent", image, dimension): of the whole image, as `width()` and the edge rules see it
("min", image or output, dimension) and ("buffer_extent", ...): the window of it that is in memory
("estimate", image or output, dimension): roughly its extent, which only the scheduler reads
("stride", image or output, value, dimension) and ("offset", image or output, value), in elements
"""

_LIMITS: dict[str, Range] = {
    "min": COORDINATES,
    "extent": (0, I32.high),
    "buffer_extent": (0, I32.high),
    "stride": (-(1 << 48), 1 << 48),
    "offset": (0, 1 << 48),
}
Fact = tuple[Literal["equals", "multiple of", "at least", "same as", "about"], Any]


def uses_any(value: Node, keys: Set[Key]) -> bool:
    """Whether a value depends on any of these arguments of the call."""
    return any(part.op == Op.ARG and part.attr in keys for part in walk([value]))


def step_number(counter: str) -> Node:
    """The node that a loop's counter stands for, by that stage's name."""
    return node(Op.ARG, INDEX, attr=("step", counter), limits=(0, I32.high - 1))


def is_setting(key: Key) -> bool:
    return key[0] in ("param", "derived")


def setting_key(value: Node) -> Key:
    """The key of an integer Param, of a conversion of float Params to an integer, or of a comparison.

    Any other value has ().
    """
    if value.free or value.type.is_float():
        return ()
    if value.op == Op.ARG and value.attr[0] == "param":
        return tuple(value.attr)
    if not value.op.info.comparison and (value.op != Op.CAST or not value.args[0].type.is_float()):
        return ()
    parts = {part: number for number, part in enumerate(walk([value]))}
    if value.op == Op.CAST and any(part.op == Op.ARG and part.attr[0] != "param" for part in parts):
        return ()
    return "derived", ";".join(f"{p.op} {p.type} {p.attr!r} {[parts[arg] for arg in p.args]}" for p in parts)


@dataclass(frozen=True)
class Arguments:
    """Makes the nodes that stand for a call's numbers, given some facts about them."""

    facts: tuple[tuple[Key, Fact], ...] = ()

    @cached_property
    def _facts(self) -> dict[Key, Fact]:
        return dict(self.facts)

    def __call__(self, *key: Any) -> Node:
        kind, value = self._facts.get(key, ("multiple of", 1))
        low, high = _LIMITS[key[0]]
        if kind == "equals":
            return const(value)
        if kind == "same as":
            return self(*value)
        if kind == "at least":
            return node(Op.ARG, INDEX, attr=key, limits=(value, high))
        return node(Op.ARG, INDEX, attr=key, limits=(low, high)) // int(value) * int(value)

    @cached_property
    def settings(self) -> dict[Key, int]:
        """The values of the settings that the code is specialised for."""
        return {key: value for key, (_, value) in self.facts if is_setting(key)}

    def specialiser(self) -> Callable[[Node], Node]:
        """Gives a function that puts the known settings into an expression as constants."""

        def rule(old: Node, args: tuple[Node, ...]) -> Node:
            if (key := setting_key(old)) in self.settings:
                return const(self.settings[key], old.type)
            return old if args == old.args else remake(old, args)

        return Rewriter(rule) if self.settings else lambda value: value

    def bind(self, old: Node, args: Sequence[Node]) -> Node:
        """The rewrite rule that puts a call's numbers for Params and sizes, and simplifies the rest."""
        if old.op == Op.PARAM:
            return self.parameter(old.ref)
        if old.op != Op.SIZE:
            return remake(old, args)
        (part, dimension), name = old.attr, old.ref.name
        if part == "extent" and isinstance(old.ref, Stage):
            part = "buffer_extent"
        return cast(I32, self(part, name, 0, dimension) if part == "stride" else self(part, name, dimension))

    def decide(self, condition: Node) -> Node:
        """Simplifies a condition on Params and sizes by these facts, to TRUE or FALSE if they settle it."""
        by_settings = self.specialiser()(Rewriter(Arguments().bind)(condition))
        return by_settings if is_const(by_settings) else self.specialiser()(Rewriter(self.bind)(condition))

    def estimate(self, name: str, dimension: int) -> int | None:
        fact = self._facts.get(("estimate", name, dimension))
        return fact[1] if fact else None

    def parameter(self, parameter: Parameter) -> Node:
        type = parameter.type
        low = type.low if parameter.min is None else parameter.min
        high = type.high if parameter.max is None else parameter.max
        known = math.isfinite(low) and math.isfinite(high)
        return node(Op.ARG, type, attr=("param", parameter.name), limits=(low, high) if known else None)
