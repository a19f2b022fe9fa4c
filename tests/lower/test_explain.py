import runpy
from functools import partial
from pathlib import Path

import pytest

import pipe
from tests.lower.pipelines import blur, brightest, equalise

EXAMPLES = Path(__file__).parents[2] / "examples"
PIPELINES = {"blur": blur, "equalise": equalise, "brightest": brightest} | {
    name: partial(runpy.run_path, str(EXAMPLES / f"{name}.py"))
    for name in ("sharpen", "unsharp", "harris", "bilateral_grid", "iir_blur")
}


@pytest.mark.parametrize("name", PIPELINES)
def test_the_printed_schedule_gives_the_same_source_when_pasted(name, target):
    automatic, names = pipe.compile(PIPELINES[name]()["output"], target), PIPELINES[name]()
    exec(automatic.explain(), names)
    pasted = pipe.compile(names["output"], target, schedule="manual")
    assert pasted.placement == automatic.placement
    assert pasted.source == automatic.source
