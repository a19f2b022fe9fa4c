"""Random expressions whose value is the same on every target, so that results compare exactly.

Under `strict`, floats take any value and any correctly rounded op; only the sign of a zero and the payload of
a NaN are kept from mattering. Otherwise each float is a multiple of 1/4 up to 16, so that nothing rounds.
"""

from dataclasses import dataclass, replace

import numpy as np

from tests.fuzz.case import term

INTEGERS = ("u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64")
FLOATS = ("f16", "f32", "f64")
_WEIGHTS = dict(u8=8, u16=5, u32=3, u64=1, i8=2, i16=4, i32=6, i64=1.5, f16=1.5, f32=8, f64=2, bool=1)  # noqa: C408
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_FIXED_POINT = ("saturating_add", "saturating_sub", "halving_add", "halving_sub", "rounding_halving_add")
_LOW_BITS = ("| 1", "^ 1", "& ~1", "^ 3", "& ~2", "| 5")
_ROUNDINGS = ("floor", "ceil", "round", "trunc")


def bits(type):
    return int(type[1:])


def dtype(type):
    return "bool" if type == "bool" else {"u": "uint", "i": "int", "f": "float"}[type[0]] + type[1:]


def cast(type, value):
    function = "pipe.cast(bool, " if type == "bool" else f"pipe.{type}("
    return value if value.type == type else term(type, function + "{})", value)


def constant(type, value):
    return term(type, f"pipe.cast(bool, {value})" if type == "bool" else f"pipe.{type}({value})")


@dataclass
class Source:
    """Something to read: `access` is "anywhere", "inside" for an image with no edge rule, or "shifted"."""

    name: str
    types: tuple[str, ...]
    rank: int
    access: str = "anywhere"
    cost: int = 1
    wide: bool = False  # its floats may be beyond 16


@dataclass(frozen=True)
class Scope:
    pure: tuple[str | None, ...]  # by dimension, what runs along it
    taps: tuple[str, ...] = ()  # RVars with few values
    depth: int = 0  # of inline reductions

    @property
    def variables(self):
        return [name for name in (*self.pure, *self.taps) if name]


