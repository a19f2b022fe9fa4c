"""Writes a kernel as an LLVM module.

Its entry is `i32 kernel(ptr call, ptr fixed)`, which gives 0, or 1 if memory ran out. Both point to
slots of 8 bytes: `call` holds the buffers' addresses and then the Params; `fixed` holds the number of threads
and then the fixed values. In a stoppable kernel one more slot follows: it soon gives 1 once that is not 0.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pipe.backends.cpu import ENTRY
from pipe.backends.cpu.renderer.expressions import Expressions
from pipe.backends.cpu.renderer.functions import expansions
from pipe.backends.cpu.renderer.gathers import Gathers
from pipe.backends.cpu.renderer.prefetches import Prefetches
from pipe.backends.cpu.renderer.tables import look_up, table_of
from pipe.ir.node import TRUE, Node
from pipe.ir.ops import Op
from pipe.ir.types import U8, Type
from pipe.lower.legalize import legalizer
from pipe.lower.program import (  # fmt: skip
    Allocate,
    Block,
    Buffer,
    For,
    Free,
    If,
    Kernel,
    Let,
    Produce,
    Statement,
    Store,
    allocated,
    assigned,
    map_nodes,
    nodes_in,
    statements,
)

_LONGEST_BLOCK = 7000
_VECTOR_BYTES = 256
_STACK_BYTES = 1 << 17
"""For one function's buffers. Threads on macOS have 512 KiB in all."""
_BRIEF = 1 << 12
"""Steps that pass too quickly for anyone to want them stopped."""
_ATOMIC = (Op.ADD, Op.AND, Op.OR, Op.XOR)


def _comment(text: str) -> str:
    return "  ; " + ascii(text)[1:-1]


def _within_llvms_reach(lines: list[str]) -> tuple[list[str], str]:
    """A function's body and attributes. LLVM's time grows with the square of a block's length, so a
    function with a very long one is cut into short ones and left unoptimised."""
    labels = [-1, *(i for i, line in enumerate(lines) if line.endswith(":")), len(lines)]
    if max(end - start for start, end in itertools.pairwise(labels)) <= _LONGEST_BLOCK:
        return lines, "#0"
    cuts = {i for start, end in itertools.pairwise(labels) for i in range(start + 400, end - 400, 400)}
    cut = [f"  br label %cut{i}\ncut{i}:\n{line}" if i in cuts else line for i, line in enumerate(lines)]
    return cut, "#0 noinline optnone"


def _most_steps(statement: Statement) -> float:
    inner = (*getattr(statement, "body", ()), *getattr(statement, "otherwise", ()))
    steps = max(map(_most_steps, inner), default=1)
    return steps * max(statement.var.range[1] + 1, 1) if isinstance(statement, For) else steps


def _may_take_long(loop: For) -> bool:
    """One pass along a row does not count: memory bounds it, and it is where speed matters most."""
    is_row = loop.repeatable and not any(isinstance(inner, For) for inner in statements(loop.body))
    return not is_row and _most_steps(loop) > _BRIEF


class _Module:
    def __init__(self, kernel: Kernel, wide: bool, stoppable: bool, features: Sequence[str]) -> None:
        self.kernel, self.wide, self.stoppable, self.features = kernel, wide, stoppable, features
        self.declarations: dict[str, str] = {}
        self.functions: list[str] = []


