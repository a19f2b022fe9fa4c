"""A schedule as plain data: the directives that were added to a pipeline, in order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pipe.errors import PipeError, ScheduleError
from pipe.graph.inputs import Image
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Source, Stage
from pipe.lang.func import Func, wrapper_of
from pipe.lang.storage_directives import MemoryType
from pipe.schedule.directives import DIRECTIVES, Effect, has_effect

ScheduleStep = dict[str, Any]
"""One directive as JSON. Tuned schedules are stored in this form, which docs/scheduling.md describes."""


def _plain(value: Any) -> Any:
    if isinstance(value, Stage | Image):
        return {"stage": value.name}
    if isinstance(value, MemoryType):
        return {"memory": value.name}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if isinstance(value, str) else int(value)


def added_steps(original: Pipeline, scheduled: Pipeline) -> list[ScheduleStep]:
    """Lists the directives that `scheduled` has and `original` has not."""
    own = {directive.serial for stage in original.stages for directive in stage.directives}
    added = [(stage, d) for stage in scheduled.stages for d in stage.directives if d.serial not in own]
    steps = []
    for stage, directive in sorted(added, key=lambda pair: pair[1].serial):
        args = _plain(directive.args)
        subject = args.pop(0) if directive.method == "in_" else _plain(stage)
        step = subject | {"update": directive.update, "directive": directive.method, "args": args}
        made = directive.result
        step["gives"] = [each.name for each in made] if isinstance(made, list) else made and made.name
        steps.append({key: value for key, value in step.items() if value is not None})
    return steps


def _take(step: ScheduleStep, sources: dict[str, Source]) -> None:
    def argument(value: Any) -> Any:
        if isinstance(value, dict):
            return MemoryType[value["memory"]] if "memory" in value else func(sources[value["stage"]])
        return list(map(argument, value)) if isinstance(value, list) else value

    def func(source: Source) -> Func:
        if not isinstance(source, Stage):
            raise ScheduleError(f"{source.name!r} is an image")
        return Func._of(source)

    source, method, args = sources[step["stage"]], step["directive"], argument(step["args"])
    if method not in DIRECTIVES:
        raise ScheduleError("there is no such directive")
    if method == "in_":
        result = wrapper_of(source, args[0] if args else None)
    else:
        subject = func(source).update(step["update"]) if "update" in step else func(source)
        result = getattr(subject, method)(*args)
    if has_effect(method, Effect.MAKES_FUNCS):
        names = step["gives"]
        for made, name in zip(result, names, strict=True) if isinstance(result, list) else [(result, names)]:
            made._stage.name = str(name)
            sources[str(name)] = made._stage


def with_steps(pipeline: Pipeline, steps: Sequence[ScheduleStep]) -> Pipeline:
    """Copies a pipeline and applies more directives.

    Raises a ScheduleError if one is malformed or illegal.
    """
    copy = pipeline.copy()
    sources: dict[str, Source] = {image.name: image for image in copy.images}
    sources |= {stage.name: stage for stage in copy.stages}
    for step in steps:
        try:
            _take(step, sources)
        except (PipeError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise ScheduleError(f"the step {step!r} cannot be taken: {error}") from error
    return copy.copy()