class Expressions:
    """`program` declares the Params and RDoms that an expression asks for, and lists the sources."""

    def __init__(self, program):
        self.program, self.rng, self.strict = program, program.rng, program.strict
        self.chance, self.pick = program.chance, program.rng.choice

    def any_type(self, among=tuple(_WEIGHTS)):
        if self.strict and not self.program.ours:  # Halide's emulated half mishandles infinity and NaN.
            among = [type for type in among if type != "f16"]
        return self.rng.choices(among, [_WEIGHTS[type] for type in among])[0]

    def weighted(self, *options):
        weights, makers = zip(*options)
        return self.rng.choices(makers, weights)[0]()

    def number(self, type):
        if type == "bool":
            return self.chance(0.5)
        if type in FLOATS:
            odd = [0.1, -1 / 3, 1e-3, 255.0, 0.0, 1.0, 6e4, self.rng.uniform(-9, 9)]
            return self.pick(odd) if self.strict else self.rng.randint(-64, 64) / 4
        low, high = int(np.iinfo(dtype(type)).min), int(np.iinfo(dtype(type)).max)
        power = 1 << self.rng.randrange(bits(type) - 1)
        small = self.rng.randint(max(low, -9), 12)
        return self.pick([small, small, small, power, power - 1, low, high, self.rng.randint(low, high)])

    def value(self, type, scope, depth):
        if depth <= 0:
            return self.leaf(type, scope)

        def sub(of=type):
            return self.value(of, scope, depth - self.pick([1, 1, 2]))

        own = self.boolean if type == "bool" else self.floating if type in FLOATS else self.integer
        return self.weighted(
            (12, lambda: own(type, scope, sub)),
            (2, lambda: self.converted(type, sub(self.any_type()))),
            (1.5, lambda: term(type, "pipe.select({}, {}, {})", sub("bool"), sub(), sub())),
            (0.3, lambda: term(type, "pipe.mux({}, [{}, {}, {}])", self.choice(scope), sub(), sub(), sub())),
            (0.4 * self.program.ours, lambda: self.annotated(type, sub)),
            (0.8 * (scope.depth < 2 and type != "bool"), lambda: self.reduction(type, scope, depth - 1)),
        )

    def annotated(self, type, sub):
        """A value with a check that always passes, or another mark that leaves it as it is."""
        zero = self.program.parameter("i32", lambda: 0)
        forms = [f"require({zero} == 0, {{}})", "likely({})", *["strict_float({})"] * self.strict]
        return term(type, f"pipe.{self.pick(forms)}", sub())

    def choice(self, scope):
        return term("choice", f"pipe.i32({self.pick(scope.variables or ['1'])}) % 3")

    def converted(self, type, value):
        if type in FLOATS and value.type in INTEGERS and not self.strict:
            return term(type, f"(pipe.{type}({{}} & 63) * 0.25)", value)
        if type in INTEGERS and value.type != "bool" and self.chance(0.3):
            return term(type, f"pipe.{type}_sat({{}})", value)
        return cast(type, value)

    def leaf(self, type, scope):
        return self.weighted(
            (14, lambda: self.converted(type, self.read(scope, type))),
            (1, lambda: constant(type, self.number(type))),
            (1, lambda: term(type, self.program.parameter(type, lambda: self.number(type)))),
            (1.5 * bool(scope.variables), lambda: self.converted(type, self.coordinate(scope))),
            (0.3 * (self.program.ours and not scope.depth), lambda: self.random(type)),
            (3 * bool(self.program.bystanders), lambda: self.folded(type, scope)),
        )

    def folded(self, type, scope):
        """A value whose text reads an image, though nothing depends on that read."""
        image = self.pick(self.program.bystanders)
        (own,), read = image.types, f"{image.name}[{', '.join('0' * image.rank)}]"
        forms = [f"{read} * 0", f"{read} - {read}", f"{read} & 0", f"{read} > {np.iinfo(dtype(own)).max}"]
        zero = self.pick([*forms, f"{image.name}.dim(0).min()"])
        return term(
            type, f"pipe.select(pipe.i32({zero}) == 0, {{}}, {self.number(type)})", self.leaf(type, scope)
        )

    def coordinate(self, scope):
        a, b = self.pick(scope.variables), self.pick(scope.variables)
        return term(
            "i32", self.pick([a, f"({a} + {b} * 3)", f"({a} * {b})", f"({a} - {self.program.size()})"])
        )

    def random(self, type):
        options = {"u32": "uint", "i32": "int"} | ({"f32": "float"} if self.strict else {})
        own = self.pick(list(options))
        return self.converted(type, term(own, f"pipe.random_{options[own]}({self.pick(['', 7])})"))

    def boolean(self, type, scope, sub):
        of, comparison = self.any_type(INTEGERS + FLOATS), self.pick(_COMPARISONS)
        test = self.pick(["nan", "inf", "finite"])
        return self.weighted(
            (4, lambda: term(type, f"({{}} {comparison} {{}})", sub(of), sub(of))),
            (2, lambda: term(type, f"({{}} {comparison} {self.number(of)})", sub(of))),
            (3 * bool(scope.variables), lambda: self.guard(scope)),
            (2, lambda: term(type, f"({{}} {self.pick('&|^')} {{}})", sub(), sub())),
            (1, lambda: term(type, "(~{})", sub())),
            (0.5, lambda: term(type, f"pipe.is_{test}({{}})", sub(self.any_type(FLOATS)))),
        )

    def guard(self, scope):
        a, b = self.pick(scope.variables), self.pick(scope.variables)
        left = self.pick([a, a, a, f"{a} + {self.rng.randint(1, 5)}", f"{a} % 2", f"{a} + {b}", f"2 * {a}"])
        right = self.pick([self.rng.randint(-1, 9), self.rng.randint(0, 2), self.program.size()])
        return term("bool", f"({left} {self.pick(_COMPARISONS)} {right})")

    def integer(self, type, scope, sub):
        op = self.pick(["+", "+", "+", "-", "-", "*", "*", "/", "//", "%", "&", "|", "^"])
        shift, width, signed = self.pick(["<<", ">>"]), bits(type), "i" + type[1:]
        amount = self.pick([f"({{}} % {width})", "{}", f"(pipe.{signed}({{}}) % 80 - 40)"])
        unary = self.pick(["-", "~", "pipe.popcount", "pipe.count_leading_zeros"])
        low, high = sorted([self.number(type), self.number(type)])
        weight = self.pick(["u8", "u8", "u16"])
        return self.weighted(
            (6, lambda: term(type, f"({{}} {op} {{}})", sub(), sub())),
            (1, lambda: term(type, f"pipe.{type}({{}} {op} {{}})", sub(), sub(self.any_type(INTEGERS)))),
            (4, lambda: term(type, f"({{}} {op} {self.number(type)})", sub())),
            (0.5, lambda: term(type, f"({self.number(type)} {op} {{}})", sub())),
            (1.5, lambda: term(type, f"({{}} {shift} {self.rng.randint(-2, width + 1)})", sub())),
            (1, lambda: term(type, f"({{}} {shift} {amount})", sub(), sub())),
            (2, lambda: term(type, f"pipe.{self.pick(['min', 'max'])}({{}}, {{}})", sub(), sub())),
            (1, lambda: term(type, f"pipe.clamp({{}}, {low}, {high})", sub())),
            (1, lambda: term(type, f"({unary}({{}}))", sub())),
            (0.5, lambda: term(type, f"pipe.{type}(pipe.abs({{}}))", sub(signed))),
            (0.7, lambda: term(type, f"pipe.{type}(pipe.absd({{}}, {{}}))", sub(), sub())),
            (0.2, lambda: term(type, f"({{}} ** {self.pick([2, 3])})", sub())),
            (0.4 * (width < 64), lambda: term(type, "pipe.lerp({}, {}, {})", sub(), sub(), sub(weight))),
            (
                0.4 * (width > (8 if self.program.ours else 16)),
                lambda: self.float_bits(type, sub("f" + type[1:])),
            ),
            (3 * (width < 64), lambda: self.widened(type, sub)),
            (2, lambda: self.fixed_point(type, sub)),
            (2, lambda: self.stencil(type, scope)),
        )

    def fixed_point(self, type, sub):
        k = self.rng.randint(1, bits(type) - 1)
        forms = [f"{name}({{}}, {{}})" for name in _FIXED_POINT] + [f"rounding_shift_right({{}}, {k})"]
        if bits(type) < 64:
            forms += [f"{name}mul_shift_right({{}}, {{}}, pipe.u8({k}))" for name in ("", "rounding_")]
            forms += [f"{type}_sat(pipe.widening_{op}({{}}, {{}}) >> {k})" for op in ("add", "sub", "mul")]
        if self.program.ours:  # In Halide, these are undefined at their corners.
            forms += ["div_round_to_zero({}, {})", "mod_round_to_zero({}, {})", "rounding_shift_left({}, {})"]
        form = self.pick([*forms, "count_trailing_zeros({})"])
        return term(type, f"pipe.{form}", *(sub() for _ in range(form.count("{}"))))

    def float_bits(self, type, value):
        plain = "pipe.select(pipe.is_nan({0}) | ({0} == 0), 1.0, {0})"
        return term(type, f"pipe.reinterpret(np.{dtype(type)}, {plain})", value)

    def widened(self, type, sub):
        """Fixed-point idioms, which backends like to match."""
        wide = self.pick([type[0], type[0], "i"]) + str(min(64, bits(type) * self.pick([2, 2, 2, 4])))
        a, b, k = f"pipe.{wide}({{}})", f"pipe.{wide}({{}})", self.rng.randint(1, bits(type))
        body = self.pick(
            [
                *(f"{a} + {b}", f"{a} - {b}", f"({a} + {b} + 1) >> 1", f"({a} + {b}) // 2"),
                *(f"({a} * {b}) >> {bits(type)}", f"({a} * {b} + {1 << k - 1}) >> {k}", f"{a} * {b} // 255"),
                f"({a} * {self.rng.randint(1, 9)} + {b} * {k % 9}) // {self.rng.randint(2, 17)}",
            ]
        )
        return term(type, f"pipe.{type}{self.pick(['', '_sat'])}({body})", sub(), sub())

    def stencil(self, type, scope):
        source, axis = self.source(type), self.rng.randrange(2)
        count = self.pick([2, 3, 3, 5])
        along = [replace(scope, taps=(), pure=self.moved(scope, axis, i - count // 2)) for i in range(count)]
        taps = [self.converted(type, self.read(each, type, source, plain=True)) for each in along]
        total = " + ".join(f"{{}} * {self.rng.randint(1, 4)}" for _ in taps)
        exact = self.strict or type in INTEGERS
        return term(type, f"({total})" if exact else f"pipe.clamp({total}, -16, 16)", *taps)

    @staticmethod
    def moved(scope, axis, offset):
        return tuple(
            f"({name} + {offset})" if d == axis and name and offset else name
            for d, name in enumerate(scope.pure)
        )

    def floating(self, type, scope, sub):
        if self.strict:
            number = self.number(type)
            forms = [
                *("({} + {})", "({} - {})", "({} * {})", "({} * {} + {})", f"({{}} * {number})") * 2,
                *("({} / ({} + 0.0))", "({} // ({} + 0.0))", "({} % {})", f"({{}} / {number or 3.0})"),
                *("pipe.sqrt({})", "pipe.absd({}, {})", "({} ** 2)", f"({{}} + {number})"),
                *["pipe.lerp({}, {}, {})"] * self.program.ours,
            ]
        else:
            forms = ["pipe.clamp({} + {}, -16, 16)", "pipe.clamp({} - {}, -16, 16)"] * 2
            if type != "f16":
                products = ["{} * {} + {}", "{} - {} * {}", "{} * {} - {} * {}", "{} / 4 + {} * 1.5"]
                products += ["{} * -1.5 - ({} * 1.5 - {}) + 2", "0.0 - {} * 3 - ({} - {} * 3) * {}"]
                forms += [f"pipe.clamp(pipe.floor({product}) / 4, -16, 16)" for product in products] * 2
        forms += ["pipe.min({}, {})", "pipe.max({}, {})", "pipe.clamp({}, -2.5, 7)", "(-{})", "pipe.abs({})"]
        forms += [f"pipe.{self.pick(_ROUNDINGS)}({{}})"] * 2 + ["pipe.fract({})"]
        form = self.pick(forms)
        from_bits = f"(pipe.reinterpret(np.{dtype(type)}, {{}}) + 0.0)"
        return self.weighted(
            (12, lambda: term(type, form, *(sub() for _ in range(form.count("{}"))))),
            (0.3 * self.strict, lambda: term(type, from_bits, sub("u" + type[1:]))),
            (2, lambda: self.stencil(type, scope)),
        )

    def reduction(self, type, scope, depth):
        domain, rvars, points = self.program.small_domain()
        inner = Scope(scope.pure, (*scope.taps, *rvars), scope.depth + 1)
        self.program.restrict(domain, inner)
        body, name = self.value(type, inner, min(depth, 1)), self.program.fresh("s")
        kinds = ["minimum", "maximum", "argmin", "argmax"]
        kinds += ["sum", "sum", "sum", "product"] if self.strict or type in INTEGERS else []
        kinds += ["sum"] * 3 if type in ("f32", "f64") else []
        kind = self.pick(kinds)
        if self.strict and type in FLOATS:
            self.program.ordered.add(name)
        text, cost = f'pipe.{kind}({domain}, {{}}, "{name}")', body.cost * points
        if kind.startswith("arg"):
            element = self.rng.randint(0, len(rvars))
            text += f"[{element}]"
            if element < len(rvars):
                return self.converted(type, term("i32", text, body, cost=cost))
        return term(type, self.tamed(type, text), body, cost=cost)

    def tamed(self, type, text):
        return f"pipe.clamp({text}, -16, 16)" if type in FLOATS and not self.strict else text

    def source(self, type):
        sources = self.program.sources
        weights = [(1 + 2 * (type in s.types)) * 2**i / (1 + s.cost / 200) for i, s in enumerate(sources)]
        return self.rng.choices(sources, weights)[0]

    def read(self, scope, wanted=None, source=None, plain=False):
        source = source or self.source(wanted)
        element = (
            source.types.index(wanted) if wanted in source.types else self.rng.randrange(len(source.types))
        )
        type, taps = source.types[element], [(0, 0)]
        indices = [self.index(scope, d, plain) for d in range(source.rank)]
        if not plain and source.rank > 1 and self.along(scope, 0) and source.cost < 9 and self.chance(0.1):
            indices[:2] = [self.warped(scope, d) for d in (0, 1)]
            taps += self.rng.sample([(1, 0), (0, 1), (1, 1), (-1, 0), (2, 0)], self.rng.randint(1, 3))
        texts = [self.tap(scope, source, element, offsets) for offsets in taps]
        text = " | ".join(texts) if type == "bool" or len(texts) == 1 else f"pipe.max({', '.join(texts)})"
        text = f"({text})" if type == "bool" else text
        spread = 30 if source.cost > 1 and any(index.args for index in indices) else 1
        cost = source.cost * spread * len(taps)
        return term(type, self.tamed(type, text) if source.wide else text, *indices, cost=cost)

    def warped(self, scope, d):
        """An index around which a warp might interpolate."""
        own = self.along(scope, d) or scope.pure[0]
        if self.chance(0.3):
            return self.gather(scope, own)
        slopes = self.pick([0.5, 0.75, 1.0, 1.25]), self.pick([0.0, 0.25, -0.25])
        place = f"pipe.f32({own}) * {slopes[0]} + pipe.f32({scope.pure[0]}) * {slopes[1]}"
        return term("index", f"pipe.i32(pipe.floor(pipe.clamp({place} + {self.rng.randint(-3, 3)}, -9, 99)))")

    def tap(self, scope, source, element, offsets):
        """The text of one read, with a hole for each index."""
        type, places, tests = source.types[element], [], []
        for d in range(source.rank):
            extent, along = f"{source.name}.dim({d}).extent()", self.along(scope, d)
            index = f"{{{d}}} + {offsets[d]}" if d < 2 and offsets[d] else f"{{{d}}}"
            if source.access == "shifted":
                places.append(f"{index} + {source.name}_at[{d}]")
            elif source.access == "anywhere":
                places.append(index)
            elif along in ("x", "y", "c", *scope.taps) and self.program.ours and self.chance(0.5):
                at = f"{along} + {self.rng.randint(-2, 2)}"
                places.append(at)
                tests.append(
                    self.pick([f"({at} >= 0) & ({at} < {extent})", f"~(({at} < 0) | ({at} >= {extent}))"])
                )
            else:
                places.append(f"pipe.clamp({index}, 0, {extent} - 1)")
        text = f"{source.name}[{', '.join(places) or '()'}]" + f"[{element}]" * (len(source.types) > 1)
        return f"pipe.select({' & '.join(tests)}, {text}, {self.number(type)})" if tests else text

    @staticmethod
    def along(scope, d):
        return scope.pure[d] if d < len(scope.pure) else None

    def index(self, scope, d, plain=False):
        """An index with a bound. Those beyond x and y stay within a few values, to keep regions small."""
        own, k = self.along(scope, d), self.rng.randint(-3, 3)
        if plain or (own and not scope.taps and self.chance(0.55 if d < 2 else 0.8)):
            return term("index", own or "0")
        other = self.pick(scope.variables) if scope.variables else "pipe.i32(1)"
        if d >= 2:
            return term("index", self.pick([own or "0"] * 2 + ["1", f"{other} % 2", f"2 - {own or 1}"]))
        own = own or other
        if scope.taps and self.chance(0.75):
            tap = scope.taps[-1 - d % len(scope.taps)]
            return term(
                "index", self.pick([f"{own} + {tap}"] * 4 + [f"{own} - {tap}", f"2 * {own} + {tap}", tap])
            )
        size, m = self.program.size, self.pick([2, 2, 2, 3, 4, 4, 8])
        text = self.weighted(
            (12, lambda: f"{own} + {k}"),
            (2, lambda: f"{self.pick([2, 2, 2, 3])} * {own} + {k}"),
            (3, lambda: self.pick([f"{own} // {m}", f"({own} + {k}) // {m}", f"({own} >> 1) + {own} % 2"])),
            (1, lambda: self.pick([other, str(k), f"{own} + {other} // 4", f"{own} % {m + 3}"])),
            (1, lambda: self.pick([f"{size()} - 1 - {own}", f"{k} - {own}", f"{own} + {size(small=True)}"])),
            (1, lambda: self.pick([f"pipe.min({own}, {size()})", f"pipe.clamp({own} + {k}, 0, 11)"])),
            (0.5, lambda: f"pipe.select({self.guard(Scope((own,)))}, {own} + {k}, {own} // 2)"),
            (
                0.5,
                lambda: f"pipe.i32(pipe.floor(pipe.f32({own}) * {self.pick([0.5, 0.75, 1.25])} + {k / 4}))",
            ),
            (self.program.ours, lambda: f"(({own}) {self.pick(_LOW_BITS)})"),
            (2, lambda: None),
        )
        return term("index", text) if text else self.gather(scope, own)

    def looked_up(self, scope, own):
        """An index that is bounded only by what is inferred of another stage's values."""
        name, line = self.program.fresh("i"), Scope(("x",))
        domain, rvars, points = self.program.small_domain()
        self.program.restrict(domain, Scope(("x",), tuple(rvars)))
        key = self.read(Scope(("x",), tuple(rvars)), plain=self.chance(0.5))
        scale = self.program.parameter("f32", lambda: self.pick([0.5, 1.25, -0.75, 0.0]))
        value = self.weighted(
            (2, lambda: term("index", "pipe.i32({})", self.index(line, 0))),
            (1, lambda: term("index", f"pipe.floor(x * {scale} + 0.5)")),
            (1, lambda: term("index", f"pipe.clamp(x / {scale}, -2, 14)")),
            (
                2,
                lambda: term(
                    "index", f"x + pipe.argmin({domain}, pipe.i64({{}}))[0]", key, cost=points * key.cost
                ),
            ),
        )
        self.program.add(name, f'{name} = pipe.Func("{name}")')
        self.program.add(name, f"{name}[x] = {{}}", value)
        return term("index", f"pipe.i32({name}[{own}])", cost=value.cost * 10)

    def gather(self, scope, own):
        """An index that depends on data."""
        if self.program.ours and self.chance(0.3):
            return self.looked_up(scope, own)
        type = self.any_type(INTEGERS + FLOATS)
        if type in FLOATS:
            forms = ["pipe.i32(pipe.clamp({}, -3, 12))", "pipe.clamp(pipe.i32({}), 0, 9)"]
        else:
            forms = ["pipe.i32({} % 7)", "pipe.i32({} & 15)", "pipe.i32(pipe.clamp({}, 0, 20))"]
            forms += [f"{own} + pipe.i32({{}} % 3)", "pipe.i32(pipe.u8({}) >> 4)"]
            forms += ["pipe.i32({})", "pipe.i32({}) // 8"] * (bits(type) == 8)
        data = self.read(scope, type, plain=True)
        if data.type in FLOATS and type not in FLOATS and not self.program.ours:
            return term("index", own)  # Within an index, Halide drops the test that makes NaN give 0.
        return term("index", self.pick(forms), self.converted(type, data))
