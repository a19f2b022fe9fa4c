"""A kernel's declared parameters, and the arguments that each takes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl

from pipe.backends.host_memory import dense_strides
from pipe.backends.opencl.driver.images import OpenCLImage
from pipe.errors import InputError
from pipe.opencl.images import Image, Sampler
from pipe.runtime.arrays import as_operand

_INTEGER_BYTES = {"char": 1, "short": 2, "int": 4, "long": 8}
_SCALARS = {"half": "f2", "float": "f4", "double": "f8"}
_SCALARS |= {name: f"i{size}" for name, size in _INTEGER_BYTES.items()}
_SCALARS |= {f"u{name}": f"u{size}" for name, size in _INTEGER_BYTES.items()}
_BUILT_IN = re.compile(rf"({'|'.join(_SCALARS)})(2|3|4|8|16)?")
_OBJECT = re.compile(r"image\w+_t|sampler_t")
_TYPEDEF = re.compile(r"\btypedef\s+([\w\s]+?)\s+(\w+)\s*;")
_QUALIFIERS = re.compile(
    r"\*|\b(__)?(const|volatile|restrict|signed|global|constant|local|(read|write)_only)\b"
)
_ADDRESS = cl.kernel_arg_address_qualifier
_SPACES = {_ADDRESS.GLOBAL: "global", _ADDRESS.CONSTANT: "constant", _ADDRESS.LOCAL: "local"}


class Mismatch(Exception):
    """Says what an argument must be."""


def _spelled(type: str) -> str:
    words = _QUALIFIERS.sub(" ", type).split()
    if words[-1:] == ["int"] and {"short", "long"} & set(words):
        words.pop()
    return "u" + ("".join(words[1:]) or "int") if words[:1] == ["unsigned"] else " ".join(words)


def typedefs(texts: Iterable[str]) -> dict[str, str]:
    """Finds the plain typedefs that have one meaning, since drivers report only a typedef's name."""
    found: dict[str, set[str]] = {}
    for text in texts:
        for type, name in _TYPEDEF.findall(re.sub(r"//[^\n]*|/\*.*?\*/", " ", text, flags=re.DOTALL)):
            found.setdefault(name, set()).add(_spelled(type))
    return {name: types.pop() for name, types in found.items() if len(types) == 1}


def is_in_c_order(image: OpenCLImage) -> bool:
    return 0 in image.shape or image._lies_like(dense_strides(image.shape, image.dtype.itemsize))


