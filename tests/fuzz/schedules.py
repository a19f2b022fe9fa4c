"""Random schedules. Each directive is tried on the real Funcs, and kept only if they accept it."""

import itertools
import random
from dataclasses import replace

import pipe
from tests.fuzz.checking import define
from tests.fuzz.pipelines import Program, random_algorithm

_FACTORS = (1, 2, 2, 3, 4, 4, 5, 7, 8, 8, 16, 32)
_TEXTURE_LIMITS = (None, 64, 2048, 16)  # the images are small, so the last one tiles most
_GPUS = {  # A small work-item and a costly launch drive stages into local memory.
    "units": (2, 128, 128),
    "launch_cycles": (9000, 900_000),
    "largest_work_item": (20, 60, 400),
    "wanted_threads": (32, 256),
}
_SIZE_TESTS = ("extent() > 9", "extent() % 2 == 0", "stride() == 1")
_MOST_COPIES = 36  # of a loop body, by unrolling


class Scheduler:
    def __init__(self, case, ordered):
        self.rng = random.Random(f"schedule {case.seed}")
        self.names, self.ordered, self.lines = define(case), ordered, []
        self.serials, self.copies = itertools.count(), 1
        self.gpu_share = self.rng.choice([1, 1, 0.6]) if case.target in ("cuda", "opencl", "opengl") else 0.04
        self.has_shaders = case.target == "opengl"
        self.sites = {}  # by stage and definition: each list of (stage, loop) around it, outermost first

    def chance(self, probability):
        return self.rng.random() < probability

    def fresh(self):
        return f"t{next(self.serials)}"

    def do(self, func, method, *args, keep=""):
        line = f"{keep and f'{keep} = '}{func}.{method}({', '.join(map(str, args))})"
        try:
            exec(line, self.names)
        except pipe.ScheduleError:
            return False
        self.lines.append(line)
        return True

    def loops(self, func):
        """Innermost first."""
        return eval(func, self.names)._nest.loops

    def survey(self):
        """The text that names each stage, consumers first, and the definitions that read it."""
        outputs = self.names["outputs"]
        funcs, pipeline = pipe.stages(outputs), pipe.compile(outputs, "reference")._pipeline
        known = {v._stage: name for name, v in self.names.items() if isinstance(v, pipe.Func)}
        text = {name: known.get(f._stage, f"pipe.stages(outputs)[{name!r}]") for name, f in funcs.items()}
        return {
            text[stage.name]: [
                (text[reader.name], number)
                for reader in pipeline.consumers.get(stage, ())
                for number, definition in enumerate(reader.definitions)
                if any(stage in root.free for root in definition.roots)
            ]
            for stage in reversed(pipeline.stages)
            if stage.name in text
        }

    def updates(self, func):
        return [f"{func}.update({i})" for i in range(eval(func, self.names).num_update_definitions())]

    def may_regroup(self, func):
        return eval(func, self.names)._stage.name not in self.ordered

    def expect_large_images(self):
        """The scheduler keeps most of its techniques for those."""
        for name, thing in list(self.names.items()):
            is_output = any(thing is output for output in self.names["outputs"])
            if is_output or isinstance(thing, pipe.ImageParam):
                rank = thing.dimensions()
                self.do(name, "set_estimates", [(0, 2048 if d < 2 else 3) for d in range(rank)])

    def unroll_steps(self):
        for func in [each for each in self.survey() if eval(each, self.names)._stage.iteration]:
            if self.chance(0.4):
                self.do(func, "unroll_steps", self.rng.choice([2, 2, 3]))

    def restructure(self):
        for func in self.survey():
            for update in reversed(self.updates(func)):
                rvars = [repr(loop.name) for loop in self.loops(update) if loop.reduces]
                is_tried = rvars and self.may_regroup(func) and self.chance(0.5)
                if is_tried and self.do(update, "block_scan", self.rng.choice([2, 3, 4, 8, 16])):
                    break
                if rvars and self.chance(0.1):
                    self.do(update, "peel", rvars[-1])
                elif rvars and self.may_regroup(func) and self.chance(0.5):
                    size = self.rng.choice([[], [2], [3]]) * (len(rvars) == 1)
                    self.do(update, "separate", self.rng.choice(rvars), *size, keep=self.fresh())
        for func in filter(self.may_regroup, self.survey()):
            for loops in (func, *self.updates(func)):
                if (names := [repr(loop.name) for loop in self.loops(loops)]) and self.chance(0.15):
                    self.do(loops, "hoist", self.rng.choice(names), keep=self.fresh())
        for func in (remaining := self.survey()):
            if func not in remaining:
                continue
            if self.updates(func) and self.may_regroup(func) and self.chance(0.1):
                self.do(func, "staged", keep=self.fresh())
            elif (
                self.may_regroup(func) and self.chance(0.15) and self.do(func, "tabulate", keep=self.fresh())
            ):
                remaining = self.survey()  # the table takes in the stages that it is made of
        func, readers = self.rng.choice(list(self.survey().items()))
        if readers and self.may_regroup(func) and self.chance(0.3):
            self.do(func, "clone_in", self.rng.choice(readers)[0], keep=self.fresh())
        for func, readers in self.survey().items():
            if readers and self.chance(0.1):
                self.do(func, "in_", *self.rng.choice([[], [self.rng.choice(readers)[0]]]), keep=self.fresh())
            for update in self.updates(func):
                rvars = [loop.name for loop in self.loops(update) if loop.reduces]
                if rvars and self.may_regroup(func) and self.chance(0.35):
                    kept = self.rng.choice(rvars)
                    if self.chance(0.6):
                        parts = self.fresh(), self.fresh()
                        self.do(update, "split", *map(repr, (kept, *parts)), self.rng.choice(_FACTORS[:10]))
                        kept = self.rng.choice(parts)
                    self.do(update, "rfactor", repr(kept), repr(self.fresh()), keep=self.fresh())

    def reshape(self, func):
        """Splits, fuses and reorders."""
        if {"x", "y", "c"} <= {loop.name for loop in self.loops(func)} and self.chance(0.3):
            self.do(func, "reorder", "'c'", "'x'", "'y'")
            if self.chance(0.25):
                self.do(func, "fuse", "'c'", "'x'", repr(self.fresh()))
            else:
                self.unroll(func, "'c'", *self.rng.choice([[], [], [3]]))
        elif {"'x'", "'y'"} <= set(self.free(func)) and self.chance(0.1):
            across, down = self.rng.sample(tile := [repr(self.fresh()) for _ in "xy"], 2)
            self.do(func, "tile", "'x'", "'y'", *tile, *self.rng.choices([4, 8], k=2))
            self.do(func, "vectorize", across)
            self.unroll(func, down, *[8] * self.chance(0.2))
        for _ in range(self.rng.choice([0, 0, 1, 1, 2, 3])):
            movable = [loop for loop in self.loops(func) if self.may_regroup(func) or not loop.reduces]
            names, new = [repr(loop.name) for loop in movable], [repr(self.fresh()) for _ in range(4)]
            factor, other = self.rng.choices(_FACTORS, k=2)
            kind = self.rng.choice(["split", "split", "tile", "tile", "reorder", "fuse"])
            if self.chance(0.04):
                factor = f"pipe.Param(np.int32, {self.fresh()!r}, {factor})"
            if kind == "split" and self.loops(func):
                self.do(func, kind, repr(self.rng.choice(self.loops(func)).name), *new[:2], factor)
            elif len(names) >= 2:
                first = self.rng.randrange(len(names) - 1)
                pair = names[first : first + 2] if self.chance(0.8) else self.rng.sample(names, 2)
                if kind == "tile":
                    self.do(func, kind, *pair, *new, factor, other)
                elif kind == "fuse" and len(movable) == len(self.loops(func)):
                    self.do(func, kind, *pair, new[0])
                else:
                    self.do(func, "reorder", *self.rng.sample(names, self.rng.randint(2, len(names))))

    def free(self, func):
        """The unmarked loops that may run at once."""
        atomic = eval(func, self.names)._nest.atomic
        return [repr(v.name) for v in self.loops(func) if v.kind == "serial" and (atomic or not v.ordered)]

    def unroll(self, func, loop, *factor):
        copies = self.copies * max(factor, default=3)
        if copies <= _MOST_COPIES and self.do(func, "unroll", loop, *factor):
            self.copies = copies

    def reduce_in_lanes(self, func):
        """Vectorizes an RVar, perhaps with a tile of points inside it."""
        rvars = [repr(loop.name) for loop in self.loops(func) if loop.ordered and loop.kind == "serial"]
        points = [repr(loop.name) for loop in self.loops(func) if not loop.ordered and loop.kind == "serial"]
        if not rvars or not self.do(func, "atomic"):
            return
        if points and self.chance(0.3):
            tile = repr(self.fresh())
            self.do(func, "split", points[0], points[0], tile, self.rng.choice([2, 3]))
            self.do(func, "reorder", *self.rng.sample([tile, rvars[0]], 2), *rvars[1:])
            self.unroll(func, tile)
        self.do(func, "vectorize", rvars[0], *self.rng.choice([[], [2], [3], [4], [8], [16], [64]]))

    def tile_in_registers(self, func):
        """Puts a tile of points, vectorized and unrolled, inside the RVars."""
        rvars = [repr(loop.name) for loop in self.loops(func) if loop.ordered]
        points = [repr(loop.name) for loop in self.loops(func) if not loop.ordered and loop.kind == "serial"]
        tile, lanes = [repr(self.fresh()) for _ in points[:2]], self.rng.choice([2, 4, 8])
        if not rvars or not tile:
            return
        for old, new, size in zip(points, tile, (lanes * self.rng.randint(1, 3), self.rng.randint(2, 3))):
            self.do(func, "split", old, old, new, size)
        self.do(func, "reorder", *self.rng.sample(tile, len(tile)), *rvars, *points)
        self.do(func, "vectorize", tile[0], lanes)
        for loop in tile[self.chance(0.5) :]:
            self.unroll(func, loop)

    def mark(self, func, may_vectorize, may_fork):
        if may_vectorize and (free := self.free(func)) and self.chance(0.6):
            loop = free[0] if self.chance(0.8) else self.rng.choice(free)
            lanes = [self.rng.choice([2, 3, 4, 4, 8, 8, 16, 16, 32])] * self.chance(0.9)
            self.do(func, "vectorize", loop, *lanes)
        serial = [repr(loop.name) for loop in self.loops(func) if loop.kind == "serial"]
        if serial and self.chance(0.25):
            self.unroll(func, self.rng.choice(serial), self.rng.choice([2, 2, 3, 4, 4, 8]))
        rvars = [repr(loop.name) for loop in self.loops(func) if loop.reduces and loop.kind == "serial"]
        if rvars and self.chance(0.2):
            self.unroll(func, rvars[0])
        ordered = [repr(loop.name) for loop in self.loops(func) if loop.ordered and loop.kind == "serial"]
        if may_fork and ordered and not eval(func, self.names)._nest.atomic and self.chance(0.5):
            # This is accepted only where it is proven free of races.
            self.do(func, self.rng.choice(["parallel", "vectorize"][: 1 + may_vectorize]), ordered[0], 4)
        if may_fork and (free := self.free(func)) and self.chance(0.35):
            loop = free[-1] if self.chance(0.8) else self.rng.choice(free)
            self.do(func, "parallel", loop, *self.rng.choice([[], [], [2], [8]]))

    def specialize(self, func, may_vectorize):
        """A branch that only marks loops, so that the loops that hold other stages keep their names."""
        images = [name for name, v in self.names.items() if isinstance(v, pipe.ImageParam) and v.dimensions()]
        params = [name for name, v in self.names.items() if isinstance(v, pipe.Param)]
        run = pipe.compile(self.names["outputs"], "reference")
        used = {each.name for each in run.inputs + run.params}
        tests = [f"{name}.dim(0).{test}" for name in images if name in used for test in _SIZE_TESTS]
        tests += [f"{name} != 0" for name in params if name in used]
        if self.do(func, "specialize", self.rng.choice([*tests, "True"]), keep=(branch := self.fresh())):
            self.mark(branch, may_vectorize, may_fork=True)

    def launch(self, func):
        free = self.free(func)[: self.rng.choice([1, 2, 2, 2, 3])]
        if not free:
            self.do(func, "gpu_single_thread")
            return
        blocks, threads = ([repr(self.fresh()) for _ in free] for _ in range(2))
        sizes = [self.rng.choice([1, 2, 3, 4, 8, 16][: 6 if len(free) < 3 else 4]) for _ in free]
        if self.chance(0.7):
            self.do(func, "gpu_tile", *free, *blocks, *threads, *sizes)
        else:
            self.do(func, "tile", *free, *blocks, *threads, *sizes)
            self.do(func, "gpu_blocks", *blocks)
            if self.chance(0.8):
                self.do(func, "gpu_threads", *threads)

    def shared_sites(self, readers):
        """The loops that are around every read."""
        first, *others = [path for reader in readers for path in self.sites[reader]] or [[]]
        named = [{(func, loop.name) for func, loop in path} for path in others]
        return [(func, loop) for func, loop in first if all((func, loop.name) in path for path in named)]

    def leave(self, func, paths):
        self.sites |= {(func, number): paths for number in range(1 + len(self.updates(func)))}

    def place(self, func, readers):
        """Gives the loops around the stage, or None if it stays inline."""
        is_output = any(eval(func, self.names)._stage is out._stage for out in self.names["outputs"])
        if role := eval(func, self.names)._stage.role:  # A loop's own stages stay where they are.
            return None if role == "counter" else []
        if is_output:
            return []
        shared = self.shared_sites(readers)
        choices = [i for i, (_, loop) in enumerate(shared) if loop.kind != "vectorized" or self.chance(0.3)]
        if self.chance(0.08 if self.updates(func) else 0.3):
            return None
        if not choices or self.chance(0.3):
            self.do(func, "compute_root")
            return []
        blocks = [i for i in choices if shared[i][1].kind == "gpu_block"]
        at = blocks[-1] if blocks and self.chance(0.5) else self.rng.choice(choices)
        around = shared[: at + 1]
        self.do(func, "compute_at", around[-1][0], repr(around[-1][1].name))
        outermost = at
        while outermost >= 0 and around[outermost][1].kind in ("serial", "unrolled"):
            outermost -= 1
        if outermost < at and self.chance(0.5):
            store = self.rng.randint(outermost, at - 1)
            if store < 0:
                self.do(func, "store_root")
            else:
                self.do(func, "store_at", around[store][0], repr(around[store][1].name))
            if (own := eval(func, self.names).args()) and self.chance(0.25):
                self.do(
                    func, "fold_storage", repr(self.rng.choice(own[:2]).name()), self.rng.choice([8, 13, 64])
                )
        if self.chance(0.15):
            in_block = any(loop.kind == "gpu_block" for _, loop in around)
            memory = self.rng.choice(["Auto", "Register", "GPUShared" if in_block else "Heap", "Stack"])
            self.do(func, "store_in", f"pipe.MemoryType.{memory}")
        return around

    def schedule(self, func, readers):
        around = self.place(func, readers)
        if around is None:
            stage = eval(func, self.names)._stage
            stays_inline = stage.kind == "map" or (stage.kind == "reduce" and stage.dimensions)
            self.leave(
                func, [path for reader in readers for path in self.sites[reader]] if stays_inline else [[]]
            )
            return
        kinds = {loop.kind for _, loop in around}
        on_gpu = not around and self.chance(self.gpu_share)
        in_kernel = on_gpu or bool(kinds & {"gpu_block", "gpu_thread"})
        is_shader = on_gpu and self.chance(0.6 if self.has_shaders else 0.05) and self.do(func, "glsl")
        for definition in [] if is_shader else [func, *self.updates(func)]:
            if definition != func and self.may_regroup(func) and self.chance(0.25):
                self.do(definition, "atomic")
            if not on_gpu or self.chance(0.5):
                self.reshape(definition)
            if definition != func and self.may_regroup(func) and not on_gpu and self.chance(0.3):
                self.reduce_in_lanes(definition)
            elif definition != func and not on_gpu and self.chance(0.3):
                self.tile_in_registers(definition)
            if on_gpu:
                self.launch(definition)
            elif (
                "gpu_block" in kinds
                and "gpu_thread" not in kinds
                and self.free(definition)
                and self.chance(0.7)
            ):
                self.do(definition, "gpu_threads", *self.free(definition)[: self.rng.randint(1, 2)])
            if not in_kernel and self.chance(0.12):
                self.specialize(definition, "vectorized" not in kinds)
            if not in_kernel or self.chance(0.3):
                self.mark(definition, "vectorized" not in kinds, not in_kernel)
        own = [repr(var.name()) for var in eval(func, self.names).args()]
        if readers and len(own) > 1 and self.chance(0.15):
            self.do(func, "reorder_storage", *self.rng.sample(own, len(own)))
        for number, definition in enumerate([func, *self.updates(func)]):
            self.sites[func, number] = [around + [(func, loop) for loop in reversed(self.loops(definition))]]


