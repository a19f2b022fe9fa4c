"""Random algorithms in which some stages are loops, whose steps are random stages too."""

from dataclasses import replace

from tests.fuzz.case import term
from tests.fuzz.expressions import Scope, Source
from tests.fuzz.pipelines import VARS, Program
from tests.fuzz.schedules import random_case


class LoopProgram(Program):
    depth = 0  # of the loops around the statements that are being added
    has_loop = False

    def add(self, about, template, *args, optional=False):
        super().add(about, "    " * self.depth + template, *args, optional=optional)

    def add_stage(self, rank):
        if self.depth > 1 or not self.chance(0.12 if self.depth else 0.25 if self.has_loop else 0.8):
            return super().add_stage(rank)
        self.has_loop = True
        return self.add_loop(rank)

    def defined(self, rank, types):
        name, scope = self.fresh("f"), Scope(VARS[:rank])
        self.add(name, f'{name} = pipe.Func("{name}")')
        values = [self.make.value(type, scope, self.rng.choice([0, 1, 1, 2])) for type in types]
        return Source(name, types, rank, cost=self.assign(name, [term(None, v) for v in scope.pure], values))

    def some_bounds(self, rank):
        extents = [self.rng.choice([n, n, n + 3, f"{self.size()} + 1"]) for n in self.extents[: min(rank, 2)]]
        return [(self.rng.choice([0, 0, 0, -2, 1]), n) for n in extents] + [
            (0, n) for n in self.extents[2:rank]
        ]

    def continued(self, source):
        """A state or a result, which may then be read anywhere."""
        if len(source.types) > 1 and source.rank:
            self.add(name := self.fresh("e"), f"{name} = pipe.BoundaryConditions.repeat_edge({source.name})")
            return replace(source, name=name)
        return self.with_edges(source, "") if source.rank else source

    def add_loop(self, rank):
        starts, bounds = [], self.some_bounds(rank)
        for k in range(self.rng.choices([1, 2, 3], [6, 3, 1])[0]):
            own = self.some_bounds(self.some_rank()) if k and self.chance(0.4) else bounds
            starts.append(
                start := self.defined(len(own), (self.make.any_type(),) * self.rng.choice([1, 1, 1, 2]))
            )
            for var, (low, extent) in zip(VARS, own):
                self.add(start.name, f"{start.name}.bound({var}, {low}, {extent})")
        step, cost = self.add_step(starts)
        most = 3 if self.depth else 11
        times = self.rng.choice(
            [self.rng.randint(0, most), self.size(small=True), f"2 * {self.size(small=True)}"]
        )
        until = self.rng.choices(["None", '"stable"', self.condition(starts[0], bounds)], [3, 1, 1])[0]
        loop, result = self.fresh("loop"), replace(starts[0], name=self.fresh("f"), cost=1)
        given = "".join(f"{start.name}, " for start in starts)
        self.add(loop, f"{loop} = pipe.iterate({step}, ({given}), {times}, until={until})")
        self.add(result.name, f"{result.name} = {loop}[0]")
        self.sources.append(self.continued(result))
        stage = super().add_stage(rank) if self.chance(0.3) else self.copied(self.sources[-1])
        stage.cost += 2 * cost
        return stage

    def copied(self, source, shift=""):
        name, point = self.fresh("f"), ", ".join(VARS[: source.rank]) or "()"
        self.add(name, f'{name} = pipe.Func("{name}")')
        self.add(name, f"{name}[{point}] = {source.name}[{point.replace('x', f'x{shift}')}]")
        return replace(source, name=name)

    def add_step(self, starts):
        """Defines a step function, and gives its name and its cost."""
        step, counter, outer = self.fresh("step"), self.fresh("i"), self.sources
        states = [replace(start, name=self.fresh("s"), cost=1) for start in starts]
        self.add(step, f"def {step}(states, {counter}):")
        self.depth, self.sources = self.depth + 1, outer[-2:]
        self.add(step, f"{''.join(f'{state.name}, ' for state in states)}= states")
        if self.chance(0.3):
            self.add(number := self.fresh("f"), f'{number} = pipe.Func("{number}")')
            self.add(number, f"{number}[()] = {counter}")
            self.sources.append(Source(number, ("i32",), 0))
        self.sources += map(self.continued, reversed(states))
        if self.chance(0.2):
            self.sources.append(
                self.copied(self.sources[-1], self.rng.choice([" + {}", " - {} % 3"]).format(counter))
            )
        for _ in range(self.rng.choice([0, 0, 1, 1, 2])):
            self.add_stage(self.some_rank())
        news = [self.defined(state.rank, state.types) for state in states]
        self.add(step, f"return {''.join(f'{new.name}, ' for new in news)}")
        self.depth, self.sources = self.depth - 1, outer
        return step, sum(new.cost for new in news)

    def condition(self, state, bounds):
        """Holds once a step changes few points."""
        domain, rvars = self.domain(bounds[:2]) if bounds else ("", [])
        read = f"[0][{', '.join([*rvars, *'0' * (state.rank - 2)]) or '()'}]" + "[0]" * (len(state.types) > 1)
        changes = f"pipe.i32(old{read} != new{read})"
        if domain and self.chance(0.6):
            return f"lambda old, new: pipe.maximum({domain}, {changes} * ({rvars[0]} % 5)) < 3"
        count = f"pipe.sum({domain}, {changes})" if domain else changes
        return f"lambda old, new: {count} < {self.rng.choice([1, 5, 50])}"


def random_loop(seed, target):
    return random_case(seed, target, LoopProgram)
