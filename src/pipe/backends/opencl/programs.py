"""Builds hand-written OpenCL C, with its includes resolved from memory."""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from pipe.backends.opencl.device import Device
from pipe.backends.opencl.errors import as_device_error, driver_errors
from pipe.errors import DeviceError

INCLUDE = re.compile(r'^([ \t]*#[ \t]*include[ \t]*)["<]([^">\n]+)[">]', re.MULTILINE)
_ARGUMENT_INFO = "-cl-kernel-arg-info"


class Built(NamedTuple):
    program: Any
    log: str


def header_names(includer: str, included: str) -> list[str]:
    """Where an include is looked for: beside the file that asks for it, then beside the source."""
    return [
        posixpath.normpath(posixpath.join(posixpath.dirname(includer), included)),
        posixpath.normpath(included),
    ]


def _flattened(label: str, source: str, headers: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The source and its headers, which get plain names that change with their text.

    Drivers write headers to files of those names, and may cache a build by its source alone.
    """
    digest = hashlib.sha256(json.dumps(sorted(headers.items())).encode()).hexdigest()[:16]
    plain = {name: f"header_{number}_{digest}.h" for number, name in enumerate(headers)}

    def rewritten(name: str, shown: str, text: str) -> str:
        def include(found: re.Match[str]) -> str:
            known = [plain[each] for each in header_names(name, found[2]) if each in plain]
            return f'{found[1]}"{known[0]}"' if known else found[0]

        return f"#line 1 {json.dumps(shown, ensure_ascii=False)}\n{INCLUDE.sub(include, text)}\n"

    return rewritten("", label, source), {
        plain[name]: rewritten(name, name, text) for name, text in headers.items()
    }


def _log(program: Any, device: Device) -> str:
    with suppress(cl.Error, UnicodeError):
        return str(program.get_build_info(device.queue.device, cl.program_build_info.LOG)).strip()
    return ""


def _compile_and_link(
    device: Device, name: str, source: str, headers: Mapping[str, str], options: str, action: str
) -> Built:
    context, devices, new = device.context, [device.queue.device], cl._cl._Program
    compiled = new(context, source)
    try:
        compiled.compile(
            options.encode(), devices, [(file, new(context, text)) for file, text in headers.items()]
        )
        # PoCL describes the parameters only if the linker is asked too, which other drivers refuse.
        is_pocl = "Portable Computing Language" in devices[0].platform.name
        linked = new.link(context, [compiled], _ARGUMENT_INFO.encode() * is_pocl, devices)
        if (kernel := cl._cl.Kernel(linked, name)).num_args:
            kernel.get_arg_info(0, cl.kernel_arg_info.NAME)
    except cl.Error as error:
        raise as_device_error(error, action, _log(compiled, device)) from error
    return Built(
        linked, "\n".join(filter(None, dict.fromkeys(_log(each, device) for each in (compiled, linked))))
    )


def _build_at_once(
    device: Device, source: str, headers: Mapping[str, str], options: str, action: str
) -> Built:
    program = cl._cl._Program(device.context, source)
    with tempfile.TemporaryDirectory(prefix="pipe-") as folder:
        for name, text in headers.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        search = f' -I "{folder}"' if " " in folder else f" -I {folder}"
        try:
            program._build(options=(options + search * bool(headers)).encode(), devices=[device.queue.device])
        except cl.Error as error:
            raise as_device_error(error, action, _log(program, device)) from error
    return Built(program, _log(program, device))


def build(
    device: Device, name: str, label: str, source: str, headers: Mapping[str, str], options: str
) -> Built:
    """`name` is the kernel's, and `label` is what the log calls the source."""
    action = f"build {label}"
    parts = *_flattened(label, source, headers), f"{_ARGUMENT_INFO} {options}".strip(), action
    with driver_errors(action):
        try:
            return _compile_and_link(device, name, *parts)
        except DeviceError as first:
            # A failed link leaves no log. Some drivers cannot link, or forget the parameters when they do.
            try:
                return _build_at_once(device, *parts)
            except DeviceError as second:
                raise (
                    first if first.name == "CL_COMPILE_PROGRAM_FAILURE" and first.log else second
                ) from None


def sizes_of(
    types: Sequence[str], device: Device, label: str, source: str, headers: Mapping[str, str], options: str
) -> list[int]:
    """Of types that a source declares, or none if it cannot be told. PoCL takes a struct of any size."""
    stores = " ".join(f"pipe_sizes[{i}] = sizeof({type});" for i, type in enumerate(types))
    source += f"\nkernel void pipe_sizes_of(global uint *pipe_sizes) {{ {stores} }}"
    sizes = np.zeros(len(types), np.uint32)
    with suppress(DeviceError, cl.Error):
        kernel = cl._cl.Kernel(
            build(device, "pipe_sizes_of", label, source, headers, options).program, "pipe_sizes_of"
        )
        buffer, queue = (
            cl.Buffer(device.context, cl.mem_flags.WRITE_ONLY, sizes.nbytes),
            device.download_queue,
        )
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
        cl.enqueue_copy(queue, sizes, buffer)
        return list(map(int, sizes))
    return []
