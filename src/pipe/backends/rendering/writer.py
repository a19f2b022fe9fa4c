"""What the writers of C and of GLSL share: variables and their names, branches, loops and comments."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from pipe.backends.rendering.expressions import Expression, Temporary, infix, linear, literal
from pipe.backends.rendering.listing import COLUMNS, Listing
from pipe.backends.rendering.names import Namer, comment, noun
from pipe.backends.rendering.values import Values
from pipe.ir.linear import split_constant
from pipe.ir.node import Node, is_const
from pipe.ir.ops import Op
from pipe.lower.program import (
    Barrier,
    Block,
    Buffer,
    For,
    If,
    Let,
    Produce,
    Statement,
    Store,
    assigned,
    statements,
)


def binary(value: Node, args: Sequence[Expression]) -> Expression:
    """Spells an op that has an infix operator. A constant that is compared goes on the right."""
    symbol = value.op.info.infix
    assert symbol is not None, f"{value.op} has no spelling in this language"
    if value.op in (Op.LT, Op.LE) and is_const(value.args[0]):
        return infix(args[1], symbol.replace("<", ">"), args[0])
    return infix(args[0], symbol, args[1])


def stage_name(buffer: Buffer) -> str:
    """Returns a buffer's name without the number that tells the values of a Tuple apart."""
    return re.sub(r"\.\d+$", "", buffer.name)


def commented(declarations: Sequence[tuple[str, str]]) -> list[str]:
    """Joins each line of code to its comment, and lines the comments up."""
    column = min(max((len(code) for code, _ in declarations), default=0), COLUMNS // 2)
    return [f"{code:{column}}  {comment(text)}" for code, text in declarations]


def _stages(block: Block) -> list[str]:
    """Finds the stage that each statement helps to compute. It is "" if there are none or several."""
    found, stage = [], ""
    for statement in reversed(block):
        inner = [statement] if isinstance(statement, Store | Let) else list(statements((statement,)))
        if names := {stage_name(buffer) for buffer in {s.buffer for s in inner if isinstance(s, Store)}}:
            stage = names.pop() if len(names) == 1 else ""
        found.append(stage if isinstance(statement, Store | Let | For | If | Produce) else "")
        stage = "" if isinstance(statement, Barrier) else stage
    return found[::-1]


class Writer(ABC):
    """Writes legalized nodes and statements into a `Listing`. A subclass spells the types and ops."""

    def __init__(self, namer: Namer, qualifier: str = "") -> None:
        self._namer, self.code = namer, Listing(namer, qualifier)
        self._names: dict[object, Expression] = {}
        """What stands for each buffer, and for the name of each var and argument."""
        self._axes: dict[object, str] = {}
        """For the name of a loop's var, the Var that the loop runs along."""
        self._value = Values(self._write)
        self._stage = ""

    @abstractmethod
    def _write(self, value: Node, args: list[Expression]) -> Expression:
        """Computes one node from its operands."""

    @abstractmethod
    def _store(self, store: Store) -> None: ...

    @abstractmethod
    def _loop(self, loop: For) -> None: ...

    def _declare(self, key: object, label: str) -> str:
        """Names a buffer, a var or an argument."""
        name = self._namer(label)
        self._names[key] = literal(name)
        return name

    def _temporary(self, type: str, value: Node, expression: Expression) -> Temporary:
        return self.code.define(type, expression, partial(self._label, value, self._stage))

    def _label(self, value: Node, stage: str) -> str:
        """Chooses a label for a value from its op, its stage and the loops that it depends on."""
        while value.op in (Op.CAST, Op.REINTERPRET, Op.SHUFFLE) and len(value.args) == 1:
            value = value.args[0]
        if value.op == Op.LOAD:
            return str(value.ref.name)
        axes = {self._axes.get(each, "") for each in value.free if each in self._axes or type(each) is Buffer}
        axis = axes.pop() if len(axes) == 1 else ""
        if value.type.is_bool():
            return f"{axis} condition"
        if value.type.kind == "index" and not any(type(each) is Buffer for each in value.free):
            terms = zip(value.args, value.attr[0]) if value.op == Op.SUM else ()
            if axis and any(factor < 0 and atom.attr in self._axes for atom, factor in terms):
                return f"{axis} remaining"
            return f"{axis} offset" if value.op == Op.MUL else axis or "index"
        return f"{stage} {noun(value)}"

    def _value_as(self, value: Node, role: str) -> Expression:
        """Computes a value, and names it for this use unless it is a load or has a role already."""
        found = self._value(value)
        if isinstance(found, Temporary) and not found.role and value.op != Op.LOAD:
            found.role = role
        return found

    def _sum(self, value: Node, args: list[Expression], factors: Sequence[int], constant: int) -> Expression:
        """Spells a linear sum. Sums that differ only in their constants share the rest."""
        base = split_constant(value)[0]
        if base is not value and base.op == Op.SUM:
            return linear([self._value(base)], [1], constant)
        return linear(args, factors, constant)

    @contextmanager
    def _braces(self, header: str, *operands: Expression) -> Iterator[None]:
        with self.code.block(header, *operands), self._value.block():
            yield

    def _extent(self, loop: For) -> Expression:
        return self._value_as(loop.extent, f"{self._loop_label(loop)} extent")

    def _loop_label(self, loop: For) -> str:
        """A loop is named `stage.var`. Under the comment that names its stage, the var is enough."""
        return str(loop.var.attr).removeprefix(f"{self._stage}.")

    def _counter(self, loop: For) -> str:
        """Names a loop's var, and forgets the values that differ from one iteration to the next."""
        self._value.forget(assigned((loop,)))
        # The var comes after the number of any update. `x_thread` and `xi` are both parts of a split x.
        found = re.search(r"\.(?:([a-z])(?:[io]+|_\w+)\b|([A-Za-z]\w*+)(?!\())", loop.var.attr)
        self._axes[loop.var.attr] = found[1] or found[2] if found else ""
        return self._declare(loop.var.attr, self._loop_label(loop) + " group" * (loop.kind == "gpu_block"))

    def _block(self, block: Block) -> None:
        for statement, stage in zip(block, _stages(block)):
            if stage and stage != self._stage:
                self._stage = stage
                self.code.comment(f"Stage {stage}")
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Store():
                self._store(statement)
            case Let(var, value):
                # A pass's own var may have no name, or just a number that tells it from its like.
                is_named = not var.attr.startswith(" ")
                label = re.sub(r"(?<= part)\d+$|(?<= step)\d+$", "", var.attr) if is_named else ""
                self._names[var.attr] = self._value_as(value, label)
                self._value.forget({var.attr})
            case For():
                self._loop(statement)
            case If(condition, body, otherwise):
                stage = self._stage
                with self._braces("if ({})", self._value(condition)):
                    self._block(body)
                if otherwise:
                    self._stage = stage
                    with self._braces("else"):
                        self._block(otherwise)
            case Produce(_, body):
                self._block(body)
