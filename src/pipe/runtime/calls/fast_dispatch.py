"""Skips the look-up of a call's plan, where its arrays are just like those of the call before."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from numpy import ndarray

from pipe.backends.host_memory import maker_like
from pipe.runtime.executor import Executor, SoleLaunch

_MOST_SECONDS = 0.002
"""A longer call gains nothing to speak of."""

FastDispatch = Callable[[Sequence[Any], Sequence[Any], Any], Sequence[Any] | None]
"""Takes a call's images, Params' values and `out`. It gives the results, or None if they do not suit it."""


def fast_dispatch(executor: Any, inputs: list[Any], results: list[Any], has_out: bool) -> FastDispatch | None:
    """One for calls like the one that has just been made on these arrays, if there can be one."""
    if not isinstance(executor, Executor):
        return None
    if executor.sole is not None:
        return _on_cpu(executor.sole, inputs, results, has_out)
    # The only host arrays that it allows are constant tables, which never change.
    tables = [image.data for image in executor.plan.binding.pipeline.images]
    if all(hasattr(each, "_maker") or each is table for each, table in zip(inputs, tables)) and all(
        hasattr(each, "_maker") for each in results
    ):
        return _on_device(executor, inputs, results, has_out)
    return None


def _on_cpu(sole: SoleLaunch, inputs: list[Any], like: list[Any], has_out: bool) -> FastDispatch | None:
    from pipe.backends.cpu.driver.trampoline import Trampoline, is_possible

    launch, slots, places = sole
    if launch.seconds > _MOST_SECONDS or not is_possible() or any(result.size == 0 for result in like):
        return None
    trampoline, makers = Trampoline(launch, inputs + like, len(inputs), slots), [*map(maker_like, like)]
    enter, table, pack = trampoline.enter, trampoline.table, trampoline.pack

    def run(images: Sequence[Any], values: Sequence[Any], out: Any, _kept: object = trampoline) -> Any:
        if out is None:
            if has_out:
                return None
            results = (*map(operator.call, makers),)
        else:
            results = (
                (out,) if out.__class__ is ndarray else tuple(out) if out.__class__ in (list, tuple) else ()
            )
            if not has_out or len(results) != len(makers):
                return None
        if places:
            call = pack(*map(id, images), *map(id, results), *map(values.__getitem__, places))
        elif len(images) == 1 == len(results):  # The usual case is worth its own line.
            call = pack(id(images[0]), id(results[0]))
        else:
            call = pack(*map(id, images), *map(id, results))
        return None if enter(call, table) else results

    return run


def _on_device(executor: Executor, inputs: list[Any], like: list[Any], has_out: bool) -> FastDispatch:
    names, adopt = executor.plan.binding.pipeline.images, like[0]._device.backend.adopt
    input_forms = [
        (i, each._form, f"input {names[i].name!r}")
        for i, each in enumerate(inputs)
        if each.__class__ is not ndarray
    ]
    forms, makers = [each._form for each in like], [] if has_out else [each._maker() for each in like]
    replay = executor.plan.replay

    def run(images: Sequence[Any], values: Sequence[Any], out: Any) -> Any:
        if (out is None) is has_out:
            return None
        results: Sequence[Any] = (
            (*map(operator.call, makers),)
            if out is None
            else out
            if out.__class__ in (list, tuple)
            else (out,)
        )
        if len(results) != len(forms):
            return None
        if replay((*images, *results), values):
            return results
        arrays, seen = [*images], []
        for i, form, what in input_forms:
            if not hasattr(arrays[i], "_form"):
                arrays[i] = adopt(arrays[i], what)
            if arrays[i] is None or arrays[i]._form != form:
                return None
            seen.append(arrays[i])
        for each, form in zip(results, forms):
            if not hasattr(each, "_form") and ((each := adopt(each, "out")) is None or each._is_read_only()):
                return None
            if has_out and (each._form != form or any(map(each._overlaps, seen))):
                return None
            arrays.append(each)
            seen.append(each)
        executor.run(arrays, values)
        return results

    return run
