"""The lowered IR: buffers, statements, kernels and the Program, with helpers to walk and rewrite them.

Expressions are the `Node`s of `pipe.ir`. Loads and stores start with one coordinate for each dimension of
their buffer, and `flatten` turns those into a single index.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import groupby
from typing import Any, Literal

from pipe.graph.extern import Extern
from pipe.graph.loops import LoopKind
from pipe.ir.node import FALSE, ONE, TRUE, ZERO, Node, is_const, node, var, walk
from pipe.ir.ops import Op
from pipe.ir.ranges import Range
from pipe.ir.simplify import maximum
from pipe.ir.types import Type, with_lanes

Memory = Literal["external", "heap", "private", "local"]
"""Where a buffer lives. "external" is a caller's array, "heap" is allocated at run time, "private" is the
stack or a work-item's registers, and "local" is shared by a GPU work-group.
"""


@dataclass(eq=False)
class Buffer:
    """The memory for one value of a stage or an input. Its coordinates start at 0."""

    name: str
    type: Type
    memory: Memory
    extents: list[Node] = field(default_factory=list)
    strides: list[Node] = field(default_factory=list)
    offset: Node = ZERO
    size: Node = ONE
    """The number of elements to allocate, padding included."""
    folds: dict[int, int] = field(default_factory=dict)
    """The dimensions that are circular buffers, each with the length at which its coordinate wraps."""
    scattered: bool = False
    """Whether updates write it at computed coordinates, so that stores with different indices may alias."""
    is_compensation: bool = False
    """Whether it holds the error terms of a compensated sum. No schedule asks for such a buffer."""
    is_carried: bool = False
    """Whether it holds a loop's state. Each step goes through all of it, so it is as cold as an input."""


def load(buffer: Buffer, coords: Sequence[Node], limits: Range | None = None, lanes: int = 1) -> Node:
    """Makes a node that reads a buffer.

    With several `lanes`, a scalar index reads that many consecutive elements, and a vector index gathers.
    """
    return node(Op.LOAD, with_lanes(buffer.type, lanes), coords, ref=buffer, limits=limits)


def last_index(buffer: Buffer) -> Node:
    """Gives the highest flat index that is in a buffer."""
    ends = (maximum((extent - 1) * stride, 0) for extent, stride in zip(buffer.extents, buffer.strides))
    return sum(ends, buffer.offset)


def temporary(label: str, type: Type, limits: Range | None = None) -> Node:
    """Makes a var for a pass's own use. Its name has no dot, so it cannot clash with a loop's var."""
    return var(label.replace(".", " "), type, limits)


@dataclass(frozen=True)
class Store:
    """Writes a value to a buffer. A vector value fills consecutive elements, or scatters if its index is a
    vector too.
    """

    buffer: Buffer
    coords: tuple[Node, ...]
    value: Node
    predicate: Node = TRUE
    """The store takes effect only where this is true, but the value is evaluated in any case."""
    atomic: Op | None = None
    """For an atomic update, the op that combines the value with the element's old one, in any order. Until
    `accumulate_in_registers` has run, the value may be a vector whose lanes all go to one element.
    """
    is_apart: bool = False
    """Whether it is known that no other store in its block writes the same element."""


@dataclass(frozen=True)
class Let:
    """Evaluates a value here, and names it for the rest of the enclosing block."""

    var: Node
    value: Node


@dataclass(frozen=True)
class For:
    """A loop in which `var` counts from 0 to `extent - 1`."""

    var: Node
    extent: Node
    body: Block
    kind: LoopKind = "serial"
    lanes: int = 1
    """The vector width that the schedule gave a vectorized loop, or 1 if it gave none."""
    repeatable: bool = False
    """Whether iterations are idempotent, so that running one twice does no harm."""
    axis: int = 0
    """For a GPU loop, the axis of the grid or work-group that it runs along."""
    longest: Node = ZERO
    """The extent of a full tile. `extent` is smaller in the last tile of a split that does not divide."""
    ordered: bool = False
    """Whether iterations may touch the same element, and so must run in order."""
    may_overrun: bool = False
    """Whether iterations past `extent` are harmless, because what they store lands in padding."""


@dataclass(frozen=True)
class If:
    condition: Node
    body: Block
    otherwise: Block = ()
    speculative: bool = False
    """Whether the branch may be replaced by predicating its stores (if-conversion).

    Its loads are then safe whatever the condition, and no store but the last can change the condition.
    """
    is_fast_path: bool = False
    """Whether `body` is only a fast path, and `otherwise` is correct whatever the condition."""
    is_rare: bool = False
    """Whether the condition seldom holds, so that `body` should not compete for registers."""


@dataclass(frozen=True)
class Allocate:
    """Makes a buffer of `size` elements available to the statements that follow.

    On a GPU, allocation is static, so the buffer lasts for the whole kernel.
    """

    buffer: Buffer
    size: Node


