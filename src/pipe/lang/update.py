"""The schedule of one update definition."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pipe.errors import ScheduleError
from pipe.graph.loops import Fuse, Split
from pipe.graph.reduction import factor
from pipe.graph.stage import Stage
from pipe.lang.loop_directives import LoopDirectives, name_of

if TYPE_CHECKING:
    from pipe.lang.func import Func


class Update(LoopDirectives):
    """What `Func.update(i)` gives."""

    def __init__(self, stage: Stage, number: int) -> None:
        self._stage, self._number = stage, number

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
        partial = factor(self._stage, self._number, {self._find(self._nest, r).id: u for r, u in pairs})
        self._record("rfactor", pairs, result=partial)
        return Func._of(partial)

    def _check_factoring(self, pairs: list[tuple[str, str]]) -> None:
        nest, reduction = self._nest, self._reduction()
        if reduction is None:
            raise ScheduleError(
                f"rfactor needs {self._label} to be associative: its old value combined with something by "
                "one of + - * min max & | ^, or an argmin or argmax"
            )
        rvars = [loop.name for loop in nest.loops if loop.reduces]
        kept = [self._find(nest, r).name for r, _ in pairs]
        if not set(kept) <= set(rvars) or len(set(kept)) < len(kept):
            raise ScheduleError(
                f"rfactor takes distinct RVars of {self._label}: {', '.join(rvars) or 'it has none'}"
            )
        if reduction.ops is None and set(kept) != set(rvars[len(rvars) - len(kept) :]):
            raise ScheduleError(
                f"the first of equal values wins in {self._label}, so keep its outermost RVar, {rvars[-1]!r}"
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
        return f"{self._stage.name}.update({self._number - 1})"
