"""Prints host programs as functions of a `call`, in a language with braces.

Each operation becomes a call of a function that the templates define, under one name in every language.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager

from pipe.analysis.arguments import Key
from pipe.analysis.checks import Check
from pipe.backends.opengl.operations import BorrowTexture, CopyBox, Draw, DropTexture, MoveTexture, NewTexture
from pipe.backends.rendering.expressions import CONDITIONAL, UNARY, Expression, Precedence
from pipe.backends.rendering.listing import Listing
from pipe.backends.rendering.values import Values
from pipe.export.drawing import uniform_value
from pipe.export.interface import Interface
from pipe.export.kernels import Kernels, ShaderFile
from pipe.export.manifest import ERRORS
from pipe.export.text import UniqueNames, c_word
from pipe.export.variants import Exported
from pipe.ir.node import FALSE, ZERO, Node, node
from pipe.ir.ops import Op
from pipe.ir.types import BOOL, INDEX
from pipe.lower.host import program as host
from pipe.lower.program import Buffer, Kernel
from pipe.lower.shaders.surfaces import PLANE

_EXCESS, _IS_WASTEFUL = node(Op.ARG, INDEX, attr=("excess",)), node(Op.ARG, BOOL, attr=("is_wasteful",))
"""Where a partition's measure leaves its results for `for_each_tile`."""


class HostFunction(ABC):
    """Writes the body of one function of a host. A subclass spells its language's formulas and errors."""

    code: Listing

    @abstractmethod
    def _write(self, value: Node, args: list[Expression]) -> Expression:
        """Computes one node from its operands."""

    @abstractmethod
    def _failure(self, kind: str, message: Sequence[str | Node]) -> str:
        """Spells a statement that ends the call with an error."""

    @abstractmethod
    def procedure(self, name: str) -> str:
        """Returns the text of a function that takes the call, and may fail."""

    @abstractmethod
    def predicate(self, name: str) -> str:
        """Returns the text of a function that takes the call, and gives true if it reaches its end."""

    def compute(self, value: Node) -> Expression:
        """Computes a formula ahead of its use, so that what it shares with the next ones gets a variable."""
        return self._value(value)

    def __call__(self, value: Node, least: Precedence = CONDITIONAL) -> str:
        """Spells a formula, in parentheses if it binds less than `least`, and declares its variables."""
        return self.code.text_of(Expression("{}", [self.compute(value)], least=[least]))

    def line(self, text: str) -> None:
        for part in text.split("\n"):
            self.code.statement(part)

    def forget(self) -> None:
        """Has later formulas computed anew, since the call's numbers may have changed."""
        self._value = Values(self._write)

    def enforce(self, *checks: Check) -> None:
        for check in checks:
            with self.code.block(f"if (!{self(check.holds, UNARY)})"), self._value.block():
                self.line(self._failure(ERRORS[check.error], check.message))