@dataclass(frozen=True)
class Free:
    """Marks the end of a buffer's life. It releases heap memory, and does nothing to any other kind."""

    buffer: Buffer


@dataclass(frozen=True)
class Barrier:
    """Makes each work-item wait for the rest of its work-group, and for their writes to local memory."""

    is_global: bool = False
    """Whether it also waits for their writes to global memory."""


@dataclass(frozen=True)
class Produce:
    """Marks which stage some code computes. It does nothing at run time."""

    name: str
    body: Block


@dataclass(frozen=True)
class Call:
    """On a CPU, runs a function that several stages share, with these in place of its buffers and params."""

    function: Kernel
    buffers: tuple[Buffer, ...]
    args: tuple[Node, ...]

    @property
    def written(self) -> list[Buffer]:
        return [
            mine for mine, its in zip(self.buffers, self.function.buffers) if its in self.function.written
        ]


Statement = Store | Let | For | If | Allocate | Free | Barrier | Produce | Call
Block = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Kernel:
    """A unit of code that the host starts: a native function, or one launch on a device."""

    name: str
    device: str
    """The name of the device that runs it, which is "cpu" for the host."""
    body: Block
    buffers: tuple[Buffer, ...] = ()
    """The buffers that the host passes to it."""
    written: frozenset[Buffer] = frozenset()
    """Those of `buffers` that it writes."""
    fixed: tuple[tuple[Node, Node], ...] = ()
    """Invariants hoisted out of the body, as pairs of a var and its value. The host evaluates them once for
    each shape of call, and passes them as arguments.
    """
    params: tuple[Node, ...] = ()
    """The `arg` nodes of its runtime parameters: Params that no bound depends on, passed at each call."""
    groups: tuple[Node, ...] = ()
    """On a GPU, the number of work-groups along each axis."""
    threads: tuple[int, ...] = ()
    """On a GPU, the size of a work-group along each axis. If it is empty, the driver chooses."""
    local_bytes: int = 0
    """On a GPU, the local memory of a work-group."""
    extern: Extern | None = None
    """The hand-written kernel, if any, that runs in place of the body."""
    positions: tuple[int, ...] = ()
    """For a hand-written kernel, the argument number of each of `buffers`, `params` and `fixed`."""


@dataclass(frozen=True, eq=False)
class KernelLoop:
    """Kernels that the host runs again and again, each time on what they wrote the time before."""

    name: str
    counter: Node
    """The `arg` node of the step's number, which the kernels may take as a runtime parameter."""
    count: Node
    carried: tuple[tuple[Buffer, Buffer], ...]
    """Pairs of a buffer that a step reads and one, laid out alike, that it writes.

    The first is filled before the loop, and the second holds the result after it, even one of no steps.
    """
    step: Work
    test: Work
    """What fills the `flags` after a step. The loop ends if all of their bytes are 0."""
    flags: tuple[Buffer, ...]
    period: int
    """The number of steps from one test to the next."""

    @cached_property
    def loops(self) -> list[KernelLoop]:
        """This loop, and all that are inside it."""
        return [self, *loops_in((*self.step, *self.test))]

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        return kernels_in((*self.step, *self.test))

    @cached_property
    def own(self) -> tuple[Buffer, ...]:
        """The buffers that the host swaps or looks at, for this loop and those inside it."""
        return tuple(buffer for loop in self.loops for each in (*loop.carried, loop.flags) for buffer in each)

    @cached_property
    def changing(self) -> frozenset[Buffer]:
        """The buffers whose contents may differ from step to step."""
        return frozenset(self.own).union(*(kernel.written for kernel in self.kernels))

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        """All of the buffers that it uses."""
        return tuple(dict.fromkeys([*self.own, *(b for kernel in self.kernels for b in kernel.buffers)]))


Work = tuple[Kernel | KernelLoop, ...]
"""What the host runs, in order."""


def kernels_in(work: Iterable[Kernel | KernelLoop]) -> tuple[Kernel, ...]:
    return tuple(each for item in work for each in (item.kernels if isinstance(item, KernelLoop) else [item]))


def loops_in(work: Work) -> list[KernelLoop]:
    return [loop for item in work if isinstance(item, KernelLoop) for loop in item.loops]


def map_runs(work: Work, change: Callable[[list[Kernel]], Iterable[Kernel]]) -> Work:
    """Replaces each run of kernels, up to where a loop begins or ends, by what `change` gives for it."""
    done: list[Kernel | KernelLoop] = []
    for are_kernels, run in groupby(work, lambda item: isinstance(item, Kernel)):
        items: list[Any] = list(run)
        if are_kernels:
            done += change(items)
        else:
            done += [replace(i, step=map_runs(i.step, change), test=map_runs(i.test, change)) for i in items]
    return tuple(done)


