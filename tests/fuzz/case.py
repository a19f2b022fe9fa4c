"""A case is a Python program, held in pieces that can be simplified one at a time."""

import inspect
import re
from dataclasses import dataclass

from tests.fuzz import arrays, calling

_PRETENDING = {}
_PRETENDING["cuda"] = """import dataclasses
target = pipe.Target("cuda", threads={})
device = target._open()
device.gpu = dataclasses.replace(vars(device).setdefault("true_gpu", device.gpu), {})"""
_PRETENDING["opencl"] = """import dataclasses, pyopencl
target = pipe.Target("opencl", context=pyopencl.CommandQueue(pipe.opencl.queue().context), threads={})
device = target._open()
device.gpu = dataclasses.replace(device.gpu, has_local_memory=True, {})"""

_ODD_STATE = ['np.seterr(all="raise")', 'np.set_printoptions(legacy="1.13", precision=2, suppress=True)']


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


def lines_about(name, lines):
    """Plain lines of Python as statements, all of which the Func of this name needs."""
    return tuple(Statement(name, Term(line)) for line in lines)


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
    gpu: str = ""  # what the scheduler is told of a GPU, in place of the truth
    family: str = "language"
    threads: int | None = None
    is_state_odd: bool = False  # NumPy's error handling and print options are not the defaults
    way: str = ""  # the function of `calling` that makes each call
    exact: str = ""  # the one result, if the reference does not give it
    tolerance: str = ""  # as arguments of `np.allclose`, where `b` is what is expected

    def live(self):
        """The statements that the outputs depend on."""
        needed, count = {output.name for output in self.outputs}, 0
        while count < len(needed):
            count = len(needed)
            kept = [statement for statement in self.statements if statement.about in needed]
            needed.update(*(re.findall(r"(?<!\.)\b\w+", str(statement.code)) for statement in kept))
        return kept

    def algorithm(self):
        statements = self.live()
        names = {word for statement in statements for word in re.findall(r"\w+", str(statement.code))}
        lines = [*_ODD_STATE * self.is_state_odd, 'x, y, c, n, u, v = pipe.vars("x y c n u v")']
        lines += [*(str(s.code) for s in statements), "inputs = {}"]
        for image in self.inputs:
            if image.name in names:
                data = f"arrange({image.data}, {image.layout})" if image.layout else image.data
                lines += [f"inputs[{image.name!r}] = {data}", f"{image.name}.set(inputs[{image.name!r}])"]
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
        results = f"[{self.exact}]" if self.exact else "reference(**window)"
        return "\n".join(
            [
                'reference = pipe.compile(outputs, "reference")',
                "tables = [image.data for image in reference._pipeline.images if image.data is not None]",
                "arrays = [*inputs.values(), *tables]",
                "originals = [array.tobytes() for array in arrays]",
                f"expected = [{results} for window in windows]",
            ]
        )

    def _target(self):
        options = {"glsl": self.glsl, "max_texture_size": self.max_texture_size, "threads": self.threads}
        return f"pipe.Target({self.target!r}{''.join(f', {k}={v!r}' for k, v in options.items() if v)})"

    def trial(self):
        options = f"strict={self.strict}" + (f", schedule={self.schedule!r}" if self.schedule else "")
        if self.target == "halide":
            lines = ["from benchmarks import halide_adapter as pipe", self.algorithm()]
            lines.append("run = pipe.compile(outputs, strict=True, compute_root=True)")
        else:
            target = f"target = {self._target()}"
            if self.gpu or self.target == "cuda":  # Its one device may have been told otherwise before.
                target = _PRETENDING[self.target].format(self.threads, self.gpu)
            lines = [*self.directives, target, f"run = pipe.compile(outputs, target, {options})"]
        lines.append("for window, wanted in zip(windows, expected):")
        if has_out := all(output.layout for output in self.outputs):
            layouts = ", ".join(f"*[({o.layout})] * len({o.name}.types())" for o in self.outputs)
            lines.append(f"    layouts = [{layouts}]")
            lines.append("    out = [arrange(np.ones_like(a), *how) for a, how in zip(wanted, layouts)]")
        call = f"run(**window{', out=out' * has_out})"
        if self.way:
            call = f"{self.way}(run, {{spec.name: inputs[spec.name] for spec in run.inputs}}, **window)"
        lines.append(f"    for a, b in zip({call}, wanted, strict=True):")
        actual = "a.reshape(b.shape)" if self.target == "halide" else "a"  # it keeps a lone channel's axis
        if self.tolerance:
            lines.append('        with np.errstate(all="ignore"):')
            lines.append(
                f"            assert a.shape == b.shape and np.allclose(a, b, {self.tolerance}), (a, b)"
            )
        else:
            lines.append(f"        np.testing.assert_array_equal({actual}, b, strict=True)")
        if has_out:
            lines += ["    for array in out:", "        assert_gaps_untouched(array)"]
        lines.append('assert [array.tobytes() for array in arrays] == originals, "an input was changed"')
        return "\n".join(lines)

    def __str__(self):
        body = "\n\n".join([self.algorithm(), self.expectation(), self.trial()])
        helpers = [inspect.getsource(f) for name, f in HELPERS.items() if f"{name}(" in body]
        helpers += [inspect.getsource(calling.repeatedly)] * (self.way == "on_the_device")
        helpers += [inspect.getsource(calling.borrowed)] * (self.way == "on_borrowed_arrays")
        return "\n".join(
            ["import ctypes, mmap, pickle, sys, types\nimport numpy as np\nimport pipe\n", *helpers, body, ""]
        )


HELPERS = {
    name: f for module in (arrays, calling) for name, f in inspect.getmembers(module, inspect.isfunction)
}
