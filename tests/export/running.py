"""Builds exports with every warning and the sanitizers, and calls them with NumPy arrays."""

import ctypes
import json
import os
import shutil
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import pipe
from benchmarks.export_types import Buffer, buffer_like, dtype_of, func_axes
from tests.conftest import require

HERE = Path(__file__).parent
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
OK, INPUT, BOUNDS, LIMIT, NO_DEVICE, DEVICE = range(6)


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            reason = f"{program} is missing; run scripts/setup --dev"
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def environment(**more):
    return os.environ | {"LSAN_OPTIONS": f"suppressions={HERE / 'leaks.txt'}:print_suppressions=0"} | more


def shell(*command, folder=None, status=0, **variables):
    need(*[command[0]] * ("/" not in str(command[0])))
    done = subprocess.run(
        list(map(str, command)), cwd=folder, env=environment(**variables), capture_output=True, timeout=600
    )
    text = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == status, text
    assert "Sanitizer" not in text, text
    return text


def make(folder, *flags):
    shell("make", f"CFLAGS={' '.join([*WARNINGS, *(flags or SANITIZERS)])}", folder=folder)


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Given(NamedTuple):
    """An array with more said about it. `change` may alter its `pipe_buffer`."""

    array: np.ndarray
    origin: tuple = ()
    whole: tuple = ()
    on_device: bool = False
    change: object = None
    texture: tuple = (0, 0, 0)
    """On an OpenGL device: its internal format, format and type."""


def _owner(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _memory(owner):
    return np.lib.stride_tricks.as_strided(owner, (owner.size,), (owner.itemsize,)).view(np.uint8)


def _numbers(*values):
    return struct.pack(f"{len(values)}q", *values)


def own_context(glsl):
    """Options of a Job on the driver's own context, which for ES is truly no more than the dialect needs."""
    version = {"100": 2, "300 es": 3, "330": 0}[glsl]
    variables = {"MESA_GLES_VERSION_OVERRIDE": f"{version}.0"} if version else {}
    return {"flags": [f"-DOWN_CONTEXT={version}", "-lEGL", "-lGLESv2"], "variables": variables}


class Job:
    """An export in a process of its own, which must end with no finding of a sanitizer."""

    def __init__(
        self,
        outputs,
        folder,
        target,
        *,
        options="0",
        flags=(),
        tools=("gcc",),
        variables=None,
        **export_options,
    ):
        """`tools` are the compiler and any emulator. The sanitizers need the host's own."""
        for driver in ("opencl", "opengl"):
            if driver in getattr(target, "name", target):
                require(driver)
        need(*tools[:2])
        pipe.export(outputs, folder, target, name="job", **export_options)
        self.manifest, self.variant = manifest_of(folder), None
        self.placement = self.manifest["variants"][0]["placement"]
        inputs, count = len(self.manifest["inputs"]), len(self.manifest["outputs"])
        arrays = [f"&arrays[{i}]" for i in range(inputs + count)]
        arguments = ",".join(["context", *arrays[:inputs], "params", *arrays[inputs:]])
        macros = [f"-DARRAY_COUNT={len(arrays)}", f"-DARGUMENTS={arguments}", f"-DOPTIONS={options}"]
        sources = [HERE / "driver.c", "job.c", *folder.glob("job_kernels.o*")]
        checking = SANITIZERS if tools[0] == "gcc" else ["-static"]
        checking = [] if target == "cuda" else checking  # NVIDIA's driver does not start beside them.
        command = [tools[0], "-std=c99", *WARNINGS, *checking, "-I.", *macros, *sources, *flags]
        program, libraries = ("driver.exe", []) if "wine" in tools else ("driver", ["-ldl"])
        shell(*command, "-o", program, "-pthread", "-lm", *libraries, folder=folder)
        self._log = folder / "driver.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*tools[1:], folder / program],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment(**variables or {}),
            )
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate(timeout=120)
        assert self._process.returncode == 0, self._log.read_text()

    def __call__(self, *images, out=None, params=True, **values):
        """Without `out`, the outputs are as `job_shape` describes them. `params=False` passes NULL."""
        if out is None:
            nothing = [np.zeros(0)] * len(self.manifest["outputs"])
            buffers = self._request(b"s", [*images, *nothing], params, values)[len(images) :]
            outs = [self._empty(buffer, spec) for buffer, spec in zip(buffers, self.manifest["outputs"])]
        else:
            outs = out if isinstance(out, list) else [out]
        self._request(b"r", [*images, *outs], params, values)
        results = [each.array if isinstance(each, Given) else each for each in outs]
        return results[0] if len(results) == 1 else tuple(results)

    @staticmethod
    def _empty(buffer, spec):
        dtype, axes = dtype_of(spec["type"]), func_axes(buffer.dimensions)
        dims = [buffer.dim[axes.index(axis)] for axis in range(len(axes))]
        shape, strides = [dim.extent for dim in dims], [dim.stride * dtype.itemsize for dim in dims]
        array = np.ndarray(shape, dtype, np.zeros(np.prod(shape, dtype=int), dtype), strides=strides)
        return Given(array, tuple(dim.min for dim in buffer.dim[: len(axes)]))

    def _fields(self, values):
        specs = self.manifest["params"]
        types = [np.dtype("f4") if spec["type"] == "f16" else dtype_of(spec["type"]) for spec in specs]
        layout = np.dtype([(f"f{i}", type) for i, type in enumerate(types)], align=True)
        places = {spec["name"]: layout.fields[f"f{i}"] for i, spec in enumerate(specs)}
        parts = [(*places[name], value) for name, value in values.items()]
        fields = [_numbers(at, type.itemsize) + type.type(value).tobytes() for type, at, value in parts]
        return _numbers(len(fields)) + b"".join(fields)

    def _request(self, verb, arrays, params, values):
        given = [each if isinstance(each, Given) else Given(each) for each in arrays]
        owners = {id(_owner(each.array)): (_owner(each.array), each) for each in given}
        request = verb + _numbers(params) + self._fields(values) + _numbers(len(owners))
        for owner, each in owners.values():
            height, width, *_ = *owner.shape, 1, 1
            request += _numbers(owner.nbytes, width, height, *each.texture)
            request += _memory(owner).tobytes() + _numbers(each.on_device)
        for array, origin, whole, _, change, _ in given:
            buffer, owner = buffer_like(array), _owner(array)
            buffer.offset = (array.ctypes.data - owner.ctypes.data) // array.itemsize
            for member, numbers in (("min", origin), ("whole", whole)):
                for dim, number in zip(buffer.dim, numbers):
                    setattr(dim, member, number)
            is_bare = change and change(buffer) == "no memory"
            request += _numbers(-1 if is_bare else list(owners).index(id(owner))) + bytes(buffer)
        self._process.stdin.write(request)
        self._process.stdin.flush()
        (status,), message, variant, watched, buffers = (self._receive() for _ in range(5))
        for owner, _ in owners.values():
            after = np.frombuffer(self._receive(), np.uint8)
            if not np.array_equal(_memory(owner), after):
                _memory(owner)[:] = after
        self.variant, self.watched = variant.decode(), json.loads(watched)
        if status != OK:
            raise Refused(status, message.decode(errors="replace"))
        return [Buffer.from_buffer_copy(buffers, i * ctypes.sizeof(Buffer)) for i in range(len(given))]

    def _receive(self):
        header = self._process.stdout.read(8)
        assert len(header) == 8, self._log.read_text()
        return self._process.stdout.read(struct.unpack("q", header)[0])
