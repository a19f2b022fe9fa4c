"""The statements of a host program: all that the host does in one call, as data.

The executor runs a host program, and exports print it as C and JavaScript. Its formulas are nodes whose
leaves are the call's numbers: sizes, strides, Params, and whatever an `Assign` has set.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from pipe.analysis.checks import Check
from pipe.ir.node import FALSE, TRUE, Node
from pipe.ir.semantics import Array
from pipe.lower.program import Buffer, Kernel


class Place(NamedTuple):
    """A buffer's memory on the host, or its memory on the device."""

    buffer: Buffer
    on_device: bool


class Operation:
    """A statement that acts on memory. A backend may add its own kinds, which only its launch plan binds."""


@dataclass(frozen=True)
class Allocate(Operation):
    """Gives a place room for `count` elements, unless it has memory already."""

    place: Place
    count: Node


@dataclass(frozen=True)
class Free(Operation):
    """Releases a place's memory, unless it has none or the memory is the caller's."""

    place: Place


@dataclass(frozen=True)
class Copy(Operation):
    """Fills a place from the same buffer's place on the other side."""

    destination: Place


@dataclass(frozen=True, eq=False)
class Persist(Operation):
    """Gives a constant buffer a copy on the device, which outlives the call and serves every later one."""

    buffer: Buffer
    data: Array


@dataclass(frozen=True)
class Launch(Operation):
    """Runs a kernel on the places that its buffers have on its side."""

    kernel: Kernel


@dataclass(frozen=True)
class Swap(Operation):
    """Exchanges the memory of two places that have the same size, side and lifetime."""

    first: Place
    second: Place


@dataclass(frozen=True)
class Assign:
    """Sets numbers of the call, each given as an arg node. No value reads one that an earlier pair sets."""

    values: tuple[tuple[Node, Node], ...]


@dataclass(frozen=True)
class Require:
    """Where `holds` is false, the device cannot compute a stage in this call, and the CPU must."""

    holds: Node
    stage: str
    reason: tuple[str | Node, ...]


@dataclass(frozen=True)
class If:
    condition: Node
    body: Block


@dataclass(frozen=True)
class For:
    """Runs its body with the number `counter` set to 0, 1, ... up to `extent - 1`."""

    counter: Node
    extent: Node
    body: Block


@dataclass(frozen=True)
class Repeat:
    """Runs `body` up to `count` times, with the number `counter` set to 0, 1 and so on.

    If it has `flags`, `test` fills those on the host after every `period` steps, and it ends if all of their
    bytes are 0. Unlike a `For`, it is bound once however often it runs. So only kernels and shaders may read
    its counter, and each step must start with the same numbers, and with memory in the same places.
    """

    counter: Node
    count: Node
    body: Block
    test: Block = ()
    flags: tuple[Buffer, ...] = ()
    period: int = 1


class TileSpan(NamedTuple):
    """The two numbers that give a tile's min and extent in one dimension, and the extent not to halve."""

    min: Node
    extent: Node
    smallest: Node


@dataclass(frozen=True)
class Partition:
    """Halves a box into tiles that fit, and runs `measure` and then `body` for each.

    The numbers of `tile` hold the whole box at the start. After `measure`, `excess` is 0 for a tile that fits
    and grows with its size. If a tile cannot be made to fit, or one that fits `is_wasteful`, no `body` runs.
    `otherwise` runs in its place, with that tile measured.
    """

    name: str
    tile: tuple[TileSpan, ...]
    measure: Block
    excess: Node
    is_wasteful: Node
    body: Block
    otherwise: Block


@dataclass(frozen=True, eq=False)
class Procedure:
    """A named block. An export prints it once, as a function, however often it occurs."""

    name: str
    body: Block


Statement = Operation | Check | Assign | Require | If | For | Repeat | Partition | Procedure
Block = tuple[Statement, ...]


def when(condition: Node, *body: Statement) -> Block:
    """An `If`, or something shorter where the condition is a constant or the body is empty."""
    if condition is FALSE or not body:
        return ()
    return body if condition is TRUE else (If(condition, body),)
