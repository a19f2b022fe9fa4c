"""A slice of `python -m tests.fuzz --target opengl`, whose seeds pick the dialect and the texture limit."""

import warnings
from dataclasses import replace

import numpy as np

import pipe
from pipe.backends.opengl import drawer
from pipe.graph.pipeline import snapshot
from pipe.lang.func import output_stages
from tests.fuzz.checking import define
from tests.fuzz.pipelines import random_algorithm
from tests.opengl.harness import each_dialect, shaded, shaders, validate

LIMITS = None, 64, 2048, 16


@each_dialect
def test_random_pipelines_agree_with_the_reference(dialect, monkeypatch):
    monkeypatch.setattr(drawer, "_FEWEST_WIDE_PIXELS", 0 if dialect == "330" else 1 << 30)
    texts, in_shaders = [], 0
    for seed in range(8):
        case = random_algorithm(seed, "opengl")[0]
        case = replace(case, glsl=dialect, max_texture_size=LIMITS[seed % 4])
        names = define(case)
        with warnings.catch_warnings(action="error", category=UserWarning):
            exec(f"{case.expectation()}\n{case.trial()}", names)
        texts += shaders(names["run"]).values()
        in_shaders += "opengl" in names["run"].placement.values()
    assert in_shaders >= 4
    validate(texts, dialect)


def test_most_map_stages_are_in_shaders():
    """Of those that the generator defines, which edge rules are not, and that a result depends on."""
    places, texts = [], []
    for seed in range(50):
        outputs = define(random_algorithm(seed, "opengl")[0])["outputs"]
        run = shaded(outputs, "300 es")
        plan = run._dispatcher.latest().build.compilation.plan
        devices = {}
        for root in plan.roots:
            for stage in (root, *plan.within(root, root.definitions)):
                devices.setdefault(stage.name, set()).add(plan.placement(root))
        for stage in snapshot(output_stages(outputs), "image").stages:
            is_own = stage.name in devices and not hasattr(pipe.BoundaryConditions, stage.name.split("$")[0])
            if is_own and stage.kind == "map" and all(type.width <= 32 for type in stage.types):
                # An inline stage counts only if a shader computes it.
                places.append("opengl" in devices[stage.name])
        texts += shaders(run).values()
    assert len(places) > 50 and sum(places) >= 0.8 * len(places)
    validate(texts, "300 es")


@each_dialect
def test_a_reduction_whose_where_reads_only_the_pixel(dialect):
    (x, y), src, r = pipe.vars("x y"), pipe.ImageParam(np.uint8, 2), pipe.RDom([(1, 70)])
    f, image = pipe.Func("f"), np.arange(12, dtype=np.uint8).reshape(2, 6)
    f[x, y] = pipe.maximum(r.where(src[x, y] > 3), pipe.u8(r.x) + src[x, y])
    run = shaded(f, dialect)
    np.testing.assert_array_equal(run(image), np.where(image > 3, image + 70, 0))
    assert "cpu" not in run.placement.values()
