"""Writes a kernel as an LLVM module.

Its entry is `i32 kernel(ptr call, ptr fixed)`, which returns 0, or 1 if memory ran out. Both arguments point
to slots of 8 bytes. `call` holds the buffers' addresses and then the Params. `fixed` holds the number of
threads and then the hoisted values. A stoppable kernel takes only the first 4 bytes as the number of threads,
and returns 1 soon after the next byte is set.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from pipe.backends.cpu import ENTRY, stage_marker
from pipe.backends.cpu.renderer.builder import Builder
from pipe.backends.cpu.renderer.conversions import marking_conversions, saturate
from pipe.backends.cpu.renderer.dot_products import sum_adjacent_lanes
from pipe.backends.cpu.renderer.gathers import Gathers
from pipe.backends.cpu.renderer.lookup_tables import look_up, permute, table_of
from pipe.backends.cpu.renderer.prefetches import Prefetches
from pipe.backends.cpu.renderer.widening import widened_channel
from pipe.ir.node import TRUE, Node
from pipe.ir.ops import Op
from pipe.ir.types import I32, U8, Type
from pipe.lower.legalize import legalizer
from pipe.lower.polynomials import expansions
from pipe.lower.program import (  # fmt: skip
    Allocate,
    Block,
    Buffer,
    Call,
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
    most_steps,
    nodes_in,
    statements,
)

_LONGEST_BLOCK = 7000
"""Instructions. LLVM's time grows with the square of a basic block's length."""
_VECTOR_BYTES = 256
_STACK_BYTES = 1 << 17
"""The most stack that one function's buffers may take. Threads on macOS have 512 KiB in all."""
_FEWEST_STOPPABLE_STEPS = 1 << 12
"""A loop with no more steps than this ends so soon that it need not check for Ctrl-C."""
_SELDOM = ', !prof !{!"branch_weights", i32 1, i32 1000}'
_NEARLY_ALWAYS = ', !prof !{!"branch_weights", i32 1000000, i32 1}'
_FEWEST_GROUPS_APART = 4
_ATOMIC = (Op.ADD, Op.AND, Op.OR, Op.XOR)


def _comment(text: str) -> str:
    return "  ; " + ascii(text)[1:-1]


def _split_long_blocks(lines: list[str]) -> tuple[list[str], str]:
    """Returns a function's body and attributes. One with a very long block is cut up and not optimised."""
    labels = [-1, *(i for i, line in enumerate(lines) if line.endswith(":")), len(lines)]
    if max(end - start for start, end in itertools.pairwise(labels)) <= _LONGEST_BLOCK:
        return lines, "#0"
    cuts = {i for start, end in itertools.pairwise(labels) for i in range(start + 400, end - 400, 400)}
    cut = [f"  br label %cut{i}\ncut{i}:\n{line}" if i in cuts else line for i, line in enumerate(lines)]
    return cut, "#0 noinline optnone"


def _may_take_long(loop: For) -> bool:
    """Whether a loop should check for Ctrl-C. One along a row does not, as its speed matters most."""
    is_row = loop.repeatable and not any(isinstance(inner, For) for inner in statements(loop.body))
    return not is_row and most_steps((loop,)) > _FEWEST_STOPPABLE_STEPS


@dataclass
class _Module:
    """What the functions of one kernel share."""

    kernel: Kernel
    wide: bool
    stoppable: bool
    features: Sequence[str]
    shared: Mapping[Kernel, str]
    """The name of each function that the kernel's Calls run."""
    declarations: dict[str, str] = field(default_factory=dict)
    functions: list[str] = field(default_factory=list)


