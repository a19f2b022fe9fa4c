"""Halide's directives that change nothing here. Each is noted, so that `explain()` can say so."""

from __future__ import annotations

import enum
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

_Self = TypeVar("_Self", bound="Hinted")


class Partition(enum.Enum):
    """Halide's choices for splitting a loop's edges from its interior."""

    Auto = enum.auto()
    Never = enum.auto()
    Always = enum.auto()


class PrefetchBoundStrategy(enum.Enum):
    """Halide's choices for a prefetch beyond an image."""

    Clamp = enum.auto()
    GuardWithIf = enum.auto()
    NonFaulting = enum.auto()


class LoopAlignStrategy(enum.Enum):
    """Halide's choices for lining up the loops of `compute_with`."""

    AlignStart = enum.auto()
    AlignEnd = enum.auto()
    NoAlign = enum.auto()
    Auto = enum.auto()


def _written(argument: Any) -> str:
    if isinstance(argument, list | tuple):
        return f"[{', '.join(map(_written, argument))}]"
    if isinstance(argument, enum.Enum):
        return str(argument)
    is_named = callable(getattr(argument, "name", None))
    return str(argument.name()) if is_named else repr(argument)


def call_text(method: str, *args: Any, **named: Any) -> str:
    """Prints a method's call much as the user wrote it."""
    arguments = [*map(_written, args), *(f"{name}={_written(value)}" for name, value in named.items())]
    return f".{method}({', '.join(arguments)})"


class Hinted:
    """Something that takes directives, of which some have no effect."""

    @abstractmethod
    def _note(self, call: str) -> None:
        """Records the text of a call that had no effect."""


def hint(name: str, reason: str) -> Callable[..., Any]:
    """Makes a method that accepts any arguments, and only notes that it was called."""

    def method(self: _Self, *args: Any, **named: Any) -> _Self:
        self._note(f"{call_text(name, *args, **named)}: {reason}")
        return self

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"Accepted for Halide's sake. It has no effect: {reason}."
    return method


_PARTITIONED = "loops are partitioned wherever that removes a test"
_ALLOCATED = "the compiler sizes and places each allocation"
_TAILS = "every size works, so no region is rounded up"


class LoopHints(Hinted):
    """The hints of a Func or an update."""

    compute_with = hint("compute_with", "each Func has its own loops; a Tuple computes values together")
    prefetch = hint("prefetch", "the compiler adds its own prefetches")
    partition = hint("partition", _PARTITIONED)
    always_partition = hint("always_partition", _PARTITIONED)
    always_partition_all = hint("always_partition_all", _PARTITIONED)
    never_partition = hint("never_partition", _PARTITIONED)
    never_partition_all = hint("never_partition_all", _PARTITIONED)


class FuncHints(Hinted):
    """The hints of a whole Func."""

    align_bounds = hint("align_bounds", _TAILS)
    align_extent = hint("align_extent", _TAILS)
    align_storage = hint("align_storage", "rows are always aligned")
    bound_storage = hint("bound_storage", _ALLOCATED)
    hoist_storage = hint("hoist_storage", _ALLOCATED)
    hoist_storage_root = hint("hoist_storage_root", _ALLOCATED)
    ring_buffer = hint("ring_buffer", "a producer runs in its consumer's thread")
    async_ = hint("async_", "a producer runs in its consumer's thread")
    memoize = hint("memoize", "each call computes every stage afresh")
