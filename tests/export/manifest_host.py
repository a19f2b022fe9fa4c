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
        assert self.manifest["format"] == "pipe-export" and self.manifest["version"] in (1, 2)

    def _value(self, formula):
        if isinstance(formula, int):
            return formula
        op, type, *operands = formula
        if op == "const":
            return float(operands[0]) if type == "f32" else int(operands[0])
        if op == "shared":
            return self._shared(operands[0])
        if op not in _OPS:
            return self._numbers[op, *operands]
        if type == "f32":
            return (operator.truediv if op == "div" else _OPS[op])(*map(self._value, operands))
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
        self.run(variant, memory)
        return variant["name"]

    def run(self, variant, memory):
        self._run_passes(variant["passes"], memory)

    def _run_passes(self, passes, memory):
        for step in passes:
            for each in step["allocate"]:
                memory[each["buffer"]] = np.empty(self._value(each["count"]), dtype_of(each["type"]))
            if step["device"] == "host":
                self._run_loop(step, memory)
            else:
                scalars = [dtype_of(a["type"]).type(self._value(a["value"])) for a in step["arguments"]]
                self.launch(step, [memory[binding["buffer"]] for binding in step["bindings"]], scalars)
            for name in step["free"]:
                del memory[name]

    def _run_loop(self, loop, memory):
        def swap():
            for pair in loop["carried"]:
                memory[pair["state"]], memory[pair["next"]] = memory[pair["next"]], memory[pair["state"]]

        swap()
        for number in range(self._value(loop["count"])):
            self._numbers["step", loop["counter"]] = number
            self._shared.cache_clear()
            swap()
            self._run_passes(loop["step"], memory)
            if loop["flags"] and (number + 1) % loop["period"] == 0:
                self._run_passes(loop["test"], memory)
                if not any(memory[name].any() for name in loop["flags"]):
                    break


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


class ShaderHost(Host):
    """For GLSL 330, images of unsigned integers that each fit one texture, and no stage on the CPU."""

    def run(self, variant, memory):
        import moderngl

        ctx = moderngl.create_standalone_context(backend="egl", libgl="libGL.so.1", libegl="libEGL.so.1")
        try:
            surfaces = {each["name"]: self._surface(ctx, each, memory) for each in variant["surfaces"]}
            for step in variant["passes"]:
                texture, pixels = surfaces[step["name"]]
                ctx.framebuffer([texture]).use()
                self._draw(ctx, step["shaders"][0], surfaces)
                if pixels is not None:
                    texels = np.frombuffer(texture.read(), pixels.dtype).reshape(*pixels.shape[:2], 4)
                    pixels[...] = texels[..., : pixels.shape[2]]
        finally:
            ctx.release()

    def _surface(self, ctx, surface, memory):
        """A texture of the whole box, and that box in the caller's array if there is one."""
        (value,), name, pixels = surface["values"], surface["name"], None
        mins, extents = (
            [self._value(span[end]) for span in surface["whole"]["box"]] for end in ("min", "extent")
        )
        for d, span in enumerate(zip(mins, extents)):
            self._numbers["box_min", name, d], self._numbers["box_extent", name, d] = span
        self._numbers["width", name, 0], self._numbers["height", name, 0] = extents[:2]
        texels = np.zeros((extents[1], extents[0], 4), dtype_of(value["type"]))
        if value["buffer"] in memory:
            strides = list(map(self._value, value["strides"]))
            first = sum(
                (low - self._value(start)) * step
                for low, start, step in zip(mins, surface["stored"], strides)
            )
            box = np.lib.stride_tricks.as_strided(
                memory[value["buffer"]][first:], extents, [step * texels.itemsize for step in strides]
            )
            pixels = texels[..., : extents[2]] = box.swapaxes(0, 1)
        code = "f1" if value["kind"] == "normalized" else f"u{texels.itemsize}"
        texture = ctx.texture(extents[:2], 4, texels, dtype=code)
        texture.filter = ctx.NEAREST, ctx.NEAREST
        return texture, pixels

    def _draw(self, ctx, shader, surfaces):
        files = self.manifest["vertex_shader"], shader["file"]
        program = ctx.program(*((self.folder / file).read_text() for file in files))
        self._numbers["corner", 0] = self._numbers["corner", 1] = 0
        self._shared.cache_clear()
        assert self._value(shader["exact"])
        for unit, sampler in enumerate(shader["samplers"]):
            surfaces[sampler["surface"]][0].use(unit)
            program[sampler["name"]] = unit
        for uniform in shader["uniforms"]:
            program[uniform["name"]] = self._value(uniform["value"])
        corners = ctx.buffer(np.array([-1, -1, 3, -1, -1, 3], np.float32))
        ctx.vertex_array(program, [(corners, "2f", "corner")]).render()