def on_some_device(case, rng):
    """Picks the dialect and the texture limit, or what the scheduler is told of a GPU."""
    if case.target == "opengl":
        limit = _TEXTURE_LIMITS[case.seed // 3 % len(_TEXTURE_LIMITS)]
        return replace(case, glsl=("330", "300 es", "100")[case.seed % 3], max_texture_size=limit)
    if case.target in ("cuda", "opencl") and rng.random() < 0.7:
        return replace(case, gpu=", ".join(f"{name}={rng.choice(n)}" for name, n in _GPUS.items()))
    return case


def random_case(seed, target, kind=Program):
    case, ordered = random_algorithm(seed, target, kind)
    scheduler = Scheduler(case, ordered)
    case = on_some_device(case, scheduler.rng)
    if kind is not Program:
        scheduler.unroll_steps()
    if target == "halide" or scheduler.chance(0.5 if target in ("cuda", "opencl", "opengl") else 0.3):
        if target != "halide" and scheduler.chance(0.6):
            scheduler.expect_large_images()
        return replace(case, directives=tuple(scheduler.lines), schedule="auto" if scheduler.lines else None)
    scheduler.restructure()
    partly = scheduler.chance(0.08)
    for func, readers in scheduler.survey().items():
        if partly and scheduler.chance(0.5):
            scheduler.leave(func, [[]])
        else:
            scheduler.schedule(func, readers)
    return replace(case, directives=tuple(scheduler.lines), schedule="auto" if partly else None)