@dataclass(frozen=True)
class KernelParameter:
    name: str
    type: str
    """The C type of the value, or of what it points to."""
    space: str
    """The address space of a pointer, or "" for any other parameter."""
    is_const: bool
    size: int | None = None
    """The bytes of a struct, if they are known."""

    @staticmethod
    def of(kernel: Any, number: int, known: Mapping[str, str]) -> KernelParameter:
        info = cl.kernel_arg_info
        name, declared, address, qualifiers = (
            kernel.get_arg_info(number, what)
            for what in (info.NAME, info.TYPE_NAME, info.ADDRESS_QUALIFIER, info.TYPE_QUALIFIER)
        )
        # PoCL's macros rename whatever shares a name with a built-in function, such as `step`.
        name, type = name.removeprefix("_cl_"), _spelled(declared)
        for _ in known:
            type = known.get(type, type)
        space = "" if _OBJECT.fullmatch(type) else _SPACES.get(address, "")
        is_const = space == "constant" or bool(qualifiers & cl.kernel_arg_type_qualifier.CONST)
        return KernelParameter(name, type, space, is_const)

    def __str__(self) -> str:
        const = "const " * (self.is_const and self.space == "global")
        return f"{self.space} {const}{self.type} *{self.name}" if self.space else f"{self.type} {self.name}"

    @cached_property
    def element(self) -> tuple[np.dtype[Any], int] | None:
        """The dtype and the lanes of a built-in type."""
        found = _BUILT_IN.fullmatch(self.type)
        return (np.dtype(_SCALARS[found[1]]), int(found[2] or 1)) if found else None

    @property
    def is_struct(self) -> bool:
        return not self.space and self.element is None and not _OBJECT.fullmatch(self.type)

    def accept(self, value: Any) -> Any:
        """Bytes for a value, and otherwise the memory or the sampler."""
        if self.space == "local":
            if not isinstance(value, cl.LocalMemory) or value.size < 1:
                raise Mismatch("pipe.opencl.LocalMemory(size), with a size of 1 byte or more")
            return value
        if self.space:
            return self._memory(value)
        if self.type == "sampler_t":
            if not isinstance(value, Sampler | cl.Sampler):
                raise Mismatch("a pipe.opencl.Sampler")
            return value
        if _OBJECT.fullmatch(self.type):
            is_right = isinstance(value, Image) and self.type == f"image{len(value.shape) - 1}d_t"
            if not is_right and not isinstance(value, cl.Image):
                raise Mismatch(f"a {self.type[5]}D pipe.opencl.Image")
            return value
        return self._bytes(value)

    def _memory(self, value: Any) -> Any:
        if isinstance(value, cl.Buffer):
            return value
        if isinstance(value, Image | cl.Image | np.generic | int | float | list | tuple):
            raise Mismatch("a NumPy array or a device image")
        try:
            memory = value if isinstance(value, np.ndarray) and value.dtype.names else as_operand(value, "it")
        except InputError:
            raise Mismatch("a NumPy array or a device image") from None
        if not isinstance(memory, np.ndarray | OpenCLImage) or memory.dtype.hasobject:
            raise Mismatch("a NumPy array or an image on an OpenCL device")
        if self.element and not self.holds(memory.dtype):
            wanted = self.element[0].name
            raise Mismatch(f"{wanted}, as from array.astype(np.{wanted})")
        if isinstance(memory, OpenCLImage) and not is_in_c_order(memory):
            raise Mismatch("in C order with no gaps, as from pipe.to_device(np.ascontiguousarray(image))")
        is_writeable = isinstance(value, np.ndarray) and value.flags.writeable
        if isinstance(memory, np.ndarray) and not self.is_const and not is_writeable:
            raise Mismatch("a NumPy array that can be written, unless the kernel declares it const")
        return memory

    def holds(self, given: np.dtype[Any]) -> bool:
        """Whether it may point to an array of this dtype."""
        if self.element is None:
            return True
        dtype, lanes = self.element
        if given.names:
            return all(given[name] == dtype for name in given.names)
        is_complex = given.isnative and given.name == f"complex{dtype.itemsize * 16}"
        is_pair = is_complex and (dtype.kind, lanes) == ("f", 2)
        return given == dtype or is_pair or (given == np.bool_ and dtype.itemsize == 1)

    def _bytes(self, value: Any) -> bytes:
        if self.element is None:
            is_plain = isinstance(value, np.generic | np.ndarray) and not value.dtype.hasobject
            data = value.tobytes() if is_plain else value
            if not isinstance(data, bytes) or len(data) != (self.size or len(data)):
                size = f" of {self.size} bytes" * bool(self.size)
                raise Mismatch(f"a NumPy scalar or record{size}, or as many bytes, laid out as its type is")
            return data
        dtype, lanes = self.element
        plain = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        numbers = list(plain) if isinstance(plain, list | tuple) and lanes > 1 else [plain]
        if lanes == 3 and isinstance(value, np.generic | np.ndarray) and value.dtype.names:
            numbers = numbers[:3]
        whole, allowed = ("", (int, float)) if dtype.kind == "f" else ("whole ", (int,))
        wanted = f"a {whole}number" if lanes == 1 else f"{lanes} {whole}numbers"
        if len(numbers) != lanes or not all(isinstance(n, allowed) for n in numbers):
            raise Mismatch(wanted)
        try:
            with np.errstate(all="ignore"):
                return np.array(numbers + [0] * (lanes == 3), dtype).tobytes()
        except OverflowError:
            raise Mismatch(f"{wanted} within the range of {dtype.name}") from None