class _Function(Builder):
    """Writes the statements of one function: the kernel's entry, or the body of a parallel loop."""

    def __init__(self, module: _Module, stages: Sequence[str] = ()) -> None:
        """`stages` are those whose production the function's code is a part of, outermost first."""
        super().__init__(module.declarations, module.wide, module.features)
        self._module, self._stages = module, [*stages]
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

    def _jump(self, target: str, then_begin: str) -> None:
        self.statement(f"br label %{target}")
        self._begin(then_begin)

    def _branch(self, condition: str, if_true: str, if_false: str, odds: str = "") -> None:
        """Ends a basic block with a conditional branch, and begins the block `if_true`."""
        self.statement(f"br i1 {condition}, label %{if_true}, label %{if_false}{odds}")
        self._begin(if_true)

    def _on_stack(self, declaration: str) -> str:
        name = self.fresh("%s")
        self._entry.append(f"  {name} = alloca {declaration}")
        return name

    def _slot(self, block: str, number: int) -> str:
        return self.emit(f"getelementptr i64, ptr {block}, i64 {number}")

    def _unpack(
        self, block: str, first: int, things: Sequence[Node | Buffer], wanted: Container[object]
    ) -> None:
        """Loads those of the buffers and scalars in consecutive slots that are wanted."""
        for number, thing in enumerate(things, first):
            if isinstance(thing, Buffer):
                if thing in wanted:
                    self.names[thing] = self.emit(f"load ptr, ptr {self._slot(block, number)}")
            elif thing.attr in wanted:
                stored = U8 if thing.type.is_bool() else thing.type
                value = self.emit(f"load {self.type(stored)}, ptr {self._slot(block, number)}")
                self.names[thing.attr] = self.cast(stored, thing.type, value) if stored is U8 else value

    def _unpack_arguments(self, body: Block) -> None:
        kernel, wanted = self._module.kernel, _mentioned(body)
        self._unpack("%call", 0, [*kernel.buffers, *kernel.params], wanted)
        self._unpack("%fixed", 1, [name for name, _ in kernel.fixed], wanted)

    def _finish(self, header: str) -> None:
        """Writes the exits for success and failure, and adds the function to the module."""
        on_heap = self._on_heap.values()
        for label, status in ((None, 0), ("failed", 1)):
            if label:
                self._begin(label)
            for slot in on_heap:
                self.call("void", "pipe_release", [("ptr", slot)])
            self.statement(f"ret i32 {status}")
        empty = [f"  store [2 x i64] zeroinitializer, ptr {slot}" for slot in on_heap]
        lines, attributes = _split_long_blocks([*self._entry, *empty, *self.lines])
        self._module.functions.append("\n".join([f"define {header} {attributes} {{", "start:", *lines, "}"]))

    def write_kernel(self, name: str, body: Block, linkage: str = "") -> None:
        self._unpack_arguments(body)
        if sum(isinstance(statement, Produce) for statement in body) < _FEWEST_GROUPS_APART:
            self._block(body)
        else:
            for statement in body:
                self._group(statement) if isinstance(statement, Produce) else self._statement(statement)
        self._finish(f"{linkage}i32 @{name}(ptr noalias %call, ptr %fixed){' noinline' * bool(linkage)}")

    def _unpack_closure(self, body: Block, captured: Sequence[Node | Buffer]) -> None:
        self.statement("%call = load ptr, ptr %closure")
        self.statement(f"%fixed = load ptr, ptr {self._slot('%closure', 1)}")
        self._unpack_arguments(body)
        self._unpack("%closure", 2, captured, _mentioned(body))

    def write_group(self, name: str, group: Produce, captured: Sequence[Node | Buffer]) -> None:
        self._unpack_closure(group.body, captured)
        self._block((group,))
        self._finish(f"internal i32 @{name}(ptr noalias %closure, ptr %unused) noinline")

    def write_task(self, name: str, loop: For, captured: Sequence[Node | Buffer]) -> None:
        """Writes a function that runs a parallel loop's steps until none is left, reusing its memory."""
        self._unpack_closure(loop.body, captured)
        self._jump("next", "next")
        index = self.names[loop.var.attr] = self.call("i64", "pipe_next", [("ptr", "%job")])
        self._branch(self.emit(f"icmp sge i64 {index}, 0"), "work", "done")
        self._loops.append(loop)
        with self._timed([], self._stages):
            self._block(loop.body)
        self._fail_if_stopped()
        self._jump("next", "done")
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
                    with self._only_if(test, _SELDOM * (statement.is_rare and branch is body)):
                        self._block(branch)
                        if statement.is_fast_path and branch is body:
                            # LLVM would merge the two sides' ends, and pass odd vectors there lane by lane.
                            self.call("void", "llvm.sideeffect", [])
            case Allocate(buffer, size):
                self._allocate(buffer, size)
            case Free(buffer) if buffer.memory == "heap" and not self._loops:
                self.call("void", "pipe_release", [("ptr", self._slots[buffer])])
            case Produce(name, body):
                with self._timed(self._stages, [*self._stages, name], is_production=True):
                    self._block(body)
            case Call():
                self._call(statement)

    @contextmanager
    def _timed(self, outside: list[str], inside: list[str], is_production: bool = False) -> Iterator[None]:
        """Marks where a thread goes from one stage's work to another's, for the profiler and for readers."""
        before, self._stages = self._stages, inside
        self.lines.append(stage_marker(outside, inside, is_production))
        yield
        self.lines.append(stage_marker(inside, outside, is_production))
        self._stages = before

    def _call(self, call: Call) -> None:
        values = [*(f"ptr {self.names[buffer]}" for buffer in call.buffers), *map(self.typed, call.args)]
        slots = self._on_stack(f"[{len(values)} x i64]")
        for number, value in enumerate(values):
            self.statement(f"store {value}, ptr {self._slot(slots, number)}")
        status = self.emit(f"call i32 @{self._module.shared[call.function]}(ptr {slots}, ptr %fixed)")
        self._fail_unless(self.emit(f"icmp eq i32 {status}, 0"))
        self.value.forget(assigned((call,)))

    @contextmanager
    def _only_if(self, condition: str, odds: str = "") -> Iterator[None]:
        then, after = self.fresh("then"), self.fresh("after")
        self._branch(condition, then, after, odds)
        with self.value.block():
            yield
        self._jump(after, after)

    def _fail_unless(self, condition: str) -> None:
        self._branch(condition, self.fresh("good"), "failed", _NEARLY_ALWAYS)

    def _fail_if_stopped(self) -> None:
        if self._module.stoppable:
            slot = self.emit("getelementptr i8, ptr %fixed, i64 4")
            self._fail_unless(self.emit(f"icmp eq i8 {self.emit(f'load volatile i8, ptr {slot}')}, 0"))

    def _loop(self, loop: For) -> None:
        extent = self.value(loop.extent)
        self.value.forget(assigned((loop,)))
        with self._only_if(self.emit(f"icmp sgt i64 {extent}, 0")):
            before, top, end, index = self.label, self.fresh("loop"), self.fresh("end"), self.fresh("%i")
            self.lines.append(_comment(loop.var.attr))
            self._jump(top, top)
            self.statement(f"{index} = phi i64 [0, %{before}], [{index}.next, %{end}]")
            self.names[loop.var.attr] = index
            if _may_take_long(loop):
                self._fail_if_stopped()
            self._loops.append(loop)
            self._block(loop.body)
            self._loops.pop()
            self._jump(end, end)
            self.statement(f"{index}.next = add nuw nsw i64 {index}, 1")
            is_more = self.emit(f"icmp slt i64 {index}.next, {extent}")
            self.statement(f"br i1 {is_more}, label %{top}, label %{end}.out")
            self._begin(f"{end}.out")

    def _closure(self, outlined: For | Produce) -> tuple[str, str, list[Node | Buffer]]:
        """Prepares to move a body to another function. Gives its name, its closure, and what that holds."""
        kernel = self._module.kernel
        known: set[object] = {*kernel.buffers, *allocated(outlined.body)}
        known |= {scalar.attr for scalar in (*kernel.params, *(name for name, _ in kernel.fixed))}
        known |= {name for name in assigned((outlined,)) if isinstance(name, str)}
        captured = [thing for name, thing in _mentioned(outlined.body).items() if name not in known]
        closure = self._on_stack(f"[{len(captured) + 2} x i64]")
        values = [f"ptr {self.names[it]}" if isinstance(it, Buffer) else self.typed(it) for it in captured]
        for number, value in enumerate(["ptr %call", "ptr %fixed", *values]):
            self.statement(f"store {value}, ptr {self._slot(closure, number)}")
        name = f"task{sum(not text for text in self._module.declarations.values())}"
        self._module.declarations[name] = ""
        return name, closure, captured

    def _group(self, group: Produce) -> None:
        """Calls a function that computes a stage at the root, so that LLVM can compile that by itself."""
        name, closure, captured = self._closure(group)
        _Function(self._module).write_group(name, group, captured)
        self._fail_unless(
            self.emit(f"icmp eq i32 {self.emit(f'call i32 @{name}(ptr {closure}, ptr null)')}, 0")
        )
        self.value.forget(assigned((group,)))

    def _parallel(self, loop: For) -> None:
        """Hands a loop's body to the thread pool, with a closure of the values that it uses."""
        name, closure, captured = self._closure(loop)
        _Function(self._module, self._stages).write_task(name, loop, captured)
        extent, threads = self.value(loop.extent), self.emit("load i64, ptr %fixed")
        threads = self.emit(f"and i64 {threads}, {I32.high}") if self._module.stoppable else threads
        args = [("ptr", f"@{name}"), ("ptr", closure), ("i64", extent), ("i64", threads)]
        with self._timed(self._stages, []):
            status = self.call("i32", "pipe_parallel", args)
        self._fail_unless(self.emit(f"icmp eq i32 {status}, 0"))
        self.value.forget(assigned((loop,)))

    def _claim_stack(self, size: int) -> bool:
        """Reserves stack if there is room. A vector's worth always fits, as it will live in registers."""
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

    def _may_be_far(self, buffer: Buffer) -> bool:
        """A task's own scratch is in the cache."""
        return buffer.memory != "private" and buffer not in self._slots

    def _prefetch(self, buffer: Buffer, index: Node, type: Type, for_writing: bool) -> None:
        if self._may_be_far(buffer):
            self._prefetches.for_dense(buffer, index, type, self._loops, for_writing)

    def _write(self, value: Node, args: list[str]) -> str:
        if value.op in (Op.SAD, Op.DOT):
            return sum_adjacent_lanes(self, value, args)
        if value.op == Op.CAST and (widened := widened_channel(self, value)):
            return widened
        if value.op == Op.SATURATE:
            return saturate(self, value, args[0])
        return permute(self, value, *args) if value.op == Op.PERMUTE else super()._write(value, args)

    def _load(self, value: Node) -> str:
        if value.args[0].type.lanes == 1:
            self._prefetch(value.ref, value.args[0], value.type, for_writing=False)
            return super()._load(value)
        if entries := table_of(value, self.features):
            return look_up(self, value, entries)
        if self._may_be_far(value.ref):
            self._prefetches.for_gather(value.ref, value.args[0], self._loops)
        return self._gathers.load(value)

    def _store(self, store: Store) -> None:
        index, type = store.coords[0], store.value.type
        value, pointer = self.value(store.value), self.address(store.buffer, index)
        self._prefetch(store.buffer, index, type, for_writing=True)
        is_branch = store.predicate is not TRUE and store.predicate.type.lanes == 1
        with self._only_if(self.value(store.predicate)) if is_branch else nullcontext():
            self._write_memory(store, type, value, pointer)
        self.value.forget({store.buffer})

    def _write_memory(self, store: Store, type: Type, value: str, pointer: str) -> None:
        text, lanes, is_masked = self.type(type), type.lanes, store.predicate.type.lanes > 1
        if store.atomic:
            self._atomic(store.atomic, type, value, pointer)
        elif store.coords[0].type.lanes > 1 or is_masked:
            name, places = f"store.{self.suffix(type)}.p0", "ptr"
            if store.coords[0].type.lanes > 1:
                name, places = f"scatter.{self.suffix(type)}.v{lanes}p0", f"<{lanes} x ptr>"
            mask = self.value(store.predicate) if is_masked else "splat (i1 true)"
            args = [(text, value), (places, pointer), ("i32", str(type.bytes())), (f"<{lanes} x i1>", mask)]
            self.call("void", f"llvm.masked.{name}", args)
        else:
            self.statement(f"store {text} {value}, ptr {pointer}, align {type.bytes()}")

    def _atomic(self, op: Op, type: Type, value: str, pointer: str) -> None:
        """Combines a value into memory with one instruction, or else with a compare-and-swap loop."""
        text, bits = self.type(type), f"i{type.width}"
        if op in _ATOMIC and not type.is_float():
            self.emit(f"atomicrmw {op} ptr {pointer}, {text} {value} monotonic")
            return
        retry, done = self.fresh("retry"), self.fresh("swapped")
        self._jump(retry, retry)
        old = self.emit(f"load atomic {bits}, ptr {pointer} monotonic, align {type.bytes()}")
        new = self.operation(op, type, [self.emit(f"bitcast {bits} {old} to {text}"), value])
        new = self.emit(f"bitcast {text} {new} to {bits}")
        swap = self.emit(f"cmpxchg ptr {pointer}, {bits} {old}, {bits} {new} monotonic monotonic")
        self._branch(self.emit(f"extractvalue {{{bits}, i1}} {swap}, 1"), done, retry)


