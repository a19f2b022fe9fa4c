"""The types and the memory in which stages are stored. The schedulers and the lowering must agree on them."""

from __future__ import annotations

from collections.abc import Sequence

from pipe.graph.stage import Stage
from pipe.ir.ranges import narrowest
from pipe.ir.types import U8, Type


def stored_type(type: Type) -> Type:
    return U8 if type.is_bool() else type


def stored_types(stage: Stage) -> list[Type]:
    """Gives the types in which an intermediate stage's values are stored: the narrowest that hold them."""
    is_known = stage.kind == "map" and not stage.is_opaque
    types = [narrowest(v.type, v.range) if is_known else v.type for v in stage.definitions[0].values]
    return list(map(stored_type, types))


def share_memory(lives: Sequence[tuple[Type, int, int]]) -> list[int]:
    """Lets arrays whose lifetimes do not overlap share memory.

    Each is given as its type, its first use and its last, sorted by first use. The result has, for each, the
    index of the array whose memory it takes.
    """
    busy_until: dict[int, int] = {}
    homes = []
    for i, (type, first, last) in enumerate(lives):
        homes.append(next((j for j, end in busy_until.items() if lives[j][0] is type and end < first), i))
        busy_until[homes[-1]] = last
    return homes
