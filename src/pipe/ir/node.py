"""The one kind of expression node, and walks over graphs of them that use no recursion.

`ops.py` lists the ops, and `type_rules.py` says what a node's `attr` and `ref` hold for each.
"""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pipe.ir import ranges, simplify
from pipe.ir.ops import Op
from pipe.ir.ranges import Range
from pipe.ir.types import BOOL, INDEX, Type
from pipe.locks import new_lock

_NOTHING: frozenset[Hashable] = frozenset()
_CONST, _VAR, _READS = Op.CONST, Op.VAR, (Op.CALL, Op.LOAD)  # Looking a member up is slow before Python 3.12.


class Node:
    """An immutable expression. Equal nodes are one object, so `is`, `==` and hashing all go by identity.

    The operators simplify as they build; `node` builds without simplifying.
    """

    __slots__ = ("__weakref__", "args", "attr", "free", "limits", "op", "order", "range", "ref", "type")
    op: Op
    type: Type
    args: tuple[Node, ...]
    attr: Any
    ref: Any
    limits: Range | None
    """For a leaf or a read, bounds on its value that its maker guarantees."""
    range: Range
    """Constant bounds of the value."""
    free: frozenset[Hashable]
    """The names of the vars, and the refs of the reads, that the value depends on."""
    order: int
    """A sort key that is the same in every process."""

    def _binary(self, op: Op, other: Node | float) -> Node:
        return simplify.make(
            op, self.type, self, other if isinstance(other, Node) else const(other, self.type)
        )

    def __add__(self, other: Node | float) -> Node:
        return self._binary(Op.ADD, other)

    def __sub__(self, other: Node | float) -> Node:
        return self._binary(Op.SUB, other)

    def __rsub__(self, other: float) -> Node:
        return const(other, self.type) - self

    def __mul__(self, other: Node | float) -> Node:
        return self._binary(Op.MUL, other)

    def __floordiv__(self, other: Node | float) -> Node:
        return self._binary(Op.DIV, other)

    def __mod__(self, other: Node | float) -> Node:
        return self._binary(Op.MOD, other)

    def __and__(self, other: Node | int) -> Node:
        return self._binary(Op.AND, other)

    def __or__(self, other: Node | int) -> Node:
        return self._binary(Op.OR, other)

    def __xor__(self, other: Node | int) -> Node:
        return self._binary(Op.XOR, other)

    def __lshift__(self, other: Node | int) -> Node:
        return self._binary(Op.SHL, other)

    def __rshift__(self, other: Node | int) -> Node:
        return self._binary(Op.SHR, other)

    def __neg__(self) -> Node:
        return simplify.make(Op.NEG, self.type, self)

    def __invert__(self) -> Node:
        return simplify.make(Op.NOT, self.type, self)

    def __lt__(self, other: Node | float) -> Node:
        return simplify.compare(Op.LT, self, other)

    def __le__(self, other: Node | float) -> Node:
        return simplify.compare(Op.LE, self, other)

    def __gt__(self, other: Node | float) -> Node:
        return simplify.compare(Op.LT, other, self)

    def __ge__(self, other: Node | float) -> Node:
        return simplify.compare(Op.LE, other, self)

    def __bool__(self) -> bool:
        raise TypeError("a Node has no truth value; compare it with TRUE, FALSE or None")

    __radd__ = __add__
    __rmul__ = __mul__
    __truediv__ = __floordiv__

    def __repr__(self) -> str:
        from pipe.ir.printer import show

        return show(self)


class _Entry(weakref.ref[Node]):
    """A weak reference that knows its key. A WeakValueDictionary would double the time to make a node."""

    __slots__ = ("key",)
    key: Hashable


# Keys hold ids, not objects: a stage's update refers to the stage, and a strong key would keep both for good.
_interned: dict[Hashable, _Entry] = {}
_interning = new_lock()
# A finaliser must take no lock: at exit, a daemon thread may have been ended while holding it.
_dead: list[_Entry] = []


@lru_cache(maxsize=1 << 14)
def stable_hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="backslashreplace"))


