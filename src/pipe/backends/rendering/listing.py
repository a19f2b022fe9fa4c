"""Collects the statements of a function, and folds each temporary that is used once into its use.

A temporary is folded only if no statement and no brace stands between it and its use. So nothing moves past a
store or a barrier, or into or out of a branch or a loop.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pipe.backends.rendering.expressions import OPERATORS, Assigned, Expression, Temporary
from pipe.backends.rendering.names import Namer, comment

COLUMNS = 110
_INDENT = "    "
_LONGEST_FOLDED = 100
"""Characters. A longer value is easier to read as a variable."""
_DEEPEST_FOLDED = 12
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|[(\[)\]]|(?<=[,;]) | (?=([-+*/%&|^?:<>=!]{1,2}) )')
"""A string, a bracket, or a space at which a line may break."""


def _wrapped(text: str, indent: str) -> list[str]:
    """Breaks a long statement after separators and before operators, preferring the outermost ones."""
    if len(indent) + len(text) <= COLUMNS:
        return [indent + text]
    depth, breaks = 0, []
    for found in _TOKEN.finditer(text):
        if found[0] != " ":
            depth += (found[0] in "([") - (found[0] in ")]")
        elif found[1] != "=":
            breaks.append((depth, OPERATORS[found[1]][0] if found[1] in OPERATORS else 0, -found.start()))
    lines, start, margin = [], 0, indent
    while len(text) - start > (room := max(COLUMNS - len(margin), COLUMNS // 2)):
        fitting = [each for each in breaks if start + room // 3 < -each[2] <= start + room]
        fitting = fitting or [each for each in breaks if -each[2] > start + room][:1]
        if not fitting:
            break
        end = -min(fitting)[2]
        lines.append(margin + text[start:end])
        start, margin = end + 1, indent + _INDENT
    return [*lines, margin + text[start:]]


class Listing:
    """The body of one function. Each variable's declaration starts with `qualifier`."""

    def __init__(self, namer: Namer, qualifier: str = "") -> None:
        self._namer, self._qualifier = namer, qualifier
        self._lines: list[str] = []
        self._pending: list[tuple[str, Expression | str]] = []
        """What has been added since `lines` was last called, each with its indent."""
        self._indent, self._run = _INDENT, 0

    def _use(self, value: Expression) -> None:
        for temporary in value.temporaries:
            temporary.uses += 1
            if temporary.run != self._run:
                temporary.is_pinned = True

    def define(self, type: str, value: Expression, describe: Callable[[], str]) -> Temporary:
        """Computes a value here. `describe` gives the label for its variable, if it needs one."""
        self._use(value)
        temporary = Temporary(type, value, describe, self._run)
        self._pending.append((self._indent, temporary))
        return temporary

    def statement(self, template: str, *operands: Expression) -> None:
        """Adds a line, with an operand for each `{}`. A line that has none is kept just as it is."""
        line = Expression(template, operands)
        self._use(line)
        self._pending.append((self._indent, line if operands else template))
        self._run += 1

    def declaration(self, line: str) -> None:
        """Adds a line that changes nothing, so that temporaries may be folded across it."""
        self._pending.append((self._indent, line))

    def comment(self, text: str) -> None:
        self.declaration(comment(text))

    @contextmanager
    def block(self, header: str, *operands: Expression) -> Iterator[None]:
        if header == "else":
            header = f"{self._pending.pop()[1]} else"
        self.statement(header + (" {{" if operands else " {"), *operands)
        outer, self._indent = self._indent, self._indent + _INDENT
        yield
        self._indent = outer
        self.statement("}")

    def text_of(self, value: Expression) -> str:
        """Returns an expression as text, and declares the variables that it needs."""
        self._use(value)
        self.lines()
        return str(value)

    def lines(self) -> list[str]:
        """Returns all the code so far, which settles whether each temporary so far is a variable."""
        for indent, entry in self._pending:
            if isinstance(entry, str):
                self._lines.append((indent + entry).rstrip())
            elif not isinstance(entry, Temporary):
                self._lines += _wrapped(str(entry), indent)
            elif not self._fold(entry):
                entry.template = self._namer(entry.role or entry.describe())
                entry.depth, entry.folded_length = 0, len(entry.template)
                declared = f"{self._qualifier}{entry.type} {entry.template}"
                self._lines += _wrapped(f"{declared} = {Assigned(entry.type, entry.value)};", indent)
        self._pending.clear()
        return self._lines

    @staticmethod
    def _fold(temporary: Temporary) -> bool:
        """Decides whether to fold a temporary. A mere copy of a variable is folded however often used."""
        value, length, depth = temporary.value, temporary.value.length, 0
        if temporary.is_pinned or (value.operands and (temporary.uses > 1 or temporary.is_conditional)):
            return False
        for operand in value.temporaries:
            length, depth = length + operand.folded_length, max(depth, operand.depth)
        temporary.folded_length, temporary.depth = length, depth + 1
        temporary.is_folded = length <= _LONGEST_FOLDED and depth < _DEEPEST_FOLDED
        return temporary.is_folded