@dataclass(frozen=True, eq=False)
class Program:
    """A lowered pipeline: its kernels, in the order in which they run, and the arrays that it takes."""

    work: Work
    externals: tuple[Buffer, ...]
    """The caller's arrays: a buffer for each input image, then one for each value of each output."""
    loops: Block
    """The loop nests as scheduled, before the passes of each kernel rewrote them. `show_loops` prints them.
    """
    wide: bool
    """Whether indices need 64 bits."""
    exact_division: bool
    """Whether float division and square root must be correctly rounded."""
    strict: bool
    """Whether floats must keep to IEEE's bits."""
    runtime_params: frozenset[tuple[Any, ...]]
    """The keys of the Params that may differ between calls of one shape, and of the loops' counters."""

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        return kernels_in(self.work)


def when(
    condition: Node, body: Sequence[Statement], otherwise: Sequence[Statement] = (), speculative: bool = False
) -> Block:
    """Makes an `If`, or gives just the branch that is taken if the condition is a constant."""
    if condition is TRUE or condition is FALSE:
        return tuple(body if condition is TRUE else otherwise)
    return (If(condition, tuple(body), tuple(otherwise), speculative),)


def store_at_once(stores: Sequence[Store], condition: Node, new_name: Callable[[], str]) -> Block:
    """Makes several conditional stores simultaneous, as in a tuple assignment.

    Whatever reads one of the written buffers is evaluated into a `Let` before the first store.
    """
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
    """Yields every statement in a block, nested ones included, each before those inside it."""
    for statement in block:
        yield statement
        yield from statements(getattr(statement, "body", ()) + getattr(statement, "otherwise", ()))


def own_nodes(statement: Statement) -> tuple[Node, ...]:
    """Gives the expressions that a statement evaluates itself, leaving out those of its nested blocks."""
    match statement:
        case Store():
            return (*statement.coords, statement.value, statement.predicate)
        case Let(_, value) | For(_, value) | If(value) | Allocate(_, value):
            return (value,)
        case Call():
            return statement.args
    return ()


def loads_among(parts: Iterable[Node]) -> set[Node]:
    return {part for part in parts if part.op == Op.LOAD}


def nodes_in(block: Block, enter: Callable[[Node], bool] | None = None) -> list[Node]:
    """Lists each node in a block once, operands first, skipping the subtrees that `enter` refuses."""
    return walk([root for statement in statements(block) for root in own_nodes(statement)], enter)


def rewrite(block: Block, rule: Callable[[Statement], Sequence[Statement]]) -> Block:
    """Replaces each statement by the statements that `rule` gives for it, working from the inside out."""
    return tuple(new for old in block for new in rule(with_blocks(old, lambda inner: rewrite(inner, rule))))


def outside_vectors(block: Block, rule: Callable[[Statement], Statement]) -> Block:
    """Applies `rule` from the outside in, but not within a vectorized loop, whose lanes are taken."""
    code = (rule(statement) for statement in block)
    return tuple(
        each
        if isinstance(each, For) and each.kind == "vectorized"
        else with_blocks(each, lambda inner: outside_vectors(inner, rule))
        for each in code
    )


def with_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    """Gives a statement with `change` applied to each block directly inside it."""
    match statement:
        case If():
            return replace(statement, body=change(statement.body), otherwise=change(statement.otherwise))
        case For() | Produce():
            return replace(statement, body=change(statement.body))
    return statement


def with_nodes(statement: Statement, change: Callable[[Node], Node]) -> Block:
    """Applies `change` to a statement's own expressions, and drops any code that is then dead."""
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
        case Call():
            return (replace(statement, args=tuple(map(change, statement.args))),)
    return (statement,)


def map_nodes(block: Block, change: Callable[[Node], Node]) -> Block:
    """Applies `change` to every expression in a block."""
    return rewrite(block, lambda statement: with_nodes(statement, change))


def most_steps(block: Block) -> float:
    """Gives an upper bound on how often any one statement of a block runs."""
    return max(
        (
            most_steps(getattr(each, "body", ()) + getattr(each, "otherwise", ()))
            * (max(each.var.range[1] + 1, 1) if isinstance(each, For) else 1)
            for each in block
        ),
        default=1,
    )


def allocated(block: Block) -> list[Buffer]:
    """Lists the buffers that a block allocates, each once."""
    return list({s.buffer: None for s in statements(block) if isinstance(s, Allocate)})


def assigned(block: Block) -> set[object]:
    """Gives the buffers that a block writes and the names of the vars that it binds.

    An expression is invariant in the block if its `free` set has none of these.
    """
    found: set[object] = set()
    for statement in statements(block):
        if isinstance(statement, Store):
            found.add(statement.buffer)
        elif isinstance(statement, Let | For):
            found.add(statement.var.attr)
        elif isinstance(statement, Call):
            found.update(statement.written)
    return found