def node(
    op: Op,
    type: Type,
    args: Sequence[Node] = (),
    attr: Any = None,
    ref: Any = None,
    limits: Range | None = None,
) -> Node:
    """Gives the interned node with these parts, without simplifying."""
    # As keys, 0.0 equals -0.0 and NaN equals nothing.
    label = attr.hex() if attr.__class__ is float else attr
    key = (op, type, label, id(ref), limits, *map(id, args))
    entry = _interned.get(key)
    if entry is not None and (found := entry()) is not None:
        return found
    self = Node()
    self.op, self.type, self.args, self.attr, self.ref, self.limits = op, type, tuple(args), attr, ref, limits
    free = frozenset((attr,)) if op is _VAR else frozenset((ref,)) if op in _READS else _NOTHING
    for arg in args:
        if not arg.free <= free:
            free = arg.free if free <= arg.free else free | arg.free
    self.free = free
    text = op if attr is None and ref is None else f"{op}{label}{'' if ref is None else ref.name}"
    self.order = hash((stable_hash(text), type.width, *[arg.order for arg in args]))
    self.range = limits or ranges.range_of(self)
    new = _Entry(self, _dead.append)
    new.key = key
    with _interning:
        while _dead:
            if _interned.get((entry := _dead.pop()).key) is entry:
                del _interned[entry.key]
        entry = _interned.get(key)
        if entry is not None and (found := entry()) is not None:
            return found
        _interned[key] = new
    return self


def const(value: Any, type: Type = INDEX) -> Node:
    """A constant, rounded or wrapped to its type. With a vector type, it fills every lane."""
    if type.kind == "float":
        with np.errstate(all="ignore"):
            return node(Op.CONST, type, attr=float(type.dtype.type(value)))
    value = int(value)
    if type.kind != "index" and not type.low <= value <= type.high:
        value = (value - type.low) % (1 << type.width) + type.low
    return node(_CONST, type, (), value)


def var(name: str, type: Type = INDEX, limits: Range | None = None) -> Node:
    return node(Op.VAR, type, attr=name, limits=limits)


TRUE, FALSE = const(1, BOOL), const(0, BOOL)
ZERO, ONE = const(0), const(1)


def is_const(value: Node, equal_to: float | None = None) -> bool:
    return value.op is _CONST and (equal_to is None or value.attr == equal_to)


def depends_on_data(value: Node) -> bool:
    return any(not isinstance(name, str) for name in value.free)


def walk(roots: Iterable[Node], enter: Callable[[Node], bool] | None = None) -> list[Node]:
    """Lists each node under `roots` once, operands first, skipping the subtrees that `enter` refuses."""
    seen: set[Node] = set()
    ordered: list[Node] = []
    path: list[Node] = []
    stack = [iter(tuple(roots))]
    while stack:
        for current in stack[-1]:
            if current not in seen and (enter is None or enter(current)):
                seen.add(current)
                if current.args:
                    path.append(current)
                    stack.append(iter(current.args))
                    break
                ordered.append(current)
        else:
            stack.pop()
            if path:
                ordered.append(path.pop())
    return ordered


def with_args(old: Node, args: Sequence[Node]) -> Node:
    """Gives `old` with other operands, without simplifying."""
    return node(old.op, old.type, args, old.attr, old.ref, old.limits)


class Rewriter:
    """Maps nodes bottom-up through `rule(old, new_operands)`, and remembers the results across calls.

    Nodes that `enter` refuses stay as they are.
    """

    def __init__(
        self, rule: Callable[[Node, tuple[Node, ...]], Node], enter: Callable[[Node], bool] | None = None
    ) -> None:
        self._rule = rule
        self._enter = enter
        self._done: dict[Node, Node] = {}

    def __call__(self, root: Node) -> Node:
        done, enter = self._done, self._enter
        if root not in done and (enter is None or enter(root)):
            for old in walk([root], lambda n: n not in done and (enter is None or enter(n))):
                done[old] = self._rule(old, tuple([done.get(arg, arg) for arg in old.args]))
        return done.get(root, root)


def substitution(values: Mapping[str, Node], *, simplifying: bool = True) -> Rewriter:
    """Gives a function that replaces the vars of these names."""
    rebuild = simplify.remake if simplifying else with_args
    names = frozenset(values)
    return Rewriter(
        lambda old, args: values[old.attr] if old.op == Op.VAR else rebuild(old, args),
        lambda old: not names.isdisjoint(old.free),
    )


def replaced(root: Node, replacements: Mapping[Node, Node]) -> Node:
    """Returns `root` with each of these nodes swapped for its replacement, not simplified."""
    return Rewriter(lambda old, args: replacements.get(old, with_args(old, args)))(root)
