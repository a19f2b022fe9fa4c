"""Which stages the scheduler for fragment shaders gives a render pass."""

import pipe
from pipe.schedule.machine import Machine
from pipe.schedule.shaders import Shaders
from tests.autoschedule.harness import CPU, Decisions, histogram, pointwise, stencil, x, y


class AnyArithmetic(Shaders):
    has_only_bytes = False

    def unsupported_arithmetic(self, definition):
        return None


def on_shaders(samplers=16, refused=()):
    return Machine(CPU, shaders=AnyArithmetic("plain", samplers, 64, refused, target="screen"))


def passes(chosen):
    return [kernel.name for kernel in chosen.kernels if kernel.device == "screen"]


def test_only_a_costly_producer_of_a_stencil_gets_its_own_pass():
    assert passes(Decisions(pointwise(), on_shaders())) == ["output"]
    assert passes(Decisions(stencil(costly=False), on_shaders())) == ["output"]
    assert passes(Decisions(stencil(), on_shaders())) == ["producer", "output"]


def test_a_scatter_runs_on_the_cpu_with_a_reason():
    chosen = Decisions(histogram(), on_shaders())
    assert (chosen.device("counts"), chosen.device("output")) == ("cpu", "screen")
    assert "it is a scatter" in chosen.reasons["counts"]


def test_a_stage_that_the_renderer_refused_runs_on_the_cpu():
    chosen = Decisions(stencil(), on_shaders(refused=(("producer", "it is too odd"),)))
    assert passes(chosen) == ["output"] and "it is too odd" in chosen.reasons["producer"]


def test_inlining_stops_at_the_limit_on_samplers():
    a, b, c = (pipe.ImageParam(pipe.Float(32), 2, name) for name in "abc")
    pair, output = pipe.funcs("pair output")
    pair[x, y] = a[x, y] + b[x, y]
    output[x, y] = pair[x, y] * c[x, y]
    assert passes(Decisions(output, on_shaders(samplers=3))) == ["output"]
    assert passes(Decisions(output, on_shaders(samplers=2))) == ["pair", "output"]


def test_reductions_are_not_inlined_into_one_another_without_end():
    src, r = pipe.ImageParam(pipe.UInt(8), 2, "src"), pipe.RDom([(0, 5)])
    guess = src
    for _ in range(8):
        guess, before = pipe.Func("guess"), guess
        guess[x, y] = pipe.sum(pipe.min(src[x + r, y], before[x, y]))
    assert 1 < len(passes(Decisions(guess, on_shaders()))) < 8
