"""A case is a Python program, held in pieces that can be simplified one at a time."""

import inspect
import re
from dataclasses import dataclass

from tests.fuzz import arrays

_PRETENDING = """import dataclasses, pyopencl
target = pipe.Target("opencl", context=pyopencl.CommandQueue(pipe.opencl.queue().context))
device = target._opencl()
device.gpu = dataclasses.replace(device.gpu, has_local_memory=True, {})"""


@dataclass(frozen=True)
class Term:
    """Source text with holes. Any term may stand in for another of its type."""

    template: str
    args: tuple["Term", ...] = ()
    type: str | None = None
    cost: int = 1  # the operations for one point, if nothing were stored

    def __str__(self):
        return self.template.format(*self.args)


def term(type, template, *args, cost=1):
    return Term(template, args, type, cost + sum(arg.cost for arg in args))


@dataclass(frozen=True)
class Statement:
    about: str  # the name that it defines or refines
    code: Term
    optional: bool = False


@dataclass(frozen=True)
class Layout:
    order: tuple[int, ...]
    steps: tuple[int, ...]
    padding: tuple[int, ...]
    at_end: bool

    def __str__(self):
        return f"{self.order}, {self.steps}, {self.padding}, {self.at_end}"


@dataclass(frozen=True)
class Input:
    name: str
    data: str
    layout: Layout | None


@dataclass(frozen=True)
class Output:
    name: str
    origin: tuple[int, ...]
    size: tuple[int, ...]
    layout: Layout | None  # of `out=`, which is passed if every output has one


@dataclass(frozen=True)
class Case:
    seed: int
    target: str
    strict: bool
    statements: tuple[Statement, ...]
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    directives: tuple[str, ...] = ()
    schedule: str | None = None
    calls_again: bool = False  # on a smaller window, with the same Executable
    changes: tuple[tuple[str, object], ...] = ()  # to Params, for one more call on the first window
    glsl: str | None = None
    max_texture_size: int | None = None
    gpu: str = ""  # what the scheduler is told of an OpenCL device, in place of the truth

    def live(self):
        """The statements that the outputs depend on."""
        needed, count = {output.name for output in self.outputs}, 0
        while count < len(needed):
            count = len(needed)
            kept = [statement for statement in self.statements if statement.about in needed]
            needed.update(*(re.findall(r"\w+", str(statement.code)) for statement in kept))
        return kept

    def algorithm(self):
        statements = self.live()
        names = {statement.about for statement in statements}
        lines = ['x, y, c, n, u, v = pipe.vars("x y c n u v")', *(str(s.code) for s in statements)]
        for image in self.inputs:
            if image.name in names:
                data = f"arrange({image.data}, {image.layout})" if image.layout else image.data
                lines.append(f"{image.name}.set({data})")
        lines.append(f"outputs = [{', '.join(output.name for output in self.outputs)}]")
        sizes, origins = [list(o.size) for o in self.outputs], [list(o.origin) for o in self.outputs]
        windows = [{"size": sizes, "origin": origins}]
        if changed := {name: value for name, value in self.changes if name in names}:
            windows.append(windows[0] | changed)
        if self.calls_again:
            smaller = [[(n + 1) // 2 if d < 2 else n for d, n in enumerate(size)] for size in sizes]
            windows.append({"size": smaller, "origin": origins})
        return "\n".join([*lines, f"windows = {windows}"])

    def expectation(self):
        return 'expected = [pipe.compile(outputs, "reference")(**window) for window in windows]'

    def trial(self):
        options = f"strict={self.strict}" + (f", schedule={self.schedule!r}" if self.schedule else "")
        target = repr(self.target)
        if self.glsl:
            target = f"pipe.Target({target}, glsl={self.glsl!r}, max_texture_size={self.max_texture_size})"
        lines = list(self.directives)
        if self.gpu:
            lines += [_PRETENDING.format(self.gpu)]
            target = "target"
        lines += [f"run = pipe.compile(outputs, {target}, {options})"]
        if self.target == "halide":
            lines = ["from benchmarks import halide_adapter as pipe", self.algorithm()]
            lines.append("run = pipe.compile(outputs, strict=True, compute_root=True)")
        lines.append("for window, wanted in zip(windows, expected):")
        if has_out := all(output.layout for output in self.outputs):
            layouts = ", ".join(f"*[({o.layout})] * len({o.name}.types())" for o in self.outputs)
            lines.append(f"    layouts = [{layouts}]")
            lines.append("    out = [arrange(np.ones_like(a), *how) for a, how in zip(wanted, layouts)]")
        lines.append(f"    for a, b in zip(run(**window{', out=out' * has_out}), wanted, strict=True):")
        actual = "a.reshape(b.shape)" if self.target == "halide" else "a"  # it keeps a lone channel's axis
        lines.append(f"        np.testing.assert_array_equal({actual}, b, strict=True)")
        if has_out:
            lines += ["    for array in out:", "        assert_gaps_untouched(array)"]
        return "\n".join(lines)

    def __str__(self):
        body = "\n\n".join([self.algorithm(), self.expectation(), self.trial()])
        helpers = [inspect.getsource(f) for name, f in HELPERS.items() if f"{name}(" in body]
        imports = "import ctypes, mmap, sys\n" * ("arrange(" in body) + "import numpy as np\nimport pipe\n"
        return "\n".join([imports, *helpers, body, ""])


HELPERS = dict(inspect.getmembers(arrays, inspect.isfunction))
