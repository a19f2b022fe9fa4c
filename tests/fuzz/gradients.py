"""Gradients of random pipelines in doubles. The reference's must agree with finite differences."""

import random

from tests.fuzz.case import Case, Input, Output, lines_about

_EDGES = ["repeat_edge({})", "constant_exterior({}, 0.5)", "repeat_image({})", "mirror_image({})"]
_EDGES += ["mirror_interior({})", "repeat_edge({})"]
_UNARY = """
    pipe.sin({0}); pipe.cos({0}); pipe.tanh({0}); pipe.atan({0}); pipe.exp(-{0} ** 2); abs({0} - 0.37); -{0};
    pipe.sqrt({0} ** 2 + 0.5); pipe.log(abs({0}) + 0.5); pipe.clamp({0}, -0.41, 0.63);
    {0} * pipe.floor({0} + 0.13);
    pipe.select({0} > 0.11, pipe.sqrt({0} - 0.1), {0}); 0.3 * {0}; pipe.asin(pipe.sin({0}) / 2)
"""
_BINARY = """
    {0} + {1}; {0} - {1}; {0} * {1}; {0} * {1}; {0} / (1 + {1} ** 2); pipe.min({0}, {1} + 0.07);
    pipe.max({0}, {1} * 0.9 + 0.03);
    pipe.select({0} < 0.23, {1}, {0}); pipe.hypot({0}, {1} + 9); pipe.atan2({0}, {1} ** 2 + 1);
    (pipe.cos({0}) + 2) ** pipe.sin({1})
"""
_INDICES = """
    {v}; {v}; {v}; {v} + {k}; {v} + {k}; {v} - {k}; {k} - {v}; {n} * {v} + {k}; ({v} + {k}) / {n}; {v} % {n};
    {k}; {w}; {v} + {w}; {v} ^ 1; ({v} * 3 + {k}) / 2; {v} * step; {v} + step; pipe.clamp({v} + {k}, 1, 4);
    pipe.max({v} - {n}, 0); pipe.i32(pipe.floor({v} * {s} + 0.3)) + {k}; pipe.i32({v} * zoom) - {k};
    pipe.i32(pipe.clamp({v} * {s}, 0.5, 5.2)); pipe.i32(abs({v} - 3)); pipe.select({v} < 3, {v}, {v} - {n});
    pipe.clamp(pipe.i32({data} * 3.3 + 0.21), -2, 5); {v} + pipe.clamp(pipe.i32({data} * 3.3 + 0.21), -2, 2)
"""


def _options(text):
    return [option.strip() for option in text.split(";")]


