"""The vars that tell a work-item where it is in its work-group."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pipe.ir.linear import combine
from pipe.ir.node import Node, var
from pipe.ir.types import INDEX

UNBOUNDED_THREADS = 1 << 20
"""A loop over work-items whose extent may reach this is taken to have no constant bound."""


def thread_index(axis: int) -> Node:
    """Gives the var that holds a work-item's local id along an axis. The renderer defines it."""
    return var(f" thread {axis}", INDEX, (0, UNBOUNDED_THREADS))


def work_item_number(threads: Sequence[int]) -> Node:
    """Gives a work-item's linear id within a work-group of this size."""
    return combine(
        (thread_index(axis), math.prod(threads[:axis])) for axis, size in enumerate(threads) if size > 1
    )
