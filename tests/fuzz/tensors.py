"""Random unscheduled pipelines on tensors: products, and reductions, windows and turns along any axis.

Every Func lists its Vars in an order of its own, and the arrays have any layout. Values are small whole
numbers, so sums are exact in any order.
"""

import math
import random

from tests.fuzz.case import Case, Input, Layout, Output, lines_about

_EXTENTS = [3, 4, 7, 14, 16, 17, 31, 32, 48, 56, 64, 65, 100, 130, 200, 300]
_FEWEST_POINTS, _MOST_POINTS, _MOST_STEPS = 40_000, 150_000, 6_000_000


class _Writer:
    """`self.axes` are the Vars of the latest Func, `self.name`, in its order."""

    def __init__(self, rng):
        self.rng, self.lines, self.inputs, self.count = rng, [], [], 0
        self.type = rng.choice(["f32", "f32", "i32", "i16", "u8", "f64"])
        self.extents = {}
        while not _FEWEST_POINTS <= math.prod(self.extents.values()) <= _MOST_POINTS:
            self.extents = {v: rng.choice(_EXTENTS) for v in "xycn"[: rng.choice([2, 3, 3, 4])]}
        self.axes = list(self.extents)
        self.name = self.image(self.axes)

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def image(self, axes):
        name, shape = self.fresh("in"), tuple(self.extents[v] for v in reversed(axes))
        self.lines.append(
            f'{name} = pipe.ImageParam(np.{self.dtype}, {len(axes)}, "{name}", axes="reversed")'
        )
        self.inputs.append(
            Input(
                name, f'(noise("uint8", {shape}, {self.count}) % 7).astype("{self.dtype}")', self.layout(axes)
            )
        )
        return name

    @property
    def dtype(self):
        return {"f": "float", "i": "int", "u": "uint"}[self.type[0]] + self.type[1:]

    def layout(self, axes):
        order = self.rng.sample(range(len(axes)), len(axes))
        ones = (1,) * len(axes)
        return Layout(
            tuple(order if self.rng.random() < 0.4 else sorted(order)), ones, (0,) * len(axes), True
        )

    def read(self, **moved):
        return f"{self.name}[{', '.join(moved.get(v, v) for v in self.axes) or '()'}]"

    def domain(self, axes):
        name = self.fresh("r")
        self.lines.append(f"{name} = pipe.RDom({[(0, self.extents[v]) for v in axes]})")
        return {v: f"{name}[{i}]" for i, v in enumerate(axes)}

    def define(self, axes, value, accumulates=False):
        """The next Func holds the value, brought back to 0 to 7."""
        axes, whole, name = self.rng.sample(axes, len(axes)), self.fresh("f"), self.fresh("f")
        at = ", ".join(axes) or "()"
        self.lines.append(f'{whole}, {name} = pipe.funcs("{whole} {name}")')
        if accumulates:
            self.lines += [f"{whole}[{at}] = pipe.{self.type}(1)", f"{whole}[{at}] += {value}"]
        else:
            self.lines.append(f"{whole}[{at}] = {value}")
        self.lines.append(f"{name}[{at}] = pipe.{self.type}(pipe.i32({whole}[{at}]) % 8)")
        self.name, self.axes = name, axes

    def add_up(self, axes, term):
        accumulates = self.rng.random() < 0.5
        self.define(axes, term if accumulates else f"pipe.sum({term})", accumulates)

    def short_of_steps(self, count):
        """Some axes to reduce. The reference takes each step in Python, so there must not be too many."""
        axes = self.rng.sample(self.axes, min(count, len(self.axes)))
        while math.prod(self.extents[v] for v in axes) > 5000:
            axes.pop()
        return axes

    def product(self):
        summed = self.short_of_steps(self.rng.choice([1, 1, 2]))
        kept, new = [v for v in self.axes if v not in summed], summed[0]
        room = _MOST_STEPS // math.prod(self.extents[v] for v in self.axes)
        at, axes = self.domain(summed), self.rng.sample([*summed, "u"], len(summed) + 1)
        self.extents["u"] = self.rng.choice([n for n in _EXTENTS if n <= room] or [1])
        weights = f"{self.image(axes)}[{', '.join(at.get(v, new) for v in axes)}]"
        self.extents[new] = self.extents["u"]
        if self.type in ("u8", "i16") and self.count % 2:
            self.define([*kept, new], f"pipe.sum(pipe.i32({self.read(**at)}) * (pipe.i32({weights}) - 3))")
        else:
            self.add_up([*kept, new], f"{self.read(**at)} * {weights}")

    def reduction(self):
        summed = self.short_of_steps(self.rng.randint(1, len(self.axes)))
        kept, term = [v for v in self.axes if v not in summed], self.read(**self.domain(summed))
        kind = self.rng.choice(["sum", "maximum", "minimum", "argmax", "argmin"])
        before = self.read()
        if kind == "sum":
            self.add_up(kept, term)
        else:
            self.define(kept, f"pipe.{kind}({term})" + "[0]" * kind.startswith("arg"))
        if not kept or self.rng.random() < 0.5:
            self.define(kept + summed, f"{before} + {self.read()}")

    def window(self):
        axes, name = self.rng.sample(self.axes, min(len(self.axes), self.rng.randint(1, 2))), self.fresh("r")
        self.lines.append(
            f"{name} = pipe.RDom({[(-1, self.rng.choice([2, 3, 6, 30][: 5 - len(axes)]))] * len(axes)})"
        )
        moved = {v: f"pipe.clamp({v} + {name}[{i}], 0, {self.extents[v] - 1})" for i, v in enumerate(axes)}
        self.add_up(self.axes, self.read(**moved))

    def turn(self):
        v = self.rng.choice(self.axes)
        moved = self.rng.choice(
            [v, f"{self.extents[v] - 1} - {v}", f"{v} // 2", f"{v} * 5 % {self.extents[v]}"]
        )
        self.define(self.axes, self.read(**{v: moved}))


def random_tensor(seed, target):
    rng = random.Random(f"tensor {seed}")
    writer = _Writer(rng)
    for step in rng.choices(
        [writer.product, writer.reduction, writer.window, writer.turn], [3, 3, 2, 2], k=rng.randint(1, 3)
    ):
        if math.prod(writer.extents[v] for v in writer.axes) <= 4 * _MOST_POINTS:
            step()
    size = tuple(writer.extents[v] for v in writer.axes)
    output = Output(writer.name, (0,) * len(size), size, rng.choice([None, writer.layout(size)]))
    statements = lines_about(writer.name, writer.lines)
    return Case(seed, target, rng.random() < 0.2, statements, tuple(writer.inputs), (output,))
