"""Runs one case in this process."""

import io
import re
import traceback
import warnings
from contextlib import redirect_stdout
from dataclasses import dataclass

import numpy as np

import pipe
from tests.fuzz.case import HELPERS


@dataclass(frozen=True)
class Outcome:
    """`kind` is "agrees", "refused" (the schedule), "undefined" (by Halide), or a kind of failure."""

    kind: str
    detail: str = ""
    devices: frozenset[str] = frozenset()

    @property
    def failed(self):
        return self.kind not in ("agrees", "refused", "undefined")


def define(case):
    """The variables of the case's program, once its algorithm is defined."""
    names = {"np": np, "pipe": pipe, **HELPERS}
    exec(case.algorithm(), names)
    return names


def failure(error, prefix=""):
    """Errors of one type from one function count as one kind."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if re.search(r"[\\/]pipe[\\/]", frame.filename)]
    if isinstance(error, AssertionError) and not ours:
        return Outcome("mismatch", str(error)[:600])
    where = f" in {ours[-1].name}" if ours else ""
    return Outcome(
        f"{prefix}{type(error).__name__}{where}", "".join(traceback.format_exception(error, limit=-4))
    )


def check(case):
    with np.errstate(), np.printoptions():  # The case may change them.
        return _check(case)


def _check(case):
    is_by_hand = not all("set_estimates" in line for line in case.directives)
    try:
        names = define(case)
        exec(case.expectation(), names)
    except Exception as error:
        return failure(error, "reference: ")
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings():  # Halide prints its own
            warnings.filterwarnings("ignore", ".* is marked for the GPU, but")
            exec(case.trial(), names)
    except pipe.ScheduleError as error:
        is_the_schedulers = re.match(r".*\.py:\d+: ", str(error))  # The case's own lines are in "<string>".
        return Outcome("refused", str(error)) if is_by_hand and not is_the_schedulers else failure(error)
    except pipe.LimitError as error:
        is_unrolled = is_by_hand and "unroll by a smaller factor" in str(error)
        return Outcome("refused", str(error)) if is_unrolled else failure(error)
    except KeyError as error:
        is_own = traceback.extract_tb(error.__traceback__)[-1].filename == "<string>"
        is_orphan = is_own and any(f"[{error}]" in line for line in case.directives)
        return (
            Outcome("refused", f"the directive that made {error} was dropped")
            if is_orphan
            else failure(error)
        )
    except Exception as error:
        return Outcome("undefined", str(error)) if type(error).__name__ == "HalideError" else failure(error)
    placement = {} if case.target == "halide" else names["run"].placement
    is_on_the_cpu = case.target in ("cuda", "opencl") and "cpu" in placement.values()
    if is_on_the_cpu and not is_by_hand and "falls back" not in names["run"].explain():
        return Outcome("silent fallback", names["run"].explain())
    return Outcome("agrees", devices=frozenset(placement.values()))