def _mentioned(block: Block) -> dict[object, Node | Buffer]:
    """Finds the buffers that a block uses, and its vars and arguments by their names."""
    found: dict[object, Node | Buffer] = {
        s.buffer: s.buffer for s in statements(block) if isinstance(s, Store)
    }
    found |= {buffer: buffer for s in statements(block) if isinstance(s, Call) for buffer in s.buffers}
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
    """Returns a kernel's module as text. `wide` gives vectors 64-bit indices, and `features` are LLVM's."""
    functions = dict.fromkeys(s.function for s in statements(kernel.body) if isinstance(s, Call))
    shared = {function: f"shared{number}" for number, function in enumerate(functions)}
    module = _Module(kernel, wide, stoppable, features, shared)
    marked = marking_conversions(features)
    legalized = legalizer(expansions(has_fma), strict, lambda index: index.lanes > 1 and not wide)

    def legal(value: Node) -> Node:
        return legalized(marked(value))

    for function, label in shared.items():
        writer = _Function(replace(module, kernel=function))
        writer.write_kernel(label, map_nodes(function.body, legal), "internal ")
    _Function(module).write_kernel(name, map_nodes(kernel.body, legal))
    attributes = 'attributes #0 = { nounwind "prefer-vector-width"="512" }'
    declarations = "\n".join(filter(None, module.declarations.values()))
    return "\n\n".join([*module.functions, declarations, attributes]) + "\n"
