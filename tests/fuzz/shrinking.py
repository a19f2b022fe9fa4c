"""Makes a failing case smaller, for as long as it fails in the same way."""

import time
from dataclasses import replace

from tests.fuzz.case import Term
from tests.fuzz.expressions import constant


def without(items, i):
    return items[:i] + items[i + 1 :]


def _with(items, i, item):
    return (*items[:i], item, *items[i + 1 :])


def _descendants(root):
    for arg in root.args:
        yield arg
        yield from _descendants(arg)


def _simpler_terms(root):
    if root.type == "index":
        yield from (Term(text, (), "index") for text in ("0", "x", "y") if len(str(root)) > 1)
    elif root.type not in (None, "choice"):
        if len(str(root)) > len(str(one := constant(root.type, 1))):
            yield one
        yield from (inner for inner in _descendants(root) if inner.type == root.type)
    for i, arg in enumerate(root.args):
        yield from (replace(root, args=_with(root.args, i, simpler)) for simpler in _simpler_terms(arg))


def _simpler_cases(case):
    if case.directives:
        yield replace(case, directives=(), schedule="manual")
    for field, plain in {"calls_again": False, "threads": None, "is_state_odd": False, "way": ""}.items():
        if getattr(case, field):
            yield replace(case, **{field: plain})
    yield from (replace(case, changes=without(case.changes, i)) for i in range(len(case.changes)))
    for field in ("inputs", "outputs"):
        items = getattr(case, field)
        for i, item in enumerate(items):
            if item.layout:
                yield replace(case, **{field: _with(items, i, replace(item, layout=None))})
    for i in range(len(case.outputs) if len(case.outputs) > 1 else 0):
        yield replace(case, outputs=without(case.outputs, i))
    for i in reversed(range(len(case.directives))):
        yield replace(case, directives=without(case.directives, i), schedule=case.schedule or "manual")
    live = tuple(case.live())
    for i, statement in reversed(list(enumerate(live))):
        if statement.optional:
            yield replace(case, statements=without(live, i))
        for code in _simpler_terms(statement.code):
            yield replace(case, statements=_with(live, i, replace(statement, code=code)))
    for i, output in enumerate(() if case.exact else case.outputs):
        smaller = [_with(output.size, d, n // 2) for d, n in enumerate(output.size) if n > 1]
        simpler = [replace(output, size=size) for size in smaller]
        simpler += [replace(output, origin=(0,) * len(output.origin))] * any(output.origin)
        yield from (replace(case, outputs=_with(case.outputs, i, each)) for each in simpler)


def shrink(case, outcome, check, seconds):
    deadline, position, progressed = time.monotonic() + seconds, 0, False
    while time.monotonic() < deadline:
        candidates = list(_simpler_cases(case))
        if position >= len(candidates):
            if not progressed:
                break
            position, progressed = 0, False
        elif (result := check(candidates[position])).kind == outcome.kind:
            case, outcome, progressed = candidates[position], result, True
        else:
            position += 1
    return case, outcome
