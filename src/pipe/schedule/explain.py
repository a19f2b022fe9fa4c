"""Tells where each stage runs and why, and writes the schedule as Python."""

from __future__ import annotations

import enum
import itertools
import keyword
from collections.abc import Mapping
from typing import Any

from pipe.graph.inputs import Image
from pipe.graph.iteration import Role, enclosing_loops
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Directive, Level, Source, Stage

_ROLES: dict[Role | None, str] = {
    "state": "the state of a loop, which is filled once and then swapped with each step's result",
    "next": "the result of a step",
    "counter": "a number that the host sets",
    "flags": "tells the host whether to go on",
    "last": "the result of a loop, where its last step left it",
}


def _variable(name: str) -> str:
    """Guesses the name of the user's Python variable for a Func or an image."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else "output"


def _argument(value: Any) -> str:
    if isinstance(value, Stage):
        return f"stages[{value.name!r}]"
    if isinstance(value, Image):
        return _variable(value.name)
    if isinstance(value, list):
        return f"[{', '.join(map(_argument, value))}]"
    return (
        f"pipe.{value}"
        if isinstance(value, enum.Enum)
        else str(value)
        if hasattr(value, "dtype")
        else repr(value)
    )


def _ends_a_chain(directive: Directive) -> int | None:
    """Gives a unique key for a directive that renumbers the updates, so that no other is chained onto it."""
    return directive.serial if directive.method in ("peel", "block_scan") else None


def schedule_text(pipeline: Pipeline) -> list[str]:
    """Prints a pipeline's directives as lines of Python."""
    outputs = ", ".join(_variable(output.name) for output in pipeline.outputs)
    lines = [f"stages = pipe.stages({outputs if len(pipeline.outputs) == 1 else f'[{outputs}]'})"]
    given = sorted(
        ((stage, d) for stage in pipeline.stages for d in stage.directives), key=lambda pair: pair[1].serial
    )
    # Directives on one definition are chained, up to one that makes a new Func.
    for (stage, update, result, branch, _), run in itertools.groupby(
        given, lambda pair: (pair[0], pair[1].update, pair[1].result, pair[1].branch, _ends_a_chain(pair[1]))
    ):
        subject = _argument(stage) + ("" if update is None else f".update({update})") + branch
        for _, directive in run:
            args = list(map(_argument, directive.args))
            owner = args.pop(0) if directive.method in ("in_", "clone_in") else subject
            subject = f"{owner}.{directive.method}({', '.join(args)})"
        lines.append(f"{_argument(result)} = {subject}" if result else subject)
    return lines


def _as_directed(stage: Stage, place: str) -> str:
    if place == "inline":
        return "no directive stores it" if stage.compute is None else "as scheduled"
    if isinstance(stage.compute, Level):
        return f"in the loop {stage.compute.var} of {stage.compute.stage.name}, as scheduled"
    return "as scheduled" if stage.directives else "no directive says otherwise"


def _plain(text: str) -> str:
    return text if text.isprintable() else repr(text)


def explain(pipeline: Pipeline, placement: Mapping[str, str], reasons: Mapping[str, str]) -> str:
    """Prints a table of where each stage runs and why, as a Python comment, followed by the schedule."""
    width = max(len(_plain(name)) for name in ("stage", *placement))
    rows, around = [("stage", "where", "why")], enclosing_loops(pipeline.stages)
    for stage in pipeline.stages:
        place = placement[stage.name]
        why = reasons.get(stage.name) or _ROLES.get(stage.role) or _as_directed(stage, place)
        rows.append(
            (stage.name, place, f"in the loop {loop.name}: {why}" if (loop := around.get(stage)) else why)
        )
    table = [f"# {_plain(name):<{width}}  {place:<6}  {_plain(why)}" for name, place, why in rows]
    sources: list[Source] = [*pipeline.images, *pipeline.stages]
    table += [f"# no effect: {_plain(source.name + hint)}" for source in sources for hint in source.hints]
    return "\n".join([*table, "", *schedule_text(pipeline)])
