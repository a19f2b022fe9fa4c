"""Verifies lowered code: each pass's kernels under PIPE_VERIFY=1, and a Program's arguments always."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from pipe.errors import PipeError
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Source
from pipe.ir.node import Node, walk
from pipe.ir.ops import Op
from pipe.ir.types import BOOL, INDEX, with_lanes
from pipe.ir.verify import VerificationError, is_verifying, verify
from pipe.lower.gpu.thread_ids import thread_index
from pipe.lower.loops.storage import value_names
from pipe.lower.program import (
    Allocate,
    Barrier,
    Block,
    Buffer,
    Call,
    For,
    Free,
    If,
    Kernel,
    Let,
    Produce,
    Program,
    Statement,
    Store,
    allocated,
    loops_in,
    nodes_in,
    own_nodes,
    statements,
)
from pipe.lower.shaders.fragments import FRAGMENT
from pipe.schedule.storage import stored_type

_NOT_LOWERED = (Op.CALL, Op.RVAR, Op.PARAM, Op.SIZE, Op.RANDOM, Op.AXES_ARE_REVERSED, Op.TOGETHER)
_BUILT_IN_VARS = (*map(thread_index, range(3)), *FRAGMENT)


def _store_faults(store: Store) -> Iterator[str]:
    buffer, type = store.buffer, store.value.type
    if with_lanes(type, 1) is not buffer.type:
        yield f"stores {type} in {buffer.name!r}, which holds {buffer.type}"
    if any(coord.type not in (INDEX, with_lanes(INDEX, type.lanes)) for coord in store.coords):
        yield f"stores in {buffer.name!r} at a coordinate that is not an index with the value's lanes"
    if store.predicate.type not in (BOOL, with_lanes(BOOL, type.lanes)):
        yield f"stores in {buffer.name!r} under a predicate of the type {store.predicate.type}"
    if store.atomic and not store.atomic.info.identity:
        yield f"updates {buffer.name!r} atomically by {store.atomic}, which is not associative"


def _type_faults(statement: Statement, kernel: Kernel) -> Iterator[str]:
    match statement:
        case Store():
            yield from _store_faults(statement)
        case Let(name, value) if name.op != Op.VAR or name.type is not value.type:
            yield f"binds a value of the type {value.type} to {name}, a {name.op} of the type {name.type}"
        case For(index, extent) if index.op != Op.VAR or {index.type, extent.type} != {INDEX}:
            yield f"has a loop over {index} whose var or extent is not a scalar index"
        case If(condition) if condition.type is not BOOL:
            yield f"branches on a value of the type {condition.type}"
        case Allocate(buffer, size) if size.type is not INDEX:
            yield f"allocates {buffer.name!r} with a size of the type {size.type}"
        case Barrier() | For(kind="gpu_block" | "gpu_thread") if kernel.device == "cpu":
            yield "has a barrier or a GPU loop, but runs on the CPU"


def _scope_faults(block: Block, visible: set[Hashable], own: set[Buffer]) -> Iterator[str]:
    """Checks that vars and buffers are used only where they exist.

    `visible` has the names of the vars in scope, and the live ones of the kernel's `own` buffers.
    """
    for statement in block:
        used: set[Hashable] = set().union(*(root.free for root in own_nodes(statement)))
        used |= {statement.buffer} if isinstance(statement, Store | Free) else set()
        used.update(statement.buffers if isinstance(statement, Call) else ())
        for missing in used - visible:
            if not isinstance(missing, Buffer):
                yield f"uses the var {missing!r} where nothing binds it"
            elif missing in own or missing.memory in ("private", "local"):
                yield f"uses the buffer {missing.name!r} where it is not allocated"
        match statement:
            case Let(name):
                visible.add(name.attr)
            case Allocate(buffer):
                visible.add(buffer)
            case Free(buffer) if buffer.memory == "heap":
                visible.discard(buffer)
            case For(index, _, body):
                yield from _scope_faults(body, visible | {index.attr}, own)
            case If(_, body, otherwise):
                for branch in (body, otherwise):
                    yield from _scope_faults(branch, set(visible), own)
            case Produce(_, body):
                yield from _scope_faults(body, visible, own)


def _kernel_faults(kernel: Kernel, nodes: list[Node]) -> Iterator[str]:
    yield from (f"still has a {each.op} node" for each in nodes if each.op in _NOT_LOWERED)
    for statement in statements(kernel.body):
        yield from _type_faults(statement, kernel)
    own, visible = set(allocated(kernel.body)), {name.attr for name, _ in kernel.fixed}
    visible.update(kernel.buffers)
    if kernel.device != "cpu":
        visible |= own | {name.attr for name in _BUILT_IN_VARS}
    yield from _scope_faults(kernel.body, visible, own)


def verify_kernel(kernel: Kernel, after: str, verified: set[Node] | None = None) -> None:
    """Raises VerificationError unless a kernel is well typed and well scoped. `after` names the last pass."""
    roots = [root for statement in statements(kernel.body) for root in own_nodes(statement)]
    roots += [*(value for _, value in kernel.fixed), *kernel.groups]
    nodes = walk(roots, lambda each: each not in (verified or ()))
    verify(roots, after, verified)
    for fault in _kernel_faults(kernel, nodes):
        raise VerificationError(f"the kernel {kernel.name!r} {fault}", after)


def _unfinished(kernel: Kernel) -> Iterator[str]:
    nodes, stores = nodes_in(kernel.body), [s for s in statements(kernel.body) if isinstance(s, Store)]
    own = set(allocated(kernel.body))
    for loop in statements(kernel.body):
        if isinstance(loop, For) and loop.kind in ("unrolled", "vectorized"):
            yield f"has a loop over {loop.var} that is still to be {loop.kind}"
    accesses = [(each.ref, each.args) for each in nodes if each.op == Op.LOAD]
    for buffer, coords in (*accesses, *((store.buffer, store.coords) for store in stores)):
        if len(coords) != 1:
            yield f"accesses {buffer.name!r} at {len(coords)} coordinates, not at one flat index"
        if buffer not in own and buffer not in kernel.buffers:
            yield f"uses {buffer.name!r}, which is not among its arguments"
    for buffer in {store.buffer for store in stores} - own - kernel.written:
        yield f"writes {buffer.name!r}, which it does not list as written"
    for each in nodes:
        if each.op == Op.ARG and each not in kernel.params:
            yield f"uses {each}, which is not among its arguments"


def verify_finished(kernel: Kernel) -> None:
    """Checks what renderers rely on: flat accesses, no loops left to expand, and a full list of arguments."""
    for fault in _unfinished(kernel) if is_verifying() else ():
        raise VerificationError(f"the kernel {kernel.name!r} {fault}", "the last pass")


def _argument_faults(program: Program, signature: Pipeline) -> Iterator[str]:
    arrays: list[Source] = [*signature.images, *signature.outputs]
    passed = [
        (name, stored_type(type), array.dimensions)
        for array in arrays
        for name, type in zip(value_names(array), array.types)
    ]
    taken = [(buffer.name, buffer.type, len(buffer.strides)) for buffer in program.externals]
    if taken != passed:
        yield f"the code takes the arrays {taken}, but a call passes {passed}"
    inputs = program.externals[: len(signature.images)]
    parameters = {(("param", parameter.name), parameter.type) for parameter in signature.parameters}
    counters = {loop.counter for loop in loops_in(program.work)}
    for kernel in program.kernels:
        for buffer in kernel.buffers:
            if buffer.memory == "external" and buffer not in program.externals:
                yield f"the kernel {kernel.name!r} takes an array {buffer.name!r} that no call passes"
            if buffer in inputs and buffer in kernel.written:
                yield f"the kernel {kernel.name!r} would write to the input {buffer.name!r}"
        for param in kernel.params:
            if (param.attr, param.type) not in parameters and param not in counters:
                yield f"the kernel {kernel.name!r} takes a Param {param.attr[1]!r} that no call passes"


def verify_arguments(program: Program, signature: Pipeline) -> None:
    """Refuses a Program that would mistake one argument for another, or write to an input.

    `signature` is the pipeline as `compile` saw it, before any scheduling.
    """
    for fault in _argument_faults(program, signature):
        raise PipeError(f"{fault}, so nothing was run; this is a fault in pipe's compiler: please report it")
