"""Builds OpenCL C. The includes of hand-written kernels are resolved from memory."""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyopencl as cl

from pipe.backends import exits
from pipe.backends.opencl.driver.errors import as_device_error, driver_errors
from pipe.backends.opencl.driver.extensions import link
from pipe.errors import DeviceError

if TYPE_CHECKING:
    from pipe.backends.opencl.driver.device import OpenCLDevice

new_program = cl._cl._Program
"""The public `Program` loses the log of a failed build, leaves its source in a temporary file, and warns."""
INCLUDE = re.compile(r'^([ \t]*#[ \t]*include[ \t]*)["<]([^">\n]+)[">]', re.MULTILINE)
_HEADER_PATH = re.compile(r"""[^\s"']*(header_\d+_[0-9a-f]{16}\.h)""")
_ARGUMENT_INFO = "-cl-kernel-arg-info"


class KernelSource(NamedTuple):
    label: str
    """What the build log calls it."""
    text: str
    headers: Mapping[str, str]
    options: str


class Built(NamedTuple):
    program: Any
    log: str


def header_names(includer: str, included: str) -> list[str]:
    """Lists where an include is looked for: beside the file that asks for it, then beside the source."""
    beside_it = posixpath.join(posixpath.dirname(includer), included)
    return [posixpath.normpath(beside_it), posixpath.normpath(included)]


class _Builder:
    """Headers get plain names that change with their text.

    Drivers write headers to files of those names, and may cache a build by its source alone.
    """

    def __init__(self, device: OpenCLDevice, source: KernelSource) -> None:
        label, text, headers, options = source
        self._context, self._devices = device.context, [device.info]
        self._is_pocl = device.is_pocl
        self._options, self._action = f"{_ARGUMENT_INFO} {options}".strip(), f"build {label}"
        digest = hashlib.sha256(json.dumps(sorted(headers.items())).encode()).hexdigest()[:16]
        self._plain = {name: f"header_{number}_{digest}.h" for number, name in enumerate(headers)}
        self._source = f"#line 1 {json.dumps(label, ensure_ascii=False)}\n{self._rewritten('', text)}"
        self._headers = {self._plain[name]: self._rewritten(name, text) for name, text in headers.items()}

    def _rewritten(self, name: str, text: str) -> str:
        def include(found: re.Match[str]) -> str:
            known = [self._plain[each] for each in header_names(name, found[2]) if each in self._plain]
            return f'{found[1]}"{known[0]}"' if known else found[0]

        return INCLUDE.sub(include, text) + "\n"

    def _log(self, program: Any) -> str:
        """Returns a program's build log, with the headers under the names that the user gave them."""
        names = {plain: name for name, plain in self._plain.items()}
        with suppress(cl.Error, UnicodeError):
            log = program.get_build_info(self._devices[0], cl.program_build_info.LOG).strip()
            return _HEADER_PATH.sub(lambda found: names.get(found[1], found[0]), log)
        return ""

    def compile_and_link(self, name: str) -> Built:
        """Builds in two steps. It fails too if the driver cannot then describe the named kernel."""
        context, devices = self._context, self._devices
        compiled = new_program(context, self._source)
        try:
            headers = [(file, new_program(context, text)) for file, text in self._headers.items()]
            compiled.compile(self._options.encode(), devices, headers)
            # PoCL describes the parameters only if the linker is asked too, which other drivers refuse.
            linked = link(context, devices[0], compiled, _ARGUMENT_INFO * self._is_pocl)
            if (kernel := cl.Kernel(linked, name)).num_args:
                kernel.get_arg_info(0, cl.kernel_arg_info.NAME)
        except cl.Error as error:
            raise as_device_error(error, self._action, self._log(compiled)) from error
        return Built(linked, "\n".join(dict.fromkeys(map(self._log, (compiled, linked)))).strip())

    def build_at_once(self) -> Built:
        program = new_program(self._context, self._source)
        with tempfile.TemporaryDirectory(prefix="pipe-") as folder:
            for name, text in self._headers.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            search = (f' -I "{folder}"' if " " in folder else f" -I {folder}") * bool(self._headers)
            try:
                program._build(options=(self._options + search).encode(), devices=self._devices)
            except cl.Error as error:
                raise as_device_error(error, self._action, self._log(program)) from error
        return Built(program, self._log(program))


def build_generated(device: OpenCLDevice, source: str, options: str) -> Any:
    """Builds a pipeline's kernel, which has no includes. Drivers keep caches of their own."""
    with driver_errors("build a kernel"), exits.in_a_compiler:
        program = new_program(device.context, source)
        try:
            program._build(options=options.encode(), devices=[device.info])
        except cl.Error as error:
            log = program.get_build_info(device.info, cl.program_build_info.LOG)
            raise as_device_error(error, "build a kernel", str(log)) from error
    return program


def build(device: OpenCLDevice, name: str, source: KernelSource) -> Built:
    """Builds a hand-written source, which has a kernel of this name."""
    with driver_errors(f"build {source.label}"), exits.in_a_compiler:
        builder = _Builder(device, source)
        try:
            return builder.compile_and_link(name)
        except DeviceError as first:
            # A failed link leaves no log. Some drivers cannot link, or forget the parameters when they do.
            try:
                return builder.build_at_once()
            except DeviceError as second:
                has_compile_log = first.name == "CL_COMPILE_PROGRAM_FAILURE" and first.log
                raise (first if has_compile_log else second) from None


def sizes_of(device: OpenCLDevice, types: Sequence[str], source: KernelSource) -> list[int]:
    """Measures types that a source declares, or gives [] on failure. PoCL takes a struct of any size."""
    stores = " ".join(f"pipe_sizes[{i}] = sizeof({type});" for i, type in enumerate(types))
    text = f"{source.text}\nkernel void pipe_sizes_of(global uint *pipe_sizes) {{ {stores} }}"
    sizes = np.zeros(len(types), np.uint32)
    with suppress(DeviceError, cl.Error):
        program = build(device, "pipe_sizes_of", source._replace(text=text)).program
        kernel, queue = cl.Kernel(program, "pipe_sizes_of"), device.transfer_queues[1]
        buffer = cl.Buffer(device.context, cl.mem_flags.WRITE_ONLY, sizes.nbytes)
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
        cl.enqueue_copy(queue, sizes, buffer)
        return list(map(int, sizes))
    return []
