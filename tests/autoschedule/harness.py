"""Runs the schedulers for machines that are only described, and the pipelines that their tests share."""

from dataclasses import replace

import numpy as np

import pipe
from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Arguments
from pipe.autoschedule.automatic import schedule
from pipe.autoschedule.builder import Draft
from pipe.graph.pipeline import snapshot
from pipe.lower.passes import lower
from pipe.lower.variant import Variant
from pipe.schedule.machine import Cpu, Gpu, Machine
from pipe.schedule.plan import Plan

CPU = Cpu(vector_bytes=32, cache_bytes=1 << 20, cores=8, has_fma=True)
GPU = Gpu("accelerator", 1024, (1024, 1024, 64), 48 << 10, has_exact_floats=True)
x, y, c = pipe.vars("x y c")


def on_cpu(**fields):
    return Machine(replace(CPU, **fields))


def on_gpu(**fields):
    return Machine(CPU, replace(GPU, **fields))


def dense(pipeline):
    """The facts of a call whose arrays have x innermost and aligned rows, and whose outputs start at 0."""
    facts = {}
    for array in (*pipeline.images, *pipeline.outputs):
        facts["offset", array.name, 0] = "equals", 0
        for d in range(array.dimensions):
            facts["stride", array.name, 0, d] = ("multiple of", 16) if d else ("equals", 1)
            facts["min", array.name, d] = "equals", 0
        for d, (_, extent) in array.bounds.items():
            facts["buffer_extent", array.name, d] = "equals", extent.attr
    return Arguments(tuple(facts.items()))


def draft_of(output, side=2048):
    pipeline = snapshot([output._stage])
    return Draft(pipeline, dense(pipeline), side)


class Decisions:
    """What the scheduler chose. The schedule is also lowered, which shows that it is legal."""

    def __init__(self, output, machine, side=2048, strict=False):
        pipeline = snapshot([output._stage])
        arguments = dense(pipeline)
        scheduled = schedule(pipeline, arguments, side, machine, strict)
        analysis = Analysis(scheduled.pipeline, arguments)
        self.reasons, self.plan = scheduled.reasons, Plan(analysis.pipeline, machine, strict)
        self.stages = {stage.name: stage for stage in analysis.pipeline.stages}
        variant = Variant(arguments, side)
        self.kernels = lower(
            analysis, self.plan, variant, machine, set(), strict=strict, checking=True
        ).kernels

    def place(self, name):
        """Gives "inline", "root", or the name of the stage in whose loops it is computed."""
        stage = self.stages[name]
        return (
            "inline"
            if stage in self.plan.inline
            else "root"
            if stage in self.plan.roots
            else stage.compute.stage.name
        )

    def device(self, name):
        return self.plan.placement(self.stages[name])

    def directives(self, name, method):
        return [each.args for each in self.stages[name].directives if each.method == method]

    def used(self):
        return {each.method for stage in self.stages.values() for each in stage.directives}


def image(type=np.float32):
    return pipe.ImageParam(type, 2, "src")


def pointwise(type=np.float32):
    src, (scaled, output) = image(type), pipe.funcs("scaled output")
    scaled[x, y] = src[x, y] * 3
    output[x, y] = scaled[x, y] + 1
    return output


def stencil(radius=2, costly=True):
    """A box filter of a producer, which is either costly or a mere copy."""
    src, (producer, output) = image(), pipe.funcs("producer output")
    producer[x, y] = pipe.pow(src[x, y], 2.2) + pipe.sin(src[x, y]) if costly else src[x, y]
    taps = range(2 * radius + 1)
    output[x, y] = sum(producer[x + i, y + j] for i in taps for j in taps)
    return output


def stencil_chain():
    """Four small stencils in a row, where moving each through memory costs more than computing it."""
    last = image()
    for name in ("first", "second", "third", "output"):
        stage = pipe.Func(name)
        stage[x, y] = sum(last[x + i, y + j] * (1.5 + i * i + 7 * j) for i in range(3) for j in range(3))
        last = stage
    return last


def look_up():
    src, (table, output) = image(np.uint8), pipe.funcs("table output")
    table[x] = pipe.pow(pipe.f32(x) / 255, 2.2)
    output[x, y] = table[src[x, y]]
    return output


def total(type=np.float32):
    src, output = image(type), pipe.Func("output")
    r = pipe.RDom(src)
    output[()] = pipe.cast(type, 0)
    output[()] += src[r.x, r.y]
    return output


def histogram(type=np.int32):
    src, (counts, output) = image(np.uint8), pipe.funcs("counts output")
    r = pipe.RDom(src)
    counts[x] = pipe.cast(type, 0)
    counts[src[r.x, r.y]] += 1
    output[x] = counts[x]
    return output.bound(x, 0, 256)


def running_sum():
    """A scan along x."""
    src, (sums, output) = image(np.int32), pipe.funcs("sums output")
    r = pipe.RDom([(1, src.width() - 1)])
    sums[x, y] = src[x, y]
    sums[r, y] += sums[r - 1, y]
    output[x, y] = sums[x, y]
    return output
