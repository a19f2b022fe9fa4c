"""Statements, kernels and the Program that holds them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

from pipe.graph.extern import Extern
from pipe.graph.loops import LoopKind
from pipe.ir.node import FALSE, ONE, TRUE, ZERO, Node, is_const, node, var, walk
from pipe.ir.ops import Op
from pipe.ir.ranges import Range
from pipe.ir.types import Type, with_lanes

Memory = Literal["external", "heap", "private", "local"]
"""The caller's; allocated when needed; on the stack or in registers; shared by a work-group."""


@dataclass(eq=False)
class Buffer:
    """Memory for one value of a stage. Its coordinates start at 0."""

    name: str
    type: Type
    memory: Memory
    extents: list[Node] = field(default_factory=list)
    strides: list[Node] = field(default_factory=list)
    offset: Node = ZERO
    size: Node = ONE
    folds: dict[int, int] = field(default_factory=dict)
    """The dimensions that are rings, with their lengths."""
    scattered: bool = False
    """Updates write it at computed places, so stores whose indices differ may still meet."""
    is_compensation: bool = False
    """It holds the second floats of an accurate sum, and no schedule asked for it."""


def load(buffer: Buffer, coords: Sequence[Node], limits: Range | None = None, lanes: int = 1) -> Node:
    """With lanes, a scalar index reads that many elements in a row, and a vector of them gathers."""
    return node(Op.LOAD, with_lanes(buffer.type, lanes), coords, ref=buffer, limits=limits)


def temporary(label: str, type: Type, limits: Range | None = None) -> Node:
    """A var for a pass's own use. Every loop's name has a dot, so none can clash with it."""
    return var(label.replace(".", " "), type, limits)


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    coords: tuple[Node, ...]
    value: Node
    predicate: Node = TRUE
    """The value is worked out in any case, and written where this holds."""
    atomic: Op | None = None
    """The op that combines the value with what is there, in one indivisible step."""
    is_apart: bool = False
    """No other store of its block is to the same point."""


@dataclass(frozen=True)
class Let:
    var: Node
    value: Node


@dataclass(frozen=True)
class For:
    """Runs `var` from 0 up to `extent`."""

    var: Node
    extent: Node
    body: Block
    kind: LoopKind = "serial"
    lanes: int = 1
    """Of a vectorized loop."""
    repeatable: bool = False
    """Running an iteration twice does no harm."""
    axis: int = 0
    """Of the grid or the work-group."""
    longest: Node = ZERO
    """The extent, but for the tails of splits."""
    ordered: bool = False
    """Its iterations may touch the same point."""
    may_overrun: bool = False
    """What it would store past its end falls in padding."""


@dataclass(frozen=True)
class If:
    condition: Node
    body: Block
    otherwise: Block = ()
    speculative: bool = False
    """The body may be run with its stores masked: its loads are safe whatever the condition, and no store
    but the last can change the condition."""
    is_shortcut: bool = False
    """The body is only quicker: `otherwise` is right whatever the condition."""


@dataclass(frozen=True)
class Allocate:
    buffer: Buffer
    size: Node


@dataclass(frozen=True)
class Free:
    buffer: Buffer


@dataclass(frozen=True)
class Barrier:
    """Waits for the whole work-group, and for its writes to local memory."""

    is_global: bool = False
    """It waits for those to the device's memory too."""


@dataclass(frozen=True)
class Produce:
    """Marks the code of a stage, for people."""

    name: str
    body: Block


Statement = Store | Let | For | If | Allocate | Free | Barrier | Produce
Block = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Kernel:
    """Code that the host starts: a native function, or a launch on a device."""

    name: str
    device: str
    body: Block
    buffers: tuple[Buffer, ...] = ()
    """Those that the host provides."""
    written: frozenset[Buffer] = frozenset()
    fixed: tuple[tuple[Node, Node], ...] = ()
    """Vars of the body, and the values that the host works out for them once for each shape of call."""
    params: tuple[Node, ...] = ()
    """The args of the Params that no bound depends on, which are passed at each call."""
    groups: tuple[Node, ...] = ()
    threads: tuple[int, ...] = ()
    extern: Extern | None = None
    """The hand-written kernel that stands in for the body. If it has no `threads`, the driver chooses."""
    positions: tuple[int, ...] = ()
    """Of the buffers, the params and the fixed values, among a hand-written kernel's parameters."""


