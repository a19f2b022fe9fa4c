"""Loops over whole images, as `pipe.iterate` makes them.

A pipeline with a loop is still a graph without cycles, in which the step appears once. A few stages have a
`role` in the loop, and the host runs the stages between them again and again:

- A "state" is defined as a copy of the start. Before each step it takes over the values of its "next".
- A "next" is what the step gives for a state. It is always computed over the state's whole bounds.
- The "counter" has no dimensions, and its value is the number of the step. Its definition holds the count.
- The loop goes on only while some point of its "flags" is true, if it has any. Flags with an update
  tell, for runs of rows, whether the one stage that they read is true anywhere.
- A "last" is a "next" once the loop has ended, and the only way out of the loop. It holds the `Iteration`.
  It is defined as a copy, but is never computed, since it shares the other's memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pipe.errors import DefinitionError
from pipe.ir.node import Node

if TYPE_CHECKING:
    from pipe.graph.stage import Stage

Role = Literal["state", "next", "counter", "flags", "last"]


@dataclass(frozen=True)
class Iteration:
    """One loop. All of its "last" stages hold equal records."""

    name: str
    location: str
    times: Node
    """The most steps."""
    states: tuple[Stage, ...]
    nexts: tuple[Stage, ...]
    counter: Stage | None
    flags: tuple[Stage, ...] = ()
    is_absorbing: bool = False
    """Whether steps change nothing once the flags are clear, so that these need not be seen after each."""
    margins: tuple[Node, ...] = ()
    """If given, the loop covers only what is needed of it, and this much more to each side in each dimension.

    Reads of the state are then clamped to that window. The margins must outlast the errors that creep in.
    """
    number: int = field(default=0, compare=False)
    """Which of the `nexts` the holder of this record stands for."""

    @property
    def parts(self) -> tuple[Stage, ...]:
        """The stages that the loop runs, whether or not anything reads them."""
        return (*self.states, *self.nexts, *self.flags)

    @property
    def label(self) -> str:
        """Starts an error message."""
        return f"{self.location}: " * bool(self.location) + f"the loop {self.name!r}"

    def copied(self, copies: Mapping[Any, Any], change: Callable[[Node], Node]) -> Iteration:
        """Gives the same loop over other stages. It loses a counter that has no copy."""
        return replace(
            self,
            times=change(self.times),
            states=tuple(copies[stage] for stage in self.states),
            nexts=tuple(copies[stage] for stage in self.nexts),
            counter=copies.get(self.counter),
            flags=tuple(copies[stage] for stage in self.flags),
            margins=tuple(map(change, self.margins)),
        )


class LoopBody(NamedTuple):
    """What a loop repeats: the stages of its step, and then those that only its flags need."""

    loop: Iteration
    step: Sequence[Stage | LoopBody]
    test: Sequence[Stage | LoopBody]


def loops_of(stages: Sequence[Stage]) -> list[Iteration]:
    """Lists the loops among some sorted stages. A loop comes before any that is around it."""
    return list({stage.iteration: None for stage in stages if stage.iteration})


def _varies_with(stages: Sequence[Stage], loops: Sequence[Iteration]) -> dict[Any, set[Iteration]]:
    """Gives, for each stage, the loops from one of whose steps to the next it may change."""
    states: dict[Any, set[Iteration]] = {state: {loop} for loop in loops for state in loop.states}
    own = {part: {loop} for loop in loops for part in (*loop.nexts, *loop.flags, loop.counter)}
    found: dict[Any, set[Iteration]] = {}
    for stage in stages:
        parts = (table.get(source, ()) for source in stage.sources() for table in (found, states))
        found[stage] = own.get(stage, set()).union(*parts) - {stage.iteration}
    return found


def enclosing_loops(stages: Sequence[Stage]) -> dict[Stage, Iteration]:
    """Gives the innermost loop around each stage that is in one. A state is filled just before its loop."""
    loops = loops_of(stages)
    varies = _varies_with(stages, loops) if loops else {}
    varies |= {state: varies[last] for last in stages if last.iteration for state in last.iteration.states}
    return {stage: min(found, key=loops.index) for stage, found in varies.items() if found}


def run_order(stages: Sequence[Stage]) -> list[Stage | LoopBody]:
    """Arranges sorted stages in the order in which they run, with the body of each loop kept together."""
    from pipe.graph.pipeline import producers_first

    around = enclosing_loops(stages)

    def inside(loop: Iteration | None) -> Iterator[Stage | LoopBody]:
        begun = set()
        for stage in (each for each in stages if around.get(each) == loop):
            if stage.iteration and stage.iteration not in begun:
                begun.add(stage.iteration)
                yield body_of(stage.iteration)
            yield stage

    def body_of(loop: Iteration) -> LoopBody:
        needed = set(producers_first(loop.nexts, lambda stage: stage.sources()))
        step: list[Stage | LoopBody] = []
        test: list[Stage | LoopBody] = []
        for item in inside(loop):
            is_step = (item.loop.states[0] if isinstance(item, LoopBody) else item) in needed
            (step if is_step else test).append(item)
        return LoopBody(loop, step, test)

    return list(inside(None))


def refuse_leaks(stages: Sequence[Stage], outputs: Sequence[Stage]) -> None:
    """Raises a DefinitionError if an output needs something of a loop's step other than its result."""
    if not any(stage.role for stage in stages):
        return
    loops = loops_of(stages)
    varies, known = _varies_with(stages, loops), {p for loop in loops for p in (*loop.parts, loop.counter)}
    strays = [stage for stage in stages if stage.role and not stage.iteration and stage not in known]
    for stage in (*(output for output in outputs if output.role or varies[output]), *strays):
        raise DefinitionError(
            f"{stage.definitions[0].location}: {stage.name!r} changes from step to step of a pipe.iterate, "
            "so it has no value outside that loop; use what iterate gives, and make whatever else you need "
            "part of the state"
        )
