"""Times the stages of a CPU kernel, with a copy of its code that reads the cycle counter between them."""

from __future__ import annotations

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pipe.backends.cpu import MARKER

_PART_OF_A_STAGE = re.compile(r"\.(update\(\d+\)|copy)$")


class Profiler:
    """Adds counters to a kernel. They are slots of 8 bytes in its `fixed` block, from the slot `first` on.

    A stage at the root has a counter of the time that passes while it is computed. That time is shared out
    by the other counters, which hold what all threads spent on it and on each stage within it.
    """

    def __init__(self, source: str, first: int) -> None:
        self._first, self._registers = first, itertools.count()
        self.counters: dict[tuple[str, ...], int] = {}
        """The number of each, by the root's name, and then the stage's unless it holds passing time."""
        functions = [self._function(text.split("\n")) for text in re.split(r"(?m)^(?=define )", source)]
        self.source = "".join(functions) + "declare i64 @llvm.readcyclecounter()\n"

    def _function(self, lines: Sequence[str]) -> str:
        """A function counts on its own stack, and adds that to the shared counters as it returns."""
        changes = {i: [*self._changes(line)] for i, line in enumerate(lines) if line.startswith(MARKER)}
        own = sorted({counter for found in changes.values() for counter, _ in found})
        code = []
        for i, line in enumerate(lines):
            if changes.get(i):
                code.append(f"  {(now := self._register())} = call i64 @llvm.readcyclecounter()")
            for counter, op in changes.get(i, ()):
                old, new = self._register(), self._register()
                code += [f"  {old} = load i64, ptr %ticks{counter}", f"  {new} = {op} i64 {old}, {now}"]
                code.append(f"  store i64 {new}, ptr %ticks{counter}")
            for counter in own if line == "  ret i32 0" else ():
                ticks, slot = self._register(), self._register()
                code.append(f"  {ticks} = load i64, ptr %ticks{counter}")
                code.append(f"  {slot} = getelementptr i64, ptr %fixed, i64 {self._first + counter}")
                code.append(f"  {self._register()} = atomicrmw add ptr {slot}, i64 {ticks} monotonic")
            code.append(line)
            for counter in own if line == "start:" else ():
                code += [f"  %ticks{counter} = alloca i64", f"  store i64 0, ptr %ticks{counter}"]
        return "\n".join(code)

    def _register(self) -> str:
        return f"%clock{next(self._registers)}"

    def _changes(self, marker: str) -> Iterator[tuple[int, str]]:
        """Yields the counters that stop at a marker, with "add", and those that start, with "sub"."""
        before, after, is_production = json.loads(marker.removeprefix(MARKER))
        for side, other, op in ((before, after, "add"), (after, before, "sub")):
            keys = [(side[0], side[-1])] if side else []
            for key in [*keys, (side[0],)] if side and is_production and not other else keys:
                yield self.counters.setdefault(key, len(self.counters)), op

    def shares(self, ticks: Sequence[int]) -> dict[str, float]:
        """Gives each stage's part of a call's time, in the order in which the stages are first finished."""
        counted = {key: max(ticks[number], 1) for key, number in self.counters.items()}
        roots = {key[0]: passed for key, passed in counted.items() if len(key) == 1}
        shares: dict[str, float] = defaultdict(float)
        for root, passed in roots.items():
            spent = {key[1]: n for key, n in counted.items() if key[0] == root and key[1:]}
            for name in sorted(spent, key=lambda name: name == root):
                stage = _PART_OF_A_STAGE.sub("", name) if name == root else name
                shares[stage] += passed / sum(roots.values()) * spent[name] / sum(spent.values())
        return shares
