"""`Func.realize`: compiles and calls in one step. The arrays that filters were given are passed as inputs."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from pipe.backends.target import Target, as_target
from pipe.graph.inputs import Axes, check_axes
from pipe.graph.pipeline import snapshot
from pipe.lang.func import Func
from pipe.lang.recipes import Recipe
from pipe.runtime.builds.engine import Options
from pipe.runtime.executable import Executable, Schedule, TargetLike, compile, compile_snapshot

_MOST_EXECUTABLES = 64


def _compiled(
    func: Func, target: TargetLike, schedule: Schedule | None, strict: bool, axes: Axes | None = None
) -> Executable:
    pipeline = snapshot([func._stage], None if axes is None else check_axes(axes), binds_operands=True)
    any_size = any(image.is_operand for image in pipeline.inputs)
    options = Options(as_target(target), True, bool(strict), False, any_size=any_size)
    return compile_snapshot(pipeline, schedule, options)


@lru_cache(_MOST_EXECUTABLES)
def _compiled_once(recipe: Recipe, target: TargetLike, schedule: Schedule | None, strict: bool) -> Executable:
    return _compiled(recipe.define(), target, schedule, strict)


def realize(
    func: Func, target: TargetLike, schedule: Schedule | None, strict: bool, axes: Axes | None, **region: Any
) -> Any:
    """`region` is the call's `size`, `origin` and `out`."""
    if schedule == "tune":  # A tuned schedule is for these very sizes.
        return compile(func, target, schedule=schedule, strict=strict, axes=axes)(**region)
    # The cache must not keep a context of the caller's alive.
    is_shared = isinstance(target, str) or (isinstance(target, Target) and target.context is None)
    found = Recipe.of(func) if is_shared and axes is None else None
    if found is None:
        return _compiled(func, target, schedule, strict, axes)(**region)
    recipe, arrays = found
    run = _compiled_once(recipe, target, schedule, strict)
    return run(**{image.name: arrays[image.name] for image in run._pipeline.inputs}, **region)
