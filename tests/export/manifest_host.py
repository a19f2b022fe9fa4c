"""A host written from docs/manifest.md alone. It imports nothing of `pipe`."""

import ctypes
import json
import operator
from functools import cache

import numpy as np

from benchmarks.export_types import dtype_of, func_axes

_OPS = {
    "add": lambda *terms: sum(terms),
    "div": lambda a, b: (a - a % abs(b)) // b if b else 0,
    "mod": lambda a, b: a % abs(b) if b else 0,
    "and": operator.and_,
    "or": operator.or_,
    "min": min,
    "max": max,
    "not": operator.invert,
    "select": lambda test, a, b: a if test else b,
    "cast": lambda a: a,
    **{name: getattr(operator, name) for name in ("sub", "mul", "lt", "le", "eq", "ne")},
}


class Host:
    """For dense arrays, and formulas on integers. A subclass runs the passes."""

    def __init__(self, folder):
        self.folder, self.manifest = folder, json.loads((folder / "manifest.json").read_text())
        assert (self.manifest["format"], self.manifest["version"]) == ("pipe-export", 1)

    def _value(self, formula):
        if isinstance(formula, int):
            return formula
        op, type, *operands = formula
        if op == "const":
            return int(operands[0])
        if op == "shared":
            return self._shared(operands[0])
        if op == "param" or op.startswith("array_"):
            return self._numbers[op, *operands]
        value = int(_OPS[op](*map(self._value, operands)))
        if type in ("index", "bool"):
            return value & 1 if type == "bool" else value
        limits = np.iinfo(dtype_of(type))
        return (value - limits.min) % (1 << limits.bits) + limits.min

    def _enforce(self, checks):
        for check in checks:
            if not self._value(check["holds"]):
                parts = (
                    part if isinstance(part, str) else str(self._value(part)) for part in check["message"]
                )
                raise ValueError(f"{check['error']}: {''.join(parts)}")

    def __call__(self, inputs, outputs, **params):
        """Fills the outputs, and gives the variant's name."""
        manifest = self.manifest
        self._shared = cache(lambda number: self._value(manifest["shared"][number]))
        self._numbers = {
            ("param", p["name"]): params.get(p["name"], p["default"]) for p in manifest["params"]
        }
        arrays = {
            spec["name"]: a for spec, a in zip(manifest["inputs"] + manifest["outputs"], inputs + outputs)
        }
        for name, array in arrays.items():
            self._numbers["array_offset", name] = 0
            for d, axis in enumerate(func_axes(array.ndim)):
                self._numbers["array_min", name, d] = 0
                self._numbers["array_extent", name, d] = self._numbers["array_whole", name, d] = array.shape[
                    axis
                ]
                self._numbers["array_stride", name, d] = array.strides[axis] // array.itemsize
        for spec in manifest["inputs"]:
            for d, origin in enumerate(spec["origin"]):
                self._numbers["array_min", spec["name"], d] += self._value(origin)
        self._enforce(manifest["checks"])
        variant = next(each for each in manifest["variants"] if all(map(self._value, each["when"])))
        self._enforce(variant["checks"])

        memory = {name: array.ravel("K") for name, array in arrays.items()}
        for table in manifest["tables"]:
            memory[table["name"]] = np.fromfile(self.folder / table["file"], dtype_of(table["type"]))
        for step in variant["passes"]:
            for each in step["allocate"]:
                memory[each["buffer"]] = np.empty(self._value(each["count"]), dtype_of(each["type"]))
            scalars = [dtype_of(each["type"]).type(self._value(each["value"])) for each in step["arguments"]]
            self.launch(step, [memory[binding["buffer"]] for binding in step["bindings"]], scalars)
            for name in step["free"]:
                del memory[name]
        return variant["name"]


class OpenCLHost(Host):
    def launch(self, step, arrays, scalars):
        import pyopencl as cl

        context = cl.create_some_context(interactive=False)
        queue = cl.CommandQueue(context)
        kernel = cl.Kernel(
            cl.Program(context, (self.folder / step["file"]).read_text()).build("-w"), step["entry"]
        )
        buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in arrays]
        grid = [self._value(groups) * threads for groups, threads in zip(step["groups"], step["threads"])]
        kernel(queue, grid, step["threads"], *buffers, *scalars)
        for binding, array, buffer in zip(step["bindings"], arrays, buffers):
            if binding["writes"]:
                cl.enqueue_copy(queue, array, buffer)


class NativeHost(Host):
    """The object file must have been linked as kernels.so."""

    def launch(self, step, arrays, scalars):
        library, name = ctypes.CDLL(str(self.folder / "kernels.so")), self.manifest["name"]
        pointers = np.array([array.ctypes.data for array in arrays], np.uintp).tobytes()
        slots = b"".join(scalar.tobytes().ljust(8, b"\0") for scalar in [np.int64(2), *scalars])
        library[f"{name}_pool_open"]()
        assert library[step["entry"]](pointers, slots) == 0
        library[f"{name}_pool_close"]()
