"""Looks elements up in a table that is held in registers, on x86."""

from __future__ import annotations

from collections.abc import Sequence

from pipe.backends.cpu.renderer.builder import Builder
from pipe.ir.node import Node, is_const
from pipe.ir.ops import Op
from pipe.ir.types import Type, UInt, with_lanes
from pipe.lower.program import Buffer
from pipe.lower.simd.permutes import elements_per_permute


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
    """Returns the offsets of the registers that hold all that a gather can reach, if it is a small table."""
    (low, high), lanes = load.args[0].range, load.args[0].type.lanes
    # LLVM can hang on a vector whose length is no power of two.
    if lanes == 1 or lanes & lanes - 1 or load.type.bytes() > 1 or "avx2" not in features:
        return None
    piece = 64 if "avx512vbmi" in features else 16
    count = -(-(high - low + 1) // piece) * piece
    first = min(low, _known_size(load.ref) - count)
    return (
        range(first, first + count, piece) if count <= 256 and first >= 0 and high < first + count else None
    )


def _with_permutes(code: Builder, parts: Sequence[str], keys: str) -> str:
    """Looks keys up in each half of the table with AVX-512 VBMI, and picks a half by their top bit."""
    type, (a, b, c, d, *_) = "<64 x i8>", [*parts] * 4
    lower, upper = (
        code.call(type, "llvm.x86.avx512.vpermi2var.qi.512", [(type, p), (type, keys), (type, q)])
        for p, q in ((a, b), (c, d))
    )
    is_upper = code.emit(f"icmp slt {type} {keys}, zeroinitializer")
    return code.select(64, type, is_upper, upper, lower)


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


def look_up(code: Builder, load: Node, entries: range) -> str:
    """Writes a gather as a lookup in the registers that `table_of` found."""
    index, lanes, low, piece = load.args[0], load.type.lanes, entries.start, entries.step
    width, parts = code.register_bytes, []
    for first in entries:
        pointer = code.emit(f"getelementptr i8, ptr {code.names[load.ref]}, i64 {first}")
        part = code.emit(f"load <{piece} x i8>, ptr {pointer}, align 1")
        parts.append(code.shuffle(with_lanes(load.type, piece), [part], [i % piece for i in range(width)]))
    keys = code.operation(Op.SUB, index.type, [code.value(index), code.constant(index.type, low)])
    keys, found = code.cast(index.type, load.type, keys), []
    for first in range(0, lanes, width):
        some = code.shuffle(load.type, [keys], [(first + i) % lanes for i in range(width)])
        found.append(
            _with_permutes(code, parts, some) if piece == 64 else _with_shuffles(code, parts, some, width)
        )
    return code.shuffle(with_lanes(load.type, width), found, range(lanes))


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
        own, name = code.type(half), f"avx512.vpermi2var.{ {8: 'qi', 16: 'hi', 32: 'd'}[wide.width] }.512"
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