class _Function(Expressions):
    def __init__(self, module: _Module) -> None:
        super().__init__(module.declarations, module.wide, module.features)
        self._module = module
        self._entry: list[str] = []
        self._slots: dict[Buffer, str] = {}
        """The stack memory of each buffer: its elements, or the record of its block on the heap."""
        self._on_heap: dict[Buffer, str] = {}
        self._stack_bytes = 0
        self._loops: list[For] = []
        self._gathers, self._prefetches = Gathers(self), Prefetches(self)

    def _begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def _on_stack(self, declaration: str) -> str:
        name = self.fresh("%s")
        self._entry.append(f"  {name} = alloca {declaration}")
        return name

    def _slot(self, block: str, number: int) -> str:
        return self.emit(f"getelementptr i64, ptr {block}, i64 {number}")

    def _unpack(self, block: str, first: int, things: Sequence[Node | Buffer], wanted: set[object]) -> None:
        for number, thing in enumerate(things, first):
            if isinstance(thing, Buffer):
                if thing in wanted:
                    self.names[thing] = self.emit(f"load ptr, ptr {self._slot(block, number)}")
            elif thing.attr in wanted:
                stored = U8 if thing.type.is_bool() else thing.type
                value = self.emit(f"load {self.type(stored)}, ptr {self._slot(block, number)}")
                self.names[thing.attr] = (
                    self.emit(f"trunc i8 {value} to i1") if thing.type.is_bool() else value
                )

    def _unpack_arguments(self, body: Block) -> None:
        kernel, wanted = self._module.kernel, _mentioned(body)
        self._unpack("%call", 0, [*kernel.buffers, *kernel.params], set(wanted))
        self._unpack("%fixed", 1, [name for name, _ in kernel.fixed], set(wanted))

    def _finish(self, header: str) -> None:
        on_heap = self._on_heap.values()
        for label, status in ((None, 0), ("failed", 1)):
            if label:
                self._begin(label)
            for slot in on_heap:
                self.call("void", "pipe_release", [("ptr", slot)])
            self.lines.append(f"  ret i32 {status}")
        empty = [f"  store [2 x i64] zeroinitializer, ptr {slot}" for slot in on_heap]
        lines, attributes = _within_llvms_reach([*self._entry, *empty, *self.lines])
        self._module.functions.append("\n".join([f"define {header} {attributes} {{", "start:", *lines, "}"]))

    def write_kernel(self, name: str, body: Block) -> None:
        self._unpack_arguments(body)
        self._block(body)
        self._finish(f"i32 @{name}(ptr noalias %call, ptr %fixed)")

    def write_task(self, name: str, loop: For, captured: Sequence[Node | Buffer]) -> None:
        """A function that runs a parallel loop's steps until none is left, keeping its scratch memory."""
        self.lines += [
            "  %call = load ptr, ptr %closure",
            f"  %fixed = load ptr, ptr {self._slot('%closure', 1)}",
        ]
        self._unpack_arguments(loop.body)
        self._unpack("%closure", 2, captured, set(_mentioned(loop.body)))
        self.lines.append("  br label %next")
        self._begin("next")
        index = self.names[loop.var.attr] = self.call("i64", "pipe_next", [("ptr", "%job")])
        self.lines.append(f"  br i1 {self.emit(f'icmp sge i64 {index}, 0')}, label %work, label %done")
        self._begin("work")
        self._loops.append(loop)
        self._block(loop.body)
        self._fail_if_stopped()
        self.lines.append("  br label %next")
        self._begin("done")
        self._finish(f"internal i32 @{name}(ptr noalias %closure, ptr %job)")

    def _block(self, block: Block) -> None:
        with self._gathers.within(block):
            for statement in block:
                self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Store():
                self._store(statement)
            case Let(var, value):
                self.names[var.attr] = self.value(value)
                self.value.forget({var.attr})
            case For(kind="parallel"):
                self._parallel(statement)
            case For():
                self._loop(statement)
            case If(condition, body, otherwise):
                # Both tests come first, since the body may change what they read.
                branches = ((condition, body), (~condition, otherwise))
                for test, branch in [(self.value(test), branch) for test, branch in branches if branch]:
                    with self._only_if(test):
                        self._block(branch)
            case Allocate(buffer, size):
                self._allocate(buffer, size)
            case Free(buffer) if buffer.memory == "heap" and not self._loops:
                self.call("void", "pipe_release", [("ptr", self._slots[buffer])])
            case Produce(name, body):
                self.lines.append(_comment(name))
                self._block(body)

    @contextmanager
    def _only_if(self, condition: str) -> Iterator[None]:
        then, after = self.fresh("then"), self.fresh("after")
        self.lines.append(f"  br i1 {condition}, label %{then}, label %{after}")
        self._begin(then)
        with self.value.block():
            yield
        self.lines.append(f"  br label %{after}")
        self._begin(after)

    def _fail_unless(self, condition: str) -> None:
        good = self.fresh("good")
        self.lines.append(f"  br i1 {condition}, label %{good}, label %failed")
        self._begin(good)

    def _fail_if_stopped(self) -> None:
        if self._module.stoppable:
            slot = self._slot("%fixed", len(self._module.kernel.fixed) + 1)
            self._fail_unless(self.emit(f"icmp eq i8 {self.emit(f'load volatile i8, ptr {slot}')}, 0"))

    def _loop(self, loop: For) -> None:
        extent = self.value(loop.extent)
        self.value.forget(assigned((loop,)))
        with self._only_if(self.emit(f"icmp sgt i64 {extent}, 0")):
            before, top, end, index = self.label, self.fresh("loop"), self.fresh("end"), self.fresh("%i")
            self.lines += [_comment(loop.var.attr), f"  br label %{top}"]
            self._begin(top)
            self.lines.append(f"  {index} = phi i64 [0, %{before}], [{index}.next, %{end}]")
            self.names[loop.var.attr] = index
            self._loops.append(loop)
            self._block(loop.body)
            self._loops.pop()
            if _may_take_long(loop):
                self._fail_if_stopped()
            self.lines.append(f"  br label %{end}")
            self._begin(end)
            self.lines.append(f"  {index}.next = add nuw nsw i64 {index}, 1")
            self.lines.append(
                f"  br i1 {self.emit(f'icmp slt i64 {index}.next, {extent}')}, label %{top}, label %{end}.out"
            )
            self._begin(f"{end}.out")

    def _parallel(self, loop: For) -> None:
        kernel, own = (
            self._module.kernel,
            set(allocated(loop.body)),
        )
        known = {
            *kernel.buffers,
            *own,
            *(thing.attr for thing in (*kernel.params, *(name for name, _ in kernel.fixed))),
        }
        known |= {name for name in assigned((loop,)) if isinstance(name, str)}
        captured = [thing for name, thing in _mentioned(loop.body).items() if name not in known]
        closure = self._on_stack(f"[{len(captured) + 2} x i64]")
        values = [
            f"ptr {self.names[thing]}" if isinstance(thing, Buffer) else self.typed(thing)
            for thing in captured
        ]
        for number, value in enumerate(["ptr %call", "ptr %fixed", *values]):
            self.lines.append(f"  store {value}, ptr {self._slot(closure, number)}")
        name = f"task{len(self._module.declarations)}"
        self._module.declarations[name] = ""
        _Function(self._module).write_task(name, loop, captured)
        args = [
            ("ptr", f"@{name}"),
            ("ptr", closure),
            ("i64", self.value(loop.extent)),
            ("i64", self.emit("load i64, ptr %fixed")),
        ]
        self._fail_unless(self.emit(f"icmp eq i32 {self.call('i32', 'pipe_parallel', args)}, 0"))
        self.value.forget(assigned((loop,)))

    def _claim_stack(self, size: int) -> bool:
        """A vector's worth always has room, since it will live in registers."""
        if size > _VECTOR_BYTES and self._stack_bytes + size > _STACK_BYTES:
            return False
        self._stack_bytes += size
        return True

    def _allocate(self, buffer: Buffer, size: Node) -> None:
        if buffer not in self._slots:
            if buffer.memory == "heap" or not self._claim_stack(size.attr * buffer.type.bytes()):
                self._slots[buffer] = self._on_heap[buffer] = self._on_stack("[2 x i64]")
            else:
                self._slots[buffer] = self._on_stack(f"[{size.attr} x {self.type(buffer.type)}], align 64")
        self.names[buffer] = self._slots[buffer]
        if buffer in self._on_heap:
            count = self.emit(f"mul i64 {self.value(size)}, {buffer.type.bytes()}")
            self.names[buffer] = self.call(
                "ptr", "pipe_reserve", [("ptr", self._slots[buffer]), ("i64", count)]
            )
            self._fail_unless(self.emit(f"icmp ne ptr {self.names[buffer]}, null"))
        self.value.forget({buffer})

    def _prefetch(self, buffer: Buffer, index: Node, type: Type, for_writing: bool) -> None:
        if buffer.memory != "private" and buffer not in self._slots:  # A task's own scratch is in the cache.
            self._prefetches.for_run(buffer, index, type, self._loops, for_writing)

    def _load(self, value: Node) -> str:
        if value.args[0].type.lanes == 1:
            self._prefetch(value.ref, value.args[0], value.type, for_writing=False)
            return super()._load(value)
        if entries := table_of(value, self.features):
            return look_up(self, value, entries)
        self._prefetches.for_gather(value.ref, value.args[0], self._loops)
        return self._gathers.load(value)

    def _store(self, store: Store) -> None:
        index, type = store.coords[0], store.value.type
        value, pointer = self.value(store.value), self.address(store.buffer, index)
        self._prefetch(store.buffer, index, type, for_writing=True)
        if store.predicate is TRUE or store.predicate.type.lanes > 1:
            self._write_memory(store, type, value, pointer)
        else:
            with self._only_if(self.value(store.predicate)):
                self._write_memory(store, type, value, pointer)
        self.value.forget({store.buffer})

    def _write_memory(self, store: Store, type: Type, value: str, pointer: str) -> None:
        text, lanes, is_masked = self.type(type), type.lanes, store.predicate.type.lanes > 1
        if store.atomic:
            self._atomic(store.atomic, type, value, pointer)
        elif store.coords[0].type.lanes > 1 or is_masked:
            kind, places = (
                ("store", "ptr") if store.coords[0].type.lanes == 1 else ("scatter", f"<{lanes} x ptr>")
            )
            mask = self.value(store.predicate) if is_masked else "splat (i1 true)"
            name = f"llvm.masked.{kind}.{self.suffix(type)}.{f'v{lanes}' * (kind == 'scatter')}p0"
            self.call(
                "void",
                name,
                [(text, value), (places, pointer), ("i32", str(type.bytes())), (f"<{lanes} x i1>", mask)],
            )
        else:
            self.lines.append(f"  store {text} {value}, ptr {pointer}, align {type.bytes()}")

    def _atomic(self, op: Op, type: Type, value: str, pointer: str) -> None:
        text, bits = self.type(type), f"i{type.width}"
        if op in _ATOMIC and not type.is_float():
            self.emit(f"atomicrmw {op} ptr {pointer}, {text} {value} monotonic")
            return
        retry, done = self.fresh("retry"), self.fresh("swapped")
        self.lines.append(f"  br label %{retry}")
        self._begin(retry)
        old = self.emit(f"load atomic {bits}, ptr {pointer} monotonic, align {type.bytes()}")
        new = self.operation(op, type, [self.emit(f"bitcast {bits} {old} to {text}"), value])
        new = self.emit(f"bitcast {text} {new} to {bits}")
        swap = self.emit(f"cmpxchg ptr {pointer}, {bits} {old}, {bits} {new} monotonic monotonic")
        self.lines.append(
            f"  br i1 {self.emit(f'extractvalue {{{bits}, i1}} {swap}, 1')}, label %{done}, label %{retry}"
        )
        self._begin(done)


def _mentioned(block: Block) -> dict[object, Node | Buffer]:
    """The vars and args that a block uses, by name, and its buffers."""
    found: dict[object, Node | Buffer] = {
        s.buffer: s.buffer for s in statements(block) if isinstance(s, Store)
    }
    for value in nodes_in(block):
        if value.op in (Op.VAR, Op.ARG, Op.LOAD):
            found[value.ref or value.attr] = value.ref or value
    return found


def emit(
    kernel: Kernel,
    *,
    wide: bool,
    strict: bool,
    has_fma: bool,
    name: str = ENTRY,
    stoppable: bool = False,
    features: Sequence[str] = (),
) -> str:
    module = _Module(kernel, wide, stoppable, features)
    _Function(module).write_kernel(name, map_nodes(kernel.body, legalizer(expansions(has_fma), strict)))
    attributes = 'attributes #0 = { nounwind "prefer-vector-width"="512" }'
    return (
        "\n\n".join([*module.functions, "\n".join(filter(None, module.declarations.values())), attributes])
        + "\n"
    )
