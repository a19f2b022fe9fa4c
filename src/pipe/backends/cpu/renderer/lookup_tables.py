"""Looks elements up in a table that is held in registers, on x86."""

from __future__ import annotations

from collections.abc import Sequence

from pipe.backends.cpu.renderer.builder import Builder
from pipe.ir.node import Node, is_const
from pipe.ir.ops import Op
from pipe.ir.types import Type, UInt, with_lanes
from pipe.lower.program import Buffer
from pipe.lower.simd.permutes import elements_per_permute
from pipe.schedule.machine import has_permutes, is_small_table

_SUFFIXES = {8: "qi", 16: "hi", 32: "d"}


def _known_size(buffer: Buffer) -> int:
    """Counts the elements from a buffer's start that are sure to be readable."""
    if buffer.memory != "external":
        return int(buffer.size.range[0])
    if not all(map(is_const, (*buffer.extents, *buffer.strides))) or not is_const(buffer.offset, 0):
        return 0
    size = 1
    for stride, extent in sorted((s.attr, e.attr) for s, e in zip(buffer.strides, buffer.extents)):
        size *= extent if stride == size else 1
    return size


def table_of(load: Node, features: Sequence[str]) -> range | None:
    """Returns the elements that a gather can reach, if they make a table that is quicker to permute."""
    (low, high), lanes, size = load.args[0].range, load.args[0].type.lanes, _known_size(load.ref)
    # LLVM can hang on a vector whose length is no power of two, or is very short.
    if lanes < 8 or lanes & lanes - 1 or not is_small_table(load.type, high - low + 1, features):
        return None
    if not has_permutes(load.type, features):  # Its registers are loaded whole.
        count = -(-(high - low + 1) // 16) * 16
        low = min(low, size - count)
        high = max(high, low + count - 1)
    return range(int(low), int(high) + 1) if low >= 0 and high < size else None


def _pick(code: Builder, type: Type, found: Sequence[str], keys: tuple[Type, str], first_bit: int) -> str:
    """Picks among vectors by the keys' bits, from `first_bit` up."""
    if len(found) == 1:
        return found[0]
    (key, value), bit = keys, (len(found) - 1).bit_length() - 1
    lower, upper = (
        _pick(code, type, some, keys, first_bit) for some in (found[: 1 << bit], found[1 << bit :])
    )
    masked = code.operation(Op.AND, key, [value, code.constant(key, 1 << first_bit + bit)])
    return code.select(
        type.lanes, code.type(type), code.operation(Op.EQ, key, [masked, "zeroinitializer"]), lower, upper
    )


def _with_permutes(code: Builder, register: Type, parts: Sequence[str], keys: tuple[Type, str]) -> str:
    """Looks keys up in each pair of AVX-512 registers, and picks a pair by their high bits."""
    type, low = code.type(register), code.cast(keys[0], register, keys[1])
    name = f"llvm.x86.avx512.vpermi2var.{_SUFFIXES[register.width]}.512"
    pairs = zip(parts[::2], [*parts[1::2], parts[-1]])
    found = [code.call(type, name, [(type, a), (type, low), (type, b)]) for a, b in pairs]
    return _pick(code, register, found, keys, register.lanes.bit_length())


def _with_shuffles(code: Builder, parts: Sequence[str], keys: str, width: int) -> str:
    """Looks a key's low four bits up in every part with `pshufb`. Its higher bits pick among the parts."""
    type, words = f"<{width} x i8>", f"<{width // 2} x i16>"
    shuffle = "llvm.x86.avx512.pshuf.b.512" if width == 64 else "llvm.x86.avx2.pshuf.b"
    low, wide = code.emit(f"and {type} {keys}, splat (i8 15)"), code.emit(f"bitcast {type} {keys} to {words}")

    def pick(some: Sequence[str]) -> str:
        if len(some) == 1:
            return code.call(type, shuffle, [(type, some[0]), (type, low)])
        bit = (len(some) - 1).bit_length() - 1
        first, second = pick(some[: 1 << bit]), pick(some[1 << bit :])
        raised = code.emit(f"shl {words} {wide}, splat (i16 {3 - bit})")
        signs = code.emit(f"bitcast {words} {raised} to {type}")
        is_set = code.emit(f"icmp slt {type} {signs}, zeroinitializer")
        return code.select(width, type, is_set, second, first)

    return pick(parts)


def _load_part(code: Builder, buffer: Buffer, first: int, count: int, type: Type) -> str:
    """Loads a vector of which only `count` elements need be readable."""
    pointer = code.emit(f"getelementptr {code.type(buffer.type)}, ptr {code.names[buffer]}, i64 {first}")
    own = code.type(type)
    if count >= type.lanes:
        return code.emit(f"load {own}, ptr {pointer}, align 1")
    mask = f"<{', '.join(f'i1 {int(lane < count)}' for lane in range(type.lanes))}>"
    args = [("ptr", pointer), ("i32", "1"), (f"<{type.lanes} x i1>", mask), (own, "zeroinitializer")]
    return code.call(own, f"llvm.masked.load.{code.suffix(type)}.p0", args)


def look_up(code: Builder, load: Node, entries: range) -> str:
    """Writes a gather as a lookup in the registers that hold the entries that `table_of` found."""
    index, lanes, may_permute = load.args[0], load.type.lanes, has_permutes(load.type, code.features)
    register = with_lanes(UInt(load.type.width), code.register_bytes // load.type.bytes())
    piece, parts = register if may_permute else with_lanes(register, 16), []
    for first in entries[:: piece.lanes]:
        part = _load_part(code, load.ref, first, entries.stop - first, piece)
        parts.append(code.shuffle(piece, [part], [i % piece.lanes for i in range(register.lanes)]))
    key = with_lanes(UInt(max(load.type.width, 8 if len(entries) <= 256 else 16)), lanes)
    keys = code.operation(Op.SUB, index.type, [code.value(index), code.constant(index.type, entries.start)])
    keys, found = code.cast(index.type, key, keys), []
    for first in range(0, lanes, register.lanes):
        some = code.shuffle(key, [keys], [(first + i) % lanes for i in range(register.lanes)])
        found.append(
            _with_permutes(code, register, parts, (with_lanes(key, register.lanes), some))
            if may_permute
            else _with_shuffles(code, parts, some, register.lanes)
        )
    bits = code.shuffle(register, found, range(lanes))
    return code.emit(f"bitcast {code.type(with_lanes(register, lanes))} {bits} to {code.type(load.type)}")


def _permute_piece(code: Builder, type: Type, piece: str, keys: str) -> str:
    """Picks an element of a piece of a table into the low bits of each 32-bit key."""
    size, given = code.register_bytes, code.type(type)
    words = f"<{size // 4} x i32>"

    def bits(value: str, old: str, new: str) -> tuple[str, str]:
        return new, code.emit(f"bitcast {old} {value} to {new}")

    if size == 64:
        wide = with_lanes(UInt(8 * 128 // type.lanes), type.lanes)
        half, piece = with_lanes(wide, type.lanes // 2), code.cast(type, wide, piece)
        low, high = (code.shuffle(wide, [piece], range(i, i + half.lanes)) for i in (0, half.lanes))
        own, name = code.type(half), f"avx512.vpermi2var.{_SUFFIXES[wide.width]}.512"
        args = [(own, low), bits(keys, words, own), (own, high)]
    elif type.width == 32:
        own, name, args = words, "avx2.permd", [(given, piece), (words, keys)]
    else:
        if type.width == 16:  # Each key becomes the numbers of its element's two bytes.
            keys = code.emit(
                f"or {words} {code.emit(f'mul {words} {keys}, splat (i32 514)')}, splat (i32 256)"
            )
        own, name = "<32 x i8>", "avx2.pshuf.b"
        twice = code.shuffle(type, [piece], [*range(type.lanes)] * 2)
        args = [bits(twice, code.type(with_lanes(type, 2 * type.lanes)), own), bits(keys, words, own)]
    return bits(code.call(own, f"llvm.x86.{name}", args), own, words)[1]


def permute(code: Builder, value: Node, table: str, keys: str) -> str:
    """Writes a PERMUTE whose keys fill one register."""
    source, words = value.args[0].type, value.args[1].type
    whole, result = (with_lanes(UInt(type.width), type.lanes) for type in (source, value.type))
    table, found = code.emit(f"bitcast {code.type(source)} {table} to {code.type(whole)}"), ""
    length = elements_per_permute(source, code.features)
    for first in range(0, source.lanes, length):
        piece = code.shuffle(whole, [table], range(first, first + length))
        part = _permute_piece(code, with_lanes(whole, length), piece, keys)
        is_earlier = code.operation(Op.LT, words, [keys, code.constant(words, first)])
        found = code.select(words.lanes, code.type(words), is_earlier, found, part) if found else part
    return code.emit(
        f"bitcast {code.type(result)} {code.cast(words, result, found)} to {code.type(value.type)}"
    )