@dataclass(frozen=True)
class Program:
    kernels: tuple[Kernel, ...]
    externals: tuple[Buffer, ...]
    """One for each image, then one for each result."""
    loops: Block
    """The loops as they were scheduled, before any pass rewrote them."""
    wide: bool
    exact_division: bool
    """Float division and square root must be correctly rounded."""


def when(
    condition: Node, body: Sequence[Statement], otherwise: Sequence[Statement] = (), speculative: bool = False
) -> Block:
    if condition is TRUE or condition is FALSE:
        return tuple(body if condition is TRUE else otherwise)
    return (If(condition, tuple(body), tuple(otherwise), speculative),)


def store_at_once(stores: Sequence[Store], condition: Node, new_name: Callable[[], str]) -> Block:
    """Code that makes the stores where `condition` holds, and reads all that it needs before the first."""
    written = {store.buffer for store in stores} if len(stores) > 1 else set()
    lets: list[Statement] = []

    @cache
    def latched(value: Node) -> Node:
        if written.isdisjoint(value.free):
            return value
        lets.append(Let(name := var(new_name(), value.type), value))
        return name

    condition, count = latched(condition), len(lets)
    latched_stores = [new for store in stores for new in with_nodes(store, latched)]
    return (*lets[:count], *when(condition, [*lets[count:], *latched_stores], speculative=True))


def statements(block: Block) -> Iterator[Statement]:
    """Every statement in a block, outer ones first."""
    for statement in block:
        yield statement
        yield from statements(getattr(statement, "body", ()) + getattr(statement, "otherwise", ()))


def own_nodes(statement: Statement) -> tuple[Node, ...]:
    """The expressions that a statement itself evaluates."""
    match statement:
        case Store():
            return (*statement.coords, statement.value, statement.predicate)
        case Let(_, value) | For(_, value) | If(value) | Allocate(_, value):
            return (value,)
    return ()


def nodes_in(block: Block, enter: Callable[[Node], bool] | None = None) -> list[Node]:
    return walk([root for statement in statements(block) for root in own_nodes(statement)], enter)


def rewrite(block: Block, rule: Callable[[Statement], Sequence[Statement]]) -> Block:
    """Replaces each statement by what `rule` gives, inner ones first."""
    return tuple(new for old in block for new in rule(with_blocks(old, lambda inner: rewrite(inner, rule))))


def with_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    match statement:
        case If():
            return replace(statement, body=change(statement.body), otherwise=change(statement.otherwise))
        case For() | Produce():
            return replace(statement, body=change(statement.body))
    return statement


def with_nodes(statement: Statement, change: Callable[[Node], Node]) -> Block:
    """A statement with `change` applied to its own expressions, less whatever can then never run."""
    match statement:
        case Store(buffer, coords, value, predicate, atomic, is_apart):
            if change(predicate) is FALSE:
                return ()
            return (
                Store(buffer, tuple(map(change, coords)), change(value), change(predicate), atomic, is_apart),
            )
        case Let(var, value):
            return (Let(var, change(value)),)
        case For():
            return (replace(statement, extent=change(statement.extent)),)
        case If(condition, body, otherwise):
            new = change(condition)
            return when(new, body, otherwise) if is_const(new) else (replace(statement, condition=new),)
        case Allocate(buffer, size):
            return (Allocate(buffer, change(size)),)
    return (statement,)


def map_nodes(block: Block, change: Callable[[Node], Node]) -> Block:
    return rewrite(block, lambda statement: with_nodes(statement, change))


def allocated(block: Block) -> list[Buffer]:
    return list({s.buffer: None for s in statements(block) if isinstance(s, Allocate)})


def assigned(block: Block) -> set[object]:
    """The buffers that a block writes and the names that it binds: what may differ each time it runs."""
    found: set[object] = set()
    for statement in statements(block):
        if isinstance(statement, Store):
            found.add(statement.buffer)
        elif isinstance(statement, Let | For):
            found.add(statement.var.attr)
    return found
