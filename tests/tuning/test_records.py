"""The stored form of a tuned schedule, which every later release must read."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import pipe
from pipe.runtime.builds import engine
from pipe.runtime.tuning.engine import TuningEngine
from pipe.runtime.tuning.records import TuningCache
from tests.tuning.samples import IMAGE, check, rarity

(FIXTURE,) = (Path(__file__).parent / "version_1").iterdir()
"""Never edit or rename it."""


@pytest.fixture
def file(shelf, monkeypatch):
    """Where the fixture belongs, on a machine that takes itself for the fixture's."""
    monkeypatch.setattr(
        TuningEngine,
        "cache",
        lambda self, variant, _: TuningCache(
            self.analysis.original, False, "cpu: znver3, 2 threads", variant, {}
        ),
    )
    shelf.mkdir(parents=True)
    return shelf / FIXTURE.name


def explained(**options):
    run = pipe.compile(rarity(), "cpu", schedule="tune", **options)
    check(run(IMAGE))
    return run.explain()


def test_a_version_1_file_is_found_and_obeyed_without_the_scheduler(file, monkeypatch):
    monkeypatch.setattr("pipe.runtime.builds.compilation.schedule", None)
    file.write_bytes(FIXTURE.read_bytes())
    text = explained()
    assert "the best of 13 timed, at 1.25x" in text
    assert "stages['counts_intm'] = stages['counts'].update(0).rfactor([('strip', 'part')])" in text
    assert "stages['src_in_rows'] = src.in_([stages['rows']])" in text
    assert "stages['rows'].compute_at(stages['out'], 'y').store_in(pipe.MemoryType.Heap)" in text
    assert file.read_bytes() == FIXTURE.read_bytes()


def with_step(**step):
    stored = json.loads(FIXTURE.read_text())
    return json.dumps(stored | {"steps": [*stored["steps"], {"stage": "out", "args": []} | step]})


DAMAGE = {
    "empty": "",
    "cut short": FIXTURE.read_text()[:-40],
    "not text": "\0\xff",
    "another shape": "[1]",
    "too deep": "[" * 100_000,
    "another version": FIXTURE.read_text().replace('"version": 1', '"version": 2'),
    "another device": FIXTURE.read_text().replace("znver3", "znver4"),
    "no numbers": FIXTURE.read_text().replace("1.25", "null"),
    "steps that are not": json.dumps(json.loads(FIXTURE.read_text()) | {"steps": [1, None]}),
    "not a directive": with_step(directive="bound", args=["x", 0, 1]),
    "no such stage": with_step(stage="gone", directive="compute_root"),
    "no such loop": with_step(directive="parallel", args=["gone"]),
    "too few arguments": with_step(directive="split"),
    "illegal": with_step(directive="compute_at", args=[{"stage": "rows"}, "x"]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_counts_as_none(file, damage):
    file.write_bytes(DAMAGE[damage].encode("latin-1"))
    assert explained(tune_seconds=0).startswith("# Not tuned yet")


def test_tuning_replaces_a_damaged_file(file, contests):
    file.write_text(DAMAGE["illegal"])
    assert (
        "2.00x" in explained()
        and json.loads(file.read_text()).keys() == json.loads(FIXTURE.read_text()).keys()
    )


def test_a_winner_that_cannot_be_stored_is_still_used(contests, shelf):
    shelf.parent.mkdir()
    shelf.touch()
    with pytest.warns(UserWarning, match="PIPE_CACHE_DIR"):
        assert "2.00x" in explained()


def test_an_export_takes_the_winner_or_says_how_to_get_one(target, contests, shelf, tmp_path):
    def exported(name, schedule):
        pipe.export(rarity(), tmp_path / name, target, schedule=schedule)
        return {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}

    with pytest.raises(pipe.InputError, match=r"has not been tuned.*schedule=\"tune\""):
        exported("none", "tune")
    assert not (tmp_path / "none").exists()
    check(pipe.compile(rarity(), target, schedule="tune")(IMAGE))
    assert exported("tuned", "tune") != exported("untuned", "auto") == exported("again", "auto")


def test_an_export_for_another_processor_cannot_be_tuned(tmp_path):
    with pytest.raises(pipe.InputError, match="paste"):
        pipe.export(rarity(), tmp_path, "arm-64-android", schedule="tune")


def test_a_schedule_from_before_tables_and_long_pixels_had_variants_is_found(contests, monkeypatch):
    src, table = pipe.ImageParam(np.uint8, 3, "src"), pipe.ImageParam(np.uint8, 1, "table")
    (x, y, c), f = pipe.vars("x y c"), pipe.Func("f")
    f[x, y, c] = table[src[x, y, c]]
    images = np.ones((500, 500, 6), np.uint8), np.arange(256, dtype=np.uint8)
    with monkeypatch.context() as patch:
        patch.setattr(engine, "classify", partial(engine.classify, is_coarse=True))
        pipe.compile(f, "cpu", schedule="tune")(*images)
    run, held = pipe.compile(f, "cpu", schedule="tune"), len(contests)
    assert run(*images).all() and "# Tuned" in run.explain() and len(contests) == held > 0
