"""Random algorithms, with the arrays and windows to run them on."""

import itertools
import math
import random
from dataclasses import replace

import pipe
from tests.fuzz.case import Case, Input, Layout, Output, Statement, term
from tests.fuzz.checking import define
from tests.fuzz.expressions import FLOATS, INTEGERS, Expressions, Scope, Source, dtype

VARS = ("x", "y", "c", "n", "u", "v")
_EDGES = (
    "repeat_edge",
    "repeat_edge",
    "constant_exterior",
    "repeat_image",
    "mirror_image",
    "mirror_interior",
)
_MOST_CODE, _MOST_WORK, _MOST_PIXELS = 6000, 1e8, 1 << 20


def array_shape(extents):
    x, y, c, *rest = [*extents, None, None, None]
    return tuple(extent for extent in (*reversed(rest), y, x, c) if extent is not None)


class Program:
    """One attempt at an algorithm."""

    def __init__(self, rng, ours):
        self.rng, self.ours = rng, ours  # `ours`: it may use the rules that Halide lacks
        self.strict = self.chance(0.4)
        self.statements, self.sources, self.inputs = [], [], []
        self.changes = []
        self.bystanders = []  # the images whose pixels no result depends on
        self.shifted = {}  # the images to be cut to exactly what is read, with their data but for its shape
        self.ordered = set()  # the stages whose float reductions a schedule must not regroup
        self._serials, self._sizes = itertools.count(), []
        self.rank = rng.choices(range(7), [1, 5, 24, 14, 2, 0.7, 0.7])[0]
        limits = [(1, 3), (1, 20), (8, 70), (200, 270)]
        low, high = rng.choices(limits, [2, 8, 8, 1] if self.rank <= 3 else [1, 2, 0, 0])[0]
        plane = [rng.randint(low, high), rng.randint(low, high if high != 70 else 40)]
        if high > 3 and self.chance(0.3):
            plane[0] = -(-plane[0] // 16) * 16  # Aligned rows get wide accesses.
        if self.rank == 1:
            plane[0] *= rng.choice([1, 1, 9])
        self.extents = [*plane, rng.choice([1, 2, 3, 3, 3, 4]), *(rng.randint(1, 3) for _ in range(3))]
        self.make = Expressions(self)

    def chance(self, probability):
        return self.rng.random() < probability

    def fresh(self, prefix):
        return f"{prefix}{next(self._serials)}"

    def add(self, about, template, *args, optional=False):
        self.statements.append(Statement(about, term(None, template, *args), optional))

    def parameter(self, type, draw):
        name, value = self.fresh("p"), draw()
        if self.chance(0.3):
            self.changes.append((name, draw()))
        self.add(name, f'{name} = pipe.Param(np.{dtype(type)}, "{name}", {value})')
        return name

    def size(self, small=False):
        """An Int(32) known only at the call: a few, or about the size of the image."""
        if self.bystanders and self.chance(0.3):
            part = self.rng.choice(["extent", "min", "max"])
            return f"{self.rng.choice(self.bystanders).name}.dim(0).{part}()"
        if self._sizes and not small and self.chance(0.7):
            return self.rng.choice(self._sizes)
        type = self.rng.choice(["i32", "i32", "i32", "u8", "u16", "i64"])
        name = self.parameter(type, lambda: self.rng.randint(0, 4))
        if self.chance(0.3):
            self.add(name, f"{name}.set_range(0, 5)", optional=True)
        return name if type == "i32" else f"pipe.i32({name})"

    def layout(self, rank):
        order, steps, padding = list(range(rank)), [1] * rank, [0] * rank
        if rank >= 3 and self.chance(0.5):
            order.insert(rank - 3, order.pop())  # planar
        if self.chance(0.12):
            self.rng.shuffle(order)
        if self.chance(0.2):
            steps = [self.rng.choice([1, 1, -1, 2]) for _ in steps]
        if self.chance(0.25):
            padding = [self.rng.choice([0, 0, 1, 5]) for _ in padding]
        return Layout(tuple(order), tuple(steps), tuple(padding), self.chance(0.6))

    def some_rank(self):
        return self.rank if self.chance(0.8) else max(0, min(6, self.rank + self.rng.choice([-2, -1, -1, 1])))

    def data(self, type):
        function = "quarters" if type in FLOATS and not self.strict else "noise"
        return f'{function}("{dtype(type)}", {{}}, {self.rng.randrange(1000)})'

    def add_image(self):
        name, type, rank = self.fresh("in"), self.make.any_type(), self.some_rank()
        extents, data = self.extents[:rank], self.data(type)
        if self.chance(0.3):
            extents = [self.rng.randint(1, extent + 3) for extent in extents]
        if self.chance(0.12) and rank:
            self.add(name, f"{name} = pipe.Buffer({data.format(array_shape(min(e, 19) for e in extents))})")
        else:
            self.add(name, f'{name} = pipe.ImageParam(np.{dtype(type)}, {rank}, "{name}")')
            if self.chance(0.25) and rank:
                self.shifted[name] = data
                self.add(name, f"{name}_at = {[0] * rank}")
                self.sources.append(Source(name, (type,), rank, "shifted"))
                return
            shape = array_shape(extents)
            if rank in (2, 3) and self.chance(0.2):
                # The largest array decides the schedule, so a small window gets that of a large image.
                side = self.rng.choice([208, 1040])
                large = f"np.resize({data.format(997)}, {array_shape([side, side, *extents[2:]])})"
                self.inputs.append(Input(name, large, self.layout(rank) if side < 1000 else None))
                self.sources.append(self.with_edges(Source(name, (type,), rank), ""))
                return
            if self.chance(0.04) and rank:
                self.inputs.append(Input(name, f"np.broadcast_to({data.format(shape[1:])}, {shape})", None))
            else:
                self.inputs.append(Input(name, data.format(shape), self.layout(rank)))
            if rank >= 3 and self.chance(0.3):
                self.add(name, f"{name}.dim(2).set_bounds(0, {extents[2]})", optional=True)
            self._sizes += [f"{name}.dim({d}).extent()" for d in range(min(rank, 2))]
        image = Source(name, (type,), rank, "inside")
        self.sources.append(self.with_edges(image, "") if rank and self.chance(0.75) else image)

    def add_bystander(self):
        """A small image that is used only for its size, or read where the simplifier drops the read."""
        name, type, rank = self.fresh("in"), self.make.any_type(INTEGERS), self.rng.choice([1, 2, 2])
        data = self.data(type).format(tuple(self.rng.randint(1, 3) for _ in range(rank)))
        if self.chance(0.5):
            self.add(name, f"{name} = pipe.Buffer({data})")
        else:
            self.add(name, f'{name} = pipe.ImageParam(np.{dtype(type)}, {rank}, "{name}")')
            self.inputs.append(Input(name, data, self.layout(rank)))
        self.bystanders.append(Source(name, (type,), rank, "inside"))

    def with_edges(self, source, bounds):
        name, rule = self.fresh("e"), self.rng.choice(_EDGES)
        value = f", {self.make.number(source.types[0])}" * (rule == "constant_exterior")
        self.add(name, f"{name} = pipe.BoundaryConditions.{rule}({source.name}{value}{bounds})")
        return replace(source, name=name, access="anywhere")

    def domain(self, pairs):
        name = self.fresh("r")
        self.add(name, f'{name} = pipe.RDom([{", ".join(f"({a}, {n})" for a, n in pairs)}], "{name}")')
        return name, [f"{name}.{axis}" for axis in "xyzw"[: len(pairs)]]

    def small_domain(self):
        if self.bystanders and self.chance(0.3):
            name, image = self.fresh("r"), self.rng.choice(self.bystanders)
            self.add(name, f'{name} = pipe.RDom({image.name}, "{name}")')
            return name, [f"{name}.{axis}" for axis in "xy"[: image.rank]], 3**image.rank
        if self.ours and self.chance(0.05):  # Long enough for a float sum to be compensated.
            extents = self.rng.choice([[129], [200], [13, 12], [3, 70], [70, 2], [6, 5, 5]])
            return *self.domain([(self.rng.randint(-2, 1), n) for n in extents]), math.prod(extents) // 4
        count = self.rng.choice([1, 1, 1, 1, 2, 2, 2, 3])
        extents = [self.rng.choice([1, 2, 3, 3, *([4, 5, 9, 17, 0] * (count == 1))]) for _ in range(count)]
        pairs = [
            (self.rng.randint(-2, 1), self.size(small=True) if self.chance(0.15) else n) for n in extents
        ]
        return *self.domain(pairs), math.prod(max(n, 2) for n in extents)

    def restrict(self, domain, scope):
        if self.chance(0.25):
            scope = replace(scope, depth=2)
            test = self.make.guard(scope) if self.chance(0.6) else self.make.value("bool", scope, 1)
            self.add(domain, f"{domain}.where({{}})", test, optional=True)

    def assign(self, name, coords, values, optional=False):
        left, right = (", ".join("{}" for _ in part) for part in (coords, values))
        self.add(name, f"{name}[{left or '()'}] = {right}", *coords, *values, optional=optional)
        return self.statements[-1].code.cost

    def add_stage(self, rank):
        name, make = self.fresh("f"), self.make
        inherited = self.sources[-1].types[0]
        count = self.rng.choices([1, 2, 3], [17, 2, 1])[0]
        types = tuple(inherited if self.chance(0.4) else make.any_type() for _ in range(count))
        updates = self.rng.choices([0, 1, 2], [14, 5, 1.5])[0]
        self.add(name, f'{name} = pipe.Func("{name}")')
        scope, depth = Scope(VARS[:rank]), self.rng.choice([0, 0, 1] if updates else [1, 1, 2, 2, 3])
        values = [make.value(type, scope, depth) for type in types]
        stage = Source(name, types, rank, wide=updates > 0)
        stage.cost = self.assign(name, [term(None, var) for var in scope.pure], values)
        for _ in range(updates):
            stage.cost += self.add_update(stage)
        if self.strict and set(types) & set(FLOATS):
            self.ordered.add(name)
        if rank and count == 1 and self.chance(0.08):
            bounds = [f"({self.rng.randint(-2, 2)}, {self.size()} + 1)" for _ in range(min(rank, 2))]
            bounds += ["(0, 2)"] * (rank - 2)
            self.sources.append(self.with_edges(stage, f", [{', '.join(bounds)}]"))
        elif self.ours and rank and count == 1 and self.chance(0.08):
            self.add(moved := self.fresh("f"), f'{moved} = pipe.Func("{moved}")')
            self.add(moved, f"{moved}[x, pipe._] = {name}[x + 1, pipe._]")
            self.sources.append(replace(stage, name=moved))
        else:
            self.sources.append(stage)
        return stage

    def add_update(self, stage):
        """Gives the cost of the update for each point."""
        kind = self.rng.choice(
            ["gather", "gather", "scan", "scatter", "slice", "few"] if stage.rank else ["scatter"]
        )
        pure = list(VARS[: stage.rank])
        coords, points = [term(None, var) for var in pure], 1
        d = self.rng.randrange(min(stage.rank, 2) or 1)
        scope, before = Scope(tuple(pure)), None
        if kind == "gather":
            domain, rvars, points = self.small_domain()
            scope = Scope(tuple(pure), tuple(rvars))
        elif kind == "slice":
            if self.chance(0.7):
                coords[d], pure[d] = term(None, self.rng.choice(["0", "2", f"{self.size()} - 1"])), None
            scope = Scope(tuple(pure))
        elif kind == "few":
            domain, rvars, points = self.small_domain()
            place = self.rng.choice(["{0}", "{0} // 2", "{0} % 2 * {1}", "pipe.select({0} == 1, {1}, {0})"])
            coords[d], pure[d] = term(None, place.format(rvars[0], self.size(small=True))), None
            scope = Scope(tuple(pure), tuple(rvars))
        else:
            axes = [d] if kind == "scan" or self.chance(0.4) else [0, 1]
            accumulates = kind == "scatter" and len(stage.types) == 1 and stage.types[0] != "bool"
            whole = len(axes) == 1 or accumulates or max(self.extents) < 20
            extents = [self.size() if whole and self.chance(0.6) else self.rng.randint(1, 19) for _ in axes]
            domain, rvars = self.domain([(self.rng.choice([0, 0, 1, -2]), n) for n in extents])
            points = math.prod(n if isinstance(n, int) else max(self.extents) for n in extents)
            pure += [None] * (2 - len(pure))
            for axis, rvar in zip(axes, rvars):
                pure[axis] = rvar
            scope = Scope(tuple(pure))
            for axis in (axis for axis in axes if axis < stage.rank):
                own = pure[axis]
                if kind == "scan":
                    own = self.rng.choice([own, own, f"{extents[0]} - 1 - {own}"])
                    before = [
                        *coords[:d],
                        term(None, f"{own} + {self.rng.choice([-1, -1, 1, -2])}"),
                        *coords[d + 1 :],
                    ]
                    coords[axis] = term(None, own)
                elif (
                    self.ours and stage.rank == 1 and self.chance(0.15)
                ):  # The place depends on earlier steps.
                    held = f"{stage.name}[{own} % 4]{'[0]' * (len(stage.types) > 1)}"
                    coords[axis] = term("index", f"pipe.i32(pipe.u8({held}) & 7)")
                elif self.chance(0.6):
                    coords[axis] = self.make.gather(scope, own)
                else:
                    coords[axis] = term("index", self.rng.choice([own, f"{own} // 2", f"2 * {own}", "0"]))
        if kind != "slice":
            self.restrict(domain, scope)
        place = ", ".join(f"{{{i}}}" for i in range(len(coords))) or "()"
        old = f"{stage.name}[{', '.join(map(str, before)) if before else place}]"
        fresh = [self.make.value(type, scope, self.rng.choice([0, 1, 1, 2])) for type in stage.types]
        holes = [f"{{{len(coords) + i}}}" for i in range(len(fresh))]
        olds = [f"{old}[{i}]" for i in range(len(fresh))] if len(fresh) > 1 else [old]
        if self.ours and kind != "slice" and points <= 400 and self.chance(0.25):
            self.restrict_by_old_value(domain, stage, olds, coords, fresh)
        if self.ours and len(olds) > 1 and points <= 400 and self.chance(0.25):
            # One value takes another's old one, whichever is stored first.
            i, j = self.rng.sample(range(len(olds)), 2)
            other = term(stage.types[j], self.make.tamed(stage.types[j], olds[j].format(*coords)))
            fresh[i] = self.make.converted(stage.types[i], other)
        if before and self.chance(0.5):  # A recursive filter reads the point that it is about to write.
            here = f"{stage.name}[{place}]"
            holes[0] = f"pipe.select({coords[d]} % 3 > 0, {here}{'[0]' * (len(fresh) > 1)}, {holes[0]})"
        # Under StrictFloat, Halide 21 lets the later values of a Tuple see the new first value.
        keys = INTEGERS + FLOATS if self.ours else INTEGERS
        if len(fresh) > 1 and stage.types[0] in keys and self.chance(0.4):
            test = f"{holes[0]} {self.rng.choice('<>')} {olds[0]}"
            right = f"pipe.select({test}, ({', '.join(holes)}), ({', '.join(olds)}))"
        else:
            regrouped = points > 400 or (not before and self.chance(0.8))
            steps = [self.step(type, regrouped, bool(before)) for type in stage.types]
            right = ", ".join(step.format(old=a, new=b) for step, a, b in zip(steps, olds, holes))
        if self.ours and len(fresh) == 1 and points <= 400 and self.chance(0.1):
            skipped = self.make.value("bool", scope, 0)
            right = f"pipe.select({{{len(coords) + 1}}}, pipe.undef(np.{dtype(stage.types[0])}), {right})"
            fresh.append(skipped)
        self.add(stage.name, f"{stage.name}[{place}] = {right}", *coords, *fresh, optional=True)
        return self.statements[-1].code.cost * min(points, 40)

    def restrict_by_old_value(self, domain, stage, olds, coords, fresh):
        """A condition that the update's own stores can change."""
        i = self.rng.randrange(len(olds))
        limit = fresh[i] if self.chance(0.6) else self.make.number(stage.types[i])
        test = f"{olds[i].format(*coords)} {self.rng.choice(['<', '>', '!=', '>='])} {limit}"
        self.add(domain, f"{domain}.where({test})", optional=True)

    def step(self, type, associative, scans):
        """How an update combines the old value with a new one."""
        if type == "bool":
            return f"{{old}} {self.rng.choice('&|^')} {{new}}"
        forms = ["pipe.min({old}, {new})", "pipe.max({old}, {new})"]
        if type in INTEGERS or self.strict:
            forms += ["{old} + {new}"] * 5 + ["{old} * {new}"]
            if not associative:
                forms += [
                    "{new}",
                    "{old} * 3 + {new}",
                    "{new} - {old}",
                    "{old} / 2 + {new}",
                    "{old} - {new}",
                ] * 2
        elif type != "f16" and not scans:
            forms += ["{old} + {new}"] * 4
        elif not associative:
            forms += ["{new}", "pipe.clamp({new} - {old}, -16, 16)"]
        if type in INTEGERS and self.chance(0.15):
            return f"{{old}} {self.rng.choice('&|^-')} {{new}}"
        return self.rng.choice(forms)

    def output(self, stage, is_last, has_out):
        if not self.ours:  # Halide stores an output in the caller's array alone, which updates may outgrow.
            name, place = self.fresh("f"), ", ".join(VARS[: stage.rank]) or "()"
            self.add(name, f'{name} = pipe.Func("{name}")')
            self.add(name, f"{name}[{place}] = {stage.name}[{place}]")
            stage = replace(stage, name=name)
        size = self.extents[: stage.rank]
        if self.chance(0.3):
            size = [self.rng.randint(1, n + 2 * (d < 2)) for d, n in enumerate(size)]
        origin = [self.rng.randint(-9, 9) if d < 2 else 0 for d in range(stage.rank)]
        origin = origin if self.chance(0.3) else [0] * stage.rank
        if is_last and stage.rank >= 3 and self.chance(0.5):
            self.add(stage.name, f"{stage.name}.bound(c, 0, {size[2]})", optional=True)
        return Output(stage.name, tuple(origin), tuple(size), self.layout(stage.rank) if has_out else None)

    def build(self, seed, target):
        """A case, or None if this attempt came out too costly."""
        for _ in range(self.rng.choice([1, 1, 2, 2, 3])):
            if self.ours and self.chance(0.2):
                self.add_bystander()
            self.add_image()
        if self.ours and self.chance(0.15):
            self.add_bystander()
        count = self.rng.choice([1, 2, 2, 3, 3, 4, 5])
        stages = [self.add_stage(self.rank if i == count - 1 else self.some_rank()) for i in range(count)]
        chosen = [stages[-1], *([self.rng.choice(stages[:-1])] if count > 1 and self.chance(0.15) else [])]
        cost = max(stage.cost for stage in chosen)
        if cost > _MOST_CODE or cost * math.prod(self.extents[: self.rank]) > _MOST_WORK:
            return None
        has_out = self.ours and self.chance(0.6)
        outputs = [self.output(stage, stage is stages[-1], has_out) for stage in chosen]
        if self.ours and self.chance(0.08):
            # One far window makes the whole pipeline use 64-bit indices.
            self.add("far", 'far = pipe.Func("far")')
            self.add("far", "far[x] = x // 3")
            outputs.append(Output("far", (2**31 - 9,), (9,), self.layout(1) if has_out else None))
        case = Case(seed, target, self.strict, tuple(self.statements), tuple(self.inputs), tuple(outputs))
        return self.cut_to_fit(replace(case, calls_again=self.chance(0.15)))

    def cut_to_fit(self, case):
        """Gives each shifted image just the pixels that are read, so a stray access hits a guard page."""
        names = define(case)
        run = pipe.compile(names["outputs"], "reference")
        if not set(self.shifted) & set(names):
            used = {param.name for param in run.params}
            return replace(case, changes=tuple(change for change in self.changes if change[0] in used))
        shapes = {
            image.name: (1,) * image.dimensions
            if image.name in self.shifted
            else names[image.name]._source.default.shape
            for image in run.inputs
        }
        statements, inputs = list(case.statements), list(case.inputs)
        for name, region in run.required(shapes=shapes, **names["windows"][0]).items():
            if name in self.shifted:
                shape = array_shape(max(extent, 1) for _, extent in region)
                if math.prod(shape) > _MOST_PIXELS:
                    return None
                place = next(i for i, s in enumerate(statements) if s.code.template.startswith(f"{name}_at"))
                statements[place] = Statement(name, term(None, f"{name}_at = {[-low for low, _ in region]}"))
                inputs.append(Input(name, self.shifted[name].format(shape), self.layout(len(shape))))
        return replace(case, statements=tuple(statements), inputs=tuple(inputs))


def random_algorithm(seed, target, kind=Program):
    """A case with no schedule, and the names of the stages whose reductions must keep their order."""
    rng = random.Random(seed)
    while True:
        program = kind(rng, ours=target != "halide")
        if case := program.build(seed, target):
            return case, program.ordered