class HostPrinter(ABC):
    def __init__(self, interface: Interface, variants: Sequence[Exported], kernels: Kernels) -> None:
        self._interface, self._kernels, self._namer = interface, kernels, UniqueNames()
        self.numbers = {each.attr: each.attr[0] for each in (_EXCESS, _IS_WASTEFUL)}
        """The name of each number that the host program sets."""
        self.buffers: dict[str, str] = {}
        """The constant for each buffer, by its name in the manifest: arrays, then tables, then stages."""
        for array in (*interface.arrays, *interface.tables):
            self._buffer_named(array.name)
        self.functions: list[str] = []
        self._procedures: dict[host.Procedure, str] = {}
        self._by_text: dict[str, str] = {}
        self._write_entry()
        for variant in variants:
            self._write_variant(variant)
        self._write_dispatch(variants)

    @abstractmethod
    def _function(self) -> HostFunction: ...

    @abstractmethod
    def _invoke(self, code: HostFunction, function: str, *arguments: object) -> None:
        """Writes a call of a function that takes the `call` first, and passes on its failure."""

    @abstractmethod
    def _list(self, c_type: str, items: Sequence[str]) -> str: ...

    @abstractmethod
    def _record(self, c_type: str, **fields: object) -> str: ...

    @abstractmethod
    def _variable(self, name: str, as_reference: bool = False) -> str:
        """Spells one of the numbers that the host program sets."""

    @abstractmethod
    def _require(self, code: HostFunction, statement: host.Require) -> None: ...

    @abstractmethod
    def _program(self, shader: ShaderFile) -> str:
        """Spells the argument that tells `draw` which shader to use."""

    @abstractmethod
    def _write_dispatch(self, variants: Sequence[Exported]) -> None: ...

    def _scalars(self, code: HostFunction, values: Sequence[Node]) -> list[str]:
        return list(map(code, values))

    def _launch(self, code: HostFunction, kernel: Kernel, buffers: str) -> None:
        raise NotImplementedError("this host has no kernels")

    def number(self, key: Key, as_reference: bool = False) -> str:
        if key not in self.numbers:
            parts = (key[1], key[0], *key[2:]) if any(isinstance(part, str) for part in key[1:]) else key
            words = ["plane" if part == PLANE else str(part) for part in parts]
            self.numbers[key] = self._namer(c_word("_".join(words), "number"))
        return self._variable(self.numbers[key], as_reference)

    def _buffer_named(self, name: str) -> str:
        if name not in self.buffers:
            self.buffers[name] = self._namer(f"BUFFER_{c_word(name, 'stage')}")
        return self.buffers[name]

    def _buffer(self, buffer: Buffer) -> str:
        return self._buffer_named(self._names[buffer])

    def _write_entry(self) -> None:
        """Writes what comes before the choice of a variant."""
        interface, code = self._interface, self._function()
        for i, array in enumerate(interface.inputs):
            for d, origin in enumerate(interface.origins(array)):
                if origin is not ZERO:
                    self._invoke(code, "move_input", i, d, code(origin))
        self.functions.append(code.procedure("place_inputs"))
        code = self._function()
        for i, array in enumerate(interface.outputs, len(interface.inputs)):
            for d, span in enumerate(interface.usual_window(array)):
                ends = () if span is None else map(code, span)
                self._invoke(code, "lack_usual_extent" if span is None else "size_dimension", i, d, *ends)
            self._invoke(code, "lay_out_output", i)
        self.functions.append(code.procedure("size_outputs"))
        code = self._function()
        code.enforce(*interface.checks)
        self.functions.append(code.procedure("check_bounds"))

    def _write_variant(self, variant: Exported) -> None:
        code = self._function()
        for holds in variant.when:
            code.line(f"if (!{code(holds, UNARY)}) return false;")
        self.functions.append(code.predicate(f"suits_{variant.name}"))
        self._names, code = self._interface.buffer_names(variant.program), self._function()
        self._block(code, variant.host_program)
        self.functions.append(code.procedure(f"compute_{variant.name}"))

    def _procedure(self, procedure: host.Procedure) -> str:
        """Prints a procedure once, and returns its function's name. Variants share identical ones."""
        if procedure not in self._procedures:
            self._block(code := self._function(), procedure.body)
            if (text := code.procedure(procedure.name)) not in self._by_text:
                self._by_text[text] = self._namer(f"do_{c_word(procedure.name, 'stage')}")
                self.functions.append(code.procedure(self._by_text[text]))
            self._procedures[procedure] = self._by_text[text]
        return self._procedures[procedure]

    def _block(self, code: HostFunction, block: Sequence[host.Statement]) -> None:
        for statement in block:
            match statement:
                case Check():
                    code.enforce(statement)
                case host.Require():
                    self._require(code, statement)
                case host.Assign(values):
                    for _, value in values:
                        code.compute(value)
                    for number, value in values:
                        code.line(f"{self.number(number.attr)} = {code(value)};")
                case host.If(condition, body):
                    with code.code.block(f"if ({code(condition)})"):
                        self._block(code, body)
                case host.For(counter, extent, body):
                    with self._loop(code, counter, extent):
                        self._block(code, body)
                case host.Repeat():
                    self._repeat(code, statement)
                case host.Procedure():
                    self._invoke(code, self._procedure(statement))
                case host.Partition():
                    self._partition(code, statement)
                case host.Operation():
                    self._operation(code, statement)
            if not isinstance(statement, Check | host.Require | host.Operation):
                code.forget()

    def _loop(self, code: HostFunction, number: Node, extent: Node) -> AbstractContextManager[object]:
        counter, first, end = self.number(number.attr), code(ZERO), code(extent, UNARY)
        code.forget()
        return code.code.block(f"for ({counter} = {first}; {counter} < {end}; {counter}++)")

    def _repeat(self, code: HostFunction, repeat: host.Repeat) -> None:
        with self._loop(code, repeat.counter, repeat.count):
            self._block(code, repeat.body)
            if repeat.period > 1:
                code.line(f"if ({code(repeat.counter % repeat.period < repeat.period - 1)}) continue;")
            self._block(code, repeat.test)
            if clear := [f"!is_any_set(call, {self._buffer(b)}, {code(b.size)})" for b in repeat.flags]:
                code.line(f"if ({' && '.join(clear)}) break;")

    def _partition(self, code: HostFunction, partition: host.Partition) -> None:
        name, otherwise = partition.name, partition.otherwise
        results = host.Assign(((_EXCESS, partition.excess), (_IS_WASTEFUL, partition.is_wasteful)))
        # Where a block ends by giving up, the rest of it only finds which stage is to blame.
        gives_up = isinstance(otherwise[-1], host.Require) and otherwise[-1].holds is FALSE
        procedures = (
            host.Procedure(f"measure {name}", (*partition.measure, results)),
            host.Procedure(f"tile of {name}", partition.body),
            host.Procedure(f"untiled {name}", otherwise[-1:] if gives_up else otherwise),
        )
        spans = []
        for low, extent, least in partition.tile:
            numbers = {"min": self.number(low.attr, True), "extent": self.number(extent.attr, True)}
            spans.append(self._record("", **numbers, smallest=code(least)))
        tile = self._list("struct tile_span", spans)
        self._invoke(code, "for_each_tile", len(spans), tile, *map(self._procedure, procedures))

    def _operation(self, code: HostFunction, operation: host.Operation) -> None:
        def place(place: host.Place) -> tuple[str, str]:
            return self._buffer(place.buffer), "DEVICE" if place.on_device else "HOST"

        def formulas(values: Sequence[Node]) -> str:
            return self._list("int64_t", list(map(code, values)))

        def buffers(each: Sequence[Buffer]) -> str:
            return self._list("int", [*map(self._buffer, each), "END"])

        match operation:
            case host.Allocate(where) if where.buffer.memory == "external":
                self._invoke(code, "mirror", *place(where))
            case host.Allocate(where, count):
                self._invoke(code, "allocate", *place(where), code(count * where.buffer.type.bytes()))
            case host.Free(where):
                self._invoke(code, "release", *place(where))
            case host.Copy(where):
                self._invoke(code, "copy_to", *place(where))
            case host.Swap(first, second):
                self._invoke(code, "swap", self._buffer(first.buffer), *place(second))
            case host.Persist(buffer):
                self._invoke(code, "persist", self._buffer(buffer))
            case host.Launch(kernel):
                self._launch(code, kernel, buffers(kernel.buffers))
            case BorrowTexture(buffer):
                self._invoke(code, "borrow_texture", self._buffer(buffer))
            case DropTexture(buffer):
                self._invoke(code, "drop_texture", self._buffer(buffer))
            case MoveTexture(source, destination):
                self._invoke(code, "move_texture", self._buffer(source), self._buffer(destination))
            case NewTexture(buffer, width, height, components, format):
                form = components, format.size, format.sampled.upper(), str(format.is_wide).lower()
                self._invoke(code, "new_texture", self._buffer(buffer), code(width), code(height), *form)
            case CopyBox(surface, value, to_device, offset, extents):
                across, down = zip(*operation.steps)
                box = self._record(
                    "struct box",
                    dimensions=len(extents),
                    channel=-1 if surface.channel is None else surface.channel,
                    per_texel=len(surface.planes(value)[0]),
                    size=operation.buffer.type.bytes(),
                    offset=code(offset),
                    extents=formulas(extents),
                    strides=formulas(operation.buffer.strides),
                    across=formulas(across),
                    down=formulas(down),
                )
                self._invoke(code, "copy_box", *place(host.Place(operation.buffer, to_device)), box)
            case Draw(shader, buffer, viewport):
                program = self._program(self._kernels.shader_file(shader))
                textures = self._buffer(buffer), buffers(operation.sources), formulas(viewport)
                uniforms = self._scalars(code, list(map(uniform_value, shader.uniforms)))
                self._invoke(code, "draw", program, *textures, self._list("slot", uniforms))
