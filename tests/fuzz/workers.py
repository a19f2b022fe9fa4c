"""Runs cases in another process, so that a crash or a hang costs one case."""

import multiprocessing
import re
from dataclasses import dataclass, replace

from tests.fuzz.case import Case
from tests.fuzz.checking import Outcome, check, failure
from tests.fuzz.families import any_case
from tests.fuzz.shrinking import without

_CALLS_PER_PROCESS = 1000  # compiled code is never unloaded


def _serve(connection):
    while True:
        try:
            function, args = connection.recv()
        except EOFError:
            return
        try:
            connection.send(function(*args))
        except Exception as error:
            connection.send(failure(error, "generating: "))


@dataclass(frozen=True)
class Result:
    seed: int
    case: Case | None
    outcome: Outcome
    refusals: tuple[str, ...] = ()


def _blamed(directives, message):
    """The directive most likely to have caused a ScheduleError."""
    words = set(re.findall(r"\w+", message))

    def score(i):
        owner, method = re.match(r"(.*)\.(\w+)\(", directives[i]).groups()
        places = method in ("compute_at", "store_at", "store_root", "fold_storage", "store_in")
        return 2 * bool(words & set(re.findall(r"\b[a-z]+\d+\b", owner))) + 2 * (method in words) + places, i

    return max((i for i, line in enumerate(directives) if " = " not in line), key=score, default=-1)


class Worker:
    def __init__(self, timeout=60):
        self._timeout, self._process, self._calls = timeout, None, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def _stop(self):
        if self._process:
            self._process.kill()
            self._process.join()
            self._connection.close()
        self._process, self._calls = None, 0

    def _call(self, function, *args):
        if self._calls >= _CALLS_PER_PROCESS:
            self._stop()
        if not self._process:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        self._calls += 1
        try:
            self._connection.send((function, args))
            if self._connection.poll(self._timeout):
                return self._connection.recv()
            outcome = Outcome("hang", f"no answer in {self._timeout} s")
        except (EOFError, OSError):
            self._process.join()
            outcome = Outcome("crash", f"exit code {self._process.exitcode}")
        self._stop()
        return outcome

    def check(self, case):
        outcome = self._call(check, case)
        if outcome.failed:  # A kernel's fault may have ruined the driver's context for the next case.
            self._stop()
        return outcome

    def run(self, seed, target, family=None):
        """Generates a case and checks it, dropping directives for as long as the compiler refuses them."""
        case, refusals = self._call(any_case, seed, target, family), []
        if isinstance(case, Outcome):
            return Result(seed, None, case)
        while (outcome := self.check(case)).kind == "refused":
            refusals.append(outcome.detail)
            blamed = _blamed(case.directives, outcome.detail) % len(case.directives)
            case = replace(case, directives=without(case.directives, blamed))
        return Result(seed, case, outcome, tuple(refusals))
