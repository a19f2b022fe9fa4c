"""Implicit Vars: the placeholder `_` stands for `_0`, `_1` and so on, one for each dimension left."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from pipe.errors import DefinitionError
from pipe.ir.node import Node
from pipe.lang.expr import Var

_ = Var("_")
_0, _1, _2, _3, _4, _5, _6, _7, _8, _9 = map(Var.implicit, range(10))


def listed(indices: Any) -> list[Any]:
    return list(indices) if isinstance(indices, tuple | list) else [indices]


def has_placeholder(indices: Any) -> bool:
    return any(index is _ for index in listed(indices))


def expanded(indices: Any, count: int) -> list[Any]:
    """Lists some indices, with `count` implicit Vars in place of `_` if it is among them."""
    given = listed(indices)
    places = [i for i, index in enumerate(given) if index is _]
    if len(places) > 1:
        raise DefinitionError(
            "`_` stands for all of the other dimensions, so it can be only one of the indices"
        )
    for place in places:
        given[place : place + 1] = map(Var.implicit, range(count))
    return given


def implicit_count(values: Iterable[Node]) -> int:
    """Counts the implicit Vars that a definition of these values needs."""
    names = (name for value in values for name in value.free if isinstance(name, str))
    return max((int(name[1:]) + 1 for name in names if re.fullmatch("_[0-9]{1,2}", name)), default=0)