class _Writer:
    """`self.sources` holds, for each Func that may be read anywhere, its name and its number of values."""

    def __init__(self, rng):
        self.rng, self.statements, self.inputs, self.sources, self.count = rng, [], [], [], 0
        self.channels = rng.choice([0, 0, 1, 3])
        self.extents = [rng.choice([1, 2, 3, 5, 8, 13, 19, 37]) for _ in "xy"]
        self.add("gain", f'gain = pipe.Param(np.float64, "gain", {rng.uniform(0.3, 0.9):.3f})')
        self.add("step", f'step = pipe.Param(np.int32, "step", {rng.randint(-1, 3)})')
        self.add("zoom", f'zoom = pipe.Param(np.float32, "zoom", {rng.choice([0.1, 0.5, 0.7, -1.3, 2.0])})')
        for _ in range(rng.randint(1, 2)):
            self.image()

    def add(self, about, *lines):
        self.statements += lines_about(about, lines)

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def at(self, column, row):
        return f"[{column}, {row}{', c' * bool(self.channels)}]"

    def image(self):
        name, shape = self.fresh("in"), (*self.extents[::-1], *[self.channels] * bool(self.channels))
        self.add(name, f'{name} = pipe.ImageParam(np.float64, {len(shape)}, "{name}")')
        self.inputs.append(Input(name, f"np.random.default_rng({self.count}).uniform(-1, 1, {shape})", None))
        self.with_edges(name)

    def with_edges(self, name):
        edge = self.fresh("e")
        self.add(edge, f"{edge} = pipe.BoundaryConditions.{self.rng.choice(_EDGES).format(name)}")
        self.sources.append((edge, 1))

    def index(self, own, other, taps):
        template = self.rng.choice(_options(_INDICES)[: self.rng.choice([6, 99])])
        data = self.read(own, other, plain=True) if "data" in template else ""
        numbers = {
            "k": self.rng.randint(0, 3),
            "n": self.rng.randint(2, 4),
            "s": self.rng.choice([0.3, 0.5, 1.7]),
        }
        tap = f" {self.rng.choice('+-')} {self.rng.choice(taps)}" if taps and self.rng.random() < 0.7 else ""
        return f"({template.format(v=own, w=other, data=data, **numbers)}){tap}"

    def read(self, x, y, taps=(), plain=False):
        name, values = self.rng.choice(self.sources[-2:] if self.rng.random() < 0.7 else self.sources)
        place = (x, y) if plain else (self.index(x, y, taps), self.index(y, x, taps))
        return name + self.at(*place) + f"[{self.rng.randrange(values)}]" * (values > 1)

    def value(self, x="x", y="y", taps=(), depth=2):
        kind = self.rng.random() if depth else 0
        if kind < 0.2:
            return self.read(x, y, taps) if self.rng.random() < 0.85 else "gain"
        if kind < 0.3:  # A read with no edge rule, which only its guard keeps in bounds.
            name, k = self.inputs[0].name, self.rng.randint(-2, 2)
            inside = f"({x} >= {-k}) & ({x} < {name}.width() - {k}) & ({y} >= 0) & ({y} < {name}.height())"
            return f"pipe.select({inside}, pipe.sin({name}{self.at(f'{x} + {k}', y)}), 0.2)"
        operands = (f"({self.value(x, y, taps, depth - 1)})" for _ in range(2))
        return self.rng.choice(_options(_UNARY if kind < 0.5 else _BINARY)).format(*operands)

    def domain(self, about, pairs):
        name = self.fresh("r")
        self.add(about, f"{name} = pipe.RDom([{', '.join(f'({low}, {n})' for low, n in pairs)}])")
        if self.rng.random() < 0.2:
            self.add(about, f"{name}.where({name}.x % 3 != 1)")
        return [f"{name}[{i}]" for i in range(len(pairs))]

    def update(self, name, values):
        rng, kind = self.rng, self.rng.choice(["window", "window", "scan", "scatter", "slice"])
        steps = [
            "{old} + {new}",
            "{old} - {new}",
            "pipe.min({old}, {new})",
            "pipe.max({new}, {old})",
            "{new}",
        ]
        losing = [
            "{old} * {new}",
            "pipe.sin({old}) * gain + {new}",
            "pipe.select({new} < {old}, {new}, {old})",
        ]
        length = rng.choice([f"{self.inputs[0].name}.width()", rng.randint(0, 6)])
        if kind == "window":
            taps = self.domain(
                name, [(rng.randint(-2, 0), rng.choice([1, 2, 3, "step"])) for _ in "xy"][: rng.randint(1, 2)]
            )
            place = old = self.at("x", "y")
            scope = "x", "y", taps
        elif kind == "scan":
            (r,) = self.domain(name, [(rng.randint(-1, 1), length)])
            r = rng.choice([r, r, f"(4 - {r})", f"(2 * {r})"])
            place, old = (
                self.at(r, "y"),
                self.at(rng.choice([f"{r} - 1", f"{r} + 1", f"{r} - 2", f"{r} / 2"]), "y"),
            )
            scope = r.replace("2 * ", "").replace("4 - ", ""), "y"
        elif kind == "scatter":
            scope = self.domain(name, [(0, length), (-1, rng.randint(1, 4))])
            place = old = self.at(f"({self.index(*scope, ())}) + 0", f"({self.index(*scope[::-1], ())}) + 0")
        else:
            place, old, scope = self.at("x", rng.randint(0, 2)), self.at("x", rng.randint(0, 2)), ("x", "x")
        step = rng.choice(steps + losing * (kind != "scatter"))
        parts = [
            step.format(old=f"{name}{old}" + f"[{i}]" * (values > 1), new=f"({self.value(*scope, depth=1)})")
            for i in range(values)
        ]
        self.add(name, f"{name}{place} = {', '.join(parts)}")

    def stage(self):
        name, values = self.fresh("f"), self.rng.choice([1, 1, 1, 2])
        self.add(name, f'{name} = pipe.Func("{name}")')
        self.add(name, f"{name}{self.at('x', 'y')} = {', '.join(self.value() for _ in range(values))}")
        for _ in range(self.rng.choice([0, 0, 1, 1, 2])):
            self.update(name, values)
        if values == 1 and self.rng.random() < 0.3:
            self.add(name, f"{name}.bound(x, 0, {self.inputs[0].name}.width()).bound(y, -1, 4)")
            self.with_edges(name)
        else:
            self.sources.append((name, values))


def random_gradient(seed, target):
    rng = random.Random(f"gradient {seed}")
    writer = _Writer(rng)
    for _ in range(rng.randint(1, 3)):
        writer.stage()
    (last, values), names = writer.sources[-1], [image.name for image in writer.inputs]
    pixel = f"[{', '.join(f'p[{d}]' for d in range(2 + bool(writer.channels)))}]"
    others = "".join(f" + {name}{pixel}" for name in names)
    writer.add(
        "loss",
        f'p, loss = pipe.RDom({names[0]}), pipe.Func("loss")',
        "weight = pipe.sin(pipe.f64(p.x + 7 * p.y + 1))",
        f"loss[()] = pipe.sum({last}{pixel}{'[1]' * (values > 1)} * weight{others}) * gain",
    )
    writer.add("d", "d = pipe.propagate_adjoints(loss)")
    size = (*writer.extents, *[writer.channels] * bool(writer.channels))
    asked = rng.sample([*names, "gain"], rng.randint(1, len(names) + 1))
    for name in asked:
        writer.add(f"d_{name}", f"d_{name} = d[{name}]")
    sizes = {name: () if name == "gain" else size for name in asked}
    return Case(
        seed,
        target,
        rng.random() < 0.2,
        tuple(writer.statements),
        tuple(writer.inputs),
        tuple(Output(f"d_{name}", (0,) * len(size), size, None) for name, size in sizes.items()),
        exact='*agreeing_with_differences(loss, reference, inputs | {"gain": gain.get()}, window)',
        tolerance="rtol=0, atol=1e-9 * (1 + abs(b).max())",
    )
