"""The directives that say where a Func is computed and how it is stored."""

from __future__ import annotations

import enum
import math
from typing import Any, Self

from pipe.errors import ScheduleError
from pipe.graph.stage import Level
from pipe.ir.ops import Op
from pipe.lang.expr import number
from pipe.lang.halide.hints import FuncHints
from pipe.lang.loop_directives import LoopDirectives, LoopVar, name_of
from pipe.limits import RING_PLACES


class MemoryType(enum.Enum):
    """Where `store_in` keeps a Func."""

    Auto = enum.auto()
    Heap = enum.auto()
    Stack = enum.auto()
    Register = enum.auto()
    GPUShared = enum.auto()
    GPUTexture = enum.auto()
    LockedCache = enum.auto()
    VTCM = enum.auto()


class StorageDirectives(LoopDirectives, FuncHints):
    def _dimension(self, var: Any) -> int:
        self._nest  # noqa: B018 (raises if there is no definition)
        if name_of(var) not in self._stage.vars:
            choices = ", ".join(self._stage.vars) or "none"
            raise ScheduleError(
                f"{self._label} has no dimension {name_of(var)!r}; its dimensions are: {choices}"
            )
        return self._stage.vars.index(name_of(var))

    def _level(self, method: str, consumer: Any, var: LoopVar) -> Level:
        if not isinstance(consumer, StorageDirectives) or consumer._stage is self._stage:
            raise ScheduleError(
                f"{self._label}.{method} takes a Func that reads {self._label}, and one of its loops"
            )
        level = Level(consumer._stage, name_of(var))
        self._record(method, *level)
        return level

    def compute_root(self) -> Self:
        """Computes all that is needed of this Func once, before its consumers."""
        self._stage.compute = "root"
        return self._record("compute_root")

    def compute_inline(self) -> Self:
        """Computes this Func wherever it is read, and stores nothing."""
        self._stage.compute = "inline"
        return self._record("compute_inline")

    def compute_at(self, consumer: Any, var: LoopVar) -> Self:
        """Computes what each iteration of a consumer's loop needs, at the start of that iteration."""
        self._stage.compute = self._level("compute_at", consumer, var)
        return self

    def store_root(self) -> Self:
        """Keeps the values across all of the consumers' loops, so that none is computed twice in a row."""
        self._stage.store = "root"
        return self._record("store_root")

    def store_at(self, consumer: Any, var: LoopVar) -> Self:
        """Keeps the values for an iteration of a loop outside that of `compute_at`: a sliding window."""
        self._stage.store = self._level("store_at", consumer, var)
        return self

    def store_in(self, memory: MemoryType) -> Self:
        if not isinstance(memory, MemoryType):
            raise ScheduleError(f"store_in takes one of: {', '.join(f'pipe.{each}' for each in MemoryType)}")
        self._stage.memory = memory.name
        return self._record("store_in", memory)

    def reorder_storage(self, *variables: Any) -> Self:
        """Orders these dimensions among themselves in memory, innermost first."""
        given = [var for each in variables for var in (each if isinstance(each, list | tuple) else [each])]
        chosen = [self._dimension(var) for var in given]
        if len(set(chosen)) < len(chosen):
            raise ScheduleError(f"reorder_storage of {self._label} names a dimension twice")
        remaining = iter(chosen)
        before = self._stage.storage_order or range(self._stage.dimensions)
        self._stage.storage_order = tuple(next(remaining) if dim in chosen else dim for dim in before)
        return self._record("reorder_storage", *given)

    def fold_storage(self, var: LoopVar, extent: int, fold_forward: bool = True) -> Self:
        """Stores a dimension as a circular buffer of `extent` elements."""
        places = number(extent)
        if not isinstance(places, int) or places < 1:
            raise ScheduleError(f"fold_storage takes a whole number of 1 or more, not {extent!r}")
        folds = self._stage.folds | {self._dimension(var): places}
        RING_PLACES.check(math.prod(folds.values()), self._label)
        self._stage.folds = folds
        return self._record("fold_storage", var, places)

    def glsl(self, x: LoopVar | None = None, y: LoopVar | None = None, c: LoopVar | None = None) -> Self:
        """Marks this Func for the GPU as one pass over x and y that computes its 1 to 4 channels together.

        With no Vars, it marks a Func of any number of dimensions.
        """
        given = [self._dimension(var) for var in (x, y, c) if var is not None]
        self._nest  # noqa: B018 (raises if there is no definition)
        if given and given != list(range(self._stage.dimensions)):
            raise ScheduleError(
                f"glsl takes no Vars, or all of those of {self._label}, "
                f"in order: {', '.join(self._stage.vars)}"
            )
        if c is not None:
            bound = self._stage.bounds.get(2)
            if bound is None or any(end.op != Op.CONST for end in bound) or not 1 <= bound[1].attr <= 4:
                raise ScheduleError(
                    f"glsl needs to know that {self._label} has 1 to 4 channels; "
                    f"first add {self._label}.bound({name_of(c)}, 0, 3)"
                )
        self._stage.shader = True
        return self._record("glsl", x, y, c)
