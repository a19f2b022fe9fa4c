"""The schedule of one update definition."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pipe.analysis.recurrences import as_recurrence
from pipe.analysis.reductions import as_factorable, respelled
from pipe.errors import ScheduleError
from pipe.graph.loops import Fuse, Split
from pipe.graph.stage import Stage
from pipe.ir.node import Node
from pipe.lang.expr import number
from pipe.lang.loop_directives import LoopDirectives, LoopVar, name_of
from pipe.transforms.block_scan import block_scan
from pipe.transforms.peel import MOST_PEELED, can_peel, peel
from pipe.transforms.rfactor import rfactor
from pipe.transforms.separate import as_separation, in_blocks, separate

if TYPE_CHECKING:
    from pipe.lang.func import Func

_LONGEST_BLOCK = 1 << 16


class Update(LoopDirectives):
    """The schedule of one update of a Func, from `Func.update(i)`, or of one branch, from `specialize`."""

    def __init__(self, stage: Stage, number: int, branch: tuple[Node, ...] = ()) -> None:
        self._stage, self._number, self._branch = stage, number, branch

    def name(self) -> str:
        return self._label

    def _check_rewritable(self, method: str) -> None:
        """Checks that an update has nothing that would be lost if it were made into other definitions."""
        if self._nest.branches or self._branch:
            raise ScheduleError(
                f"{method} changes the definitions of {self._label}; call it before specialize"
            )
        if any(each.probes for each in self._stage.definitions[: self._number + 1]):
            raise ScheduleError(
                f"{method} would change the steps of {self._label}, which print or require watches; drop one"
            )

    def unscheduled(self) -> Update:
        """Accepted for Halide's sake; it changes nothing."""
        return self

    def rfactor(self, preserved: Any, var: Any = None) -> Func:
        """`rfactor(r, u)` or `rfactor([(r, u), ...])`: splits an associative update in two.

        The Func that is returned holds a partial result for each value of the RVar `r`, along its Var `u`,
        which is free to run in parallel. This update then merges them.
        """
        from pipe.lang.func import Func

        pairs = [(name_of(r), name_of(u)) for r, u in (preserved if var is None else [(preserved, var)])]
        self._check_factoring(pairs)
        partial = rfactor(self._stage, self._number, {self._find(self._nest, r).id: u for r, u in pairs})
        self._record("rfactor", pairs, result=partial)
        return Func._of(partial)

    def sum_in_doubles(self) -> Func:
        """Moves this update to a new Func, which is returned, and whose sums of Float(32) are Float(64).

        They are accurate in any order, so that Func's update may be `atomic`. This update then adds them on.
        """
        from pipe.lang.func import Func

        self._check_factoring([], "sum_in_doubles")
        partial = rfactor(self._stage, self._number, {}, widens=True)
        self._record("sum_in_doubles", result=partial)
        return Func._of(partial)

    def separate(self, var: LoopVar, size: int | None = None) -> Func:
        """Takes a window one axis at a time: this update keeps the RVar `var`, and a new Func has the others.

        That Func is returned. Each of its points serves all of the windows that overlap along `var`.
        With a `size`, `var` must be the only RVar. The new Func then has the runs of so many steps, and this
        update takes one run at a time. Any steps that are left over become another update.
        """
        from pipe.lang.func import Func

        self._check_rewritable("separate")
        loop = self._find(self._nest, var)
        found = as_separation(self._stage, self._number, loop.id) if loop.reduces else None
        if found is None:
            raise ScheduleError(
                f"separate needs {self._label} to be an unsplit reduction of one value with no where, whose "
                f"term uses {loop.name} only as an offset from one Var, or in a factor with no other RVar"
            )
        if size is None:
            part = separate(self._stage, self._number, found)
        else:
            if not isinstance(length := number(size), int) or not 2 <= length <= _LONGEST_BLOCK:
                raise ScheduleError(f"separate takes a whole number from 2 to {_LONGEST_BLOCK}, not {size!r}")
            if found.weights or len(self._stage.definitions[self._number].domain) > 1:
                raise ScheduleError(
                    f"separate takes a size only if {self._label} has one RVar and no weights"
                )
            part = in_blocks(self._stage, self._number, found, length)
        self._record("separate", var, size, result=part)
        return Func._of(part)

    def block_scan(self, size: int) -> list[Func]:
        """Cuts a scan into blocks of `size` points, which are free to run in parallel.

        It gives four new Funcs: this one's values before the scan, the scan's terms, the scan of each block
        by itself, and what each block starts from. This update and the definitions before it become one pure
        definition, which joins the last two.
        """
        from pipe.lang.func import Func

        self._check_rewritable("block_scan")
        length = number(size)
        if not isinstance(length, int) or not 2 <= length <= _LONGEST_BLOCK:
            raise ScheduleError(f"block_scan takes a whole number from 2 to {_LONGEST_BLOCK}, not {size!r}")
        if (scan := as_recurrence(self._stage, self._stage.definitions[self._number])) is None:
            raise ScheduleError(
                f"block_scan needs {self._label} to be an unsplit scan along one dimension, where each point "
                "is the one before it combined with something by one of + - * min max & | ^, or is a sum "
                "with a fixed multiple of it; run its pure Vars in parallel instead"
            )
        made = block_scan(self._stage, self._number, scan, length)
        self._record("block_scan", length, result=made)
        return list(map(Func._of, made))

    def peel(self, var: LoopVar) -> Func:
        """Makes each step of the outermost RVar an update of its own, and gives the Func that has them.

        Where a step reads only what earlier ones wrote, the RVars inside it are then free to run in parallel.
        """
        from pipe.lang.func import Func

        self._check_rewritable("peel")
        loop, update = self._find(self._nest, var), self._stage.definitions[self._number]
        if not can_peel(update) or loop.id != update.domain[-1].name:
            raise ScheduleError(
                f"peel takes the outermost RVar of {self._label}, if it has constant ends and 1 to "
                f"{MOST_PEELED} steps; call it before any other directive, or use unroll"
            )
        peel(self._stage, self._number)
        self._record("peel", var)
        return Func._of(self._stage)

    def _check_factoring(self, pairs: list[tuple[str, str]], directive: str = "rfactor") -> None:
        self._check_rewritable(directive)
        nest, update = self._nest, self._stage.definitions[self._number]
        reduction = as_factorable(self._stage, respelled(self._stage, update))
        if reduction is None:
            raise ScheduleError(
                f"{directive} needs {self._label} to be associative: its old value combined with something "
                "by one of + - * min max & | ^, or an argmin or argmax"
            )
        rvars = [loop.name for loop in nest.loops if loop.reduces]
        kept = [self._find(nest, r).name for r, _ in pairs]
        if not set(kept) <= set(rvars) or len(set(kept)) < len(kept):
            raise ScheduleError(
                f"rfactor takes distinct RVars of {self._label}: {', '.join(rvars) or 'it has none'}"
            )
        if reduction.ops is None and set(kept) != set(rvars[len(rvars) - len(kept) :]):
            raise ScheduleError(
                f"the first of equal values wins in {self._label}, or the last, so keep its outermost RVar, "
                f"{rvars[-1]!r}"
            )
        new = [u for _, u in pairs]
        for u in new:
            if u in self._stage.vars or nest.find(u) or nest.new_id(u) != u or new.count(u) > 1:
                raise ScheduleError(f"{self._label} already uses the name {u!r}; give rfactor a new Var")
        reducing = {axis.name for axis in self._stage.definitions[self._number].domain}
        for step in nest.steps:
            if isinstance(step, Split) and step.old in reducing:
                reducing |= {step.outer, step.inner}
            elif isinstance(step, Fuse) and reducing & {step.inner, step.outer}:
                if not reducing >= {step.inner, step.outer}:
                    raise ScheduleError(
                        f"{self._label} fuses an RVar with a Var; call rfactor before that fuse"
                    )
                reducing.add(step.fused)

    def __repr__(self) -> str:
        return self._label
