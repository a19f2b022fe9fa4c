"""Whatever text a parser of ours is given, only a PipeError may come out. LONG_RUN=1 tries more."""

import json
import os
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import pipe
from pipe.cli import built_ins, loading
from pipe.export.targets import destination
from pipe.runtime.tuning.engine import TuningEngine
from pipe.runtime.tuning.records import TuningCache
from tests.robustness.samples import x
from tests.tuning.samples import IMAGE, check, rarity


def tries(count):
    return settings(
        max_examples=count * (30 if os.environ.get("LONG_RUN") else 1),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def phrases(*words, between=""):
    """Mostly the words that a parser knows, since arbitrary text seldom gets past its first test."""
    word = st.sampled_from(words)
    return st.lists(st.one_of(word, word, word, st.binary(max_size=3).map(os.fsdecode)), max_size=7).map(
        between.join
    )


TARGET_WORDS = "host cpu x86 arm 32 64 linux osx jit avx2 avx512 opencl OpenGL webgl auto reference gpu_debug"


@tries(200)
@given(phrases(*TARGET_WORDS.split(), between="-") | st.none() | st.binary(max_size=3))
def test_targets(name):
    with suppress(pipe.InputError):
        assert pipe.Target(name)._kind in ("reference", "cpu", "cuda", "opencl", "opengl", "auto")
    with suppress(pipe.InputError):
        assert destination(name).kind in ("cpu", "cuda", "opencl", "opengl", "webgl", "webgl2")


NUMBERS = "0", "1", "3", "-1", "0.5", "1e999", "1e-320", "nan", "1_0", "9" * 30, "9" * 400, "9" * 5000, "2j"
WORDS = "true", "None", "nearest", "float32", "'a'", "b''", "...", "{}", "{1}", "[]", "no.png"
ODDITIES = "x", ",", "[", "]", "(", ")", "-", "=", " ", "\0", "\udcff", "(" * 300, "-" * 5000, "+1" * 5000
LITERALS = st.recursive(
    st.sampled_from(NUMBERS + WORDS),
    lambda inner: st.lists(inner, max_size=3).map(lambda a: f"[{','.join(a)}]"),
)
VALUES = LITERALS | phrases(*NUMBERS, *WORDS, *ODDITIES)


@pytest.fixture(scope="module")
def takes_params():
    types = pipe.Bool(), pipe.UInt(8), pipe.Int(64), pipe.Float(16), pipe.Float(32)
    params = [pipe.Param(type, name, 0) for name, type in zip("abcde", types)]
    params[-1].set_range(0, 1)
    f = pipe.Func()
    f[x] = sum(map(pipe.f32, params))
    return pipe.compile(f, "reference")


@tries(200)
@given(st.sampled_from(["a=", "b=", "c=", "d=", "e = ", "f=", "=", ""]), VALUES)
def test_setting_a_param(takes_params, name, value):
    with suppress(pipe.InputError):
        assert takes_params(size=[1], **loading.parse_params(takes_params, [name + value])).shape == (1,)


SETTINGS = [(name, key) for name in built_ins.NAMES for key in built_ins.BuiltIn(name).defaults]
REQUIRED = {
    "kernel": "[[1]]", "kernel_x": "[1]", "gamma": "2", "levels": "2", "angle": "9", "table": "[0,1]",
    "matrix": "[[1,0,0],[0,1,0]]", "scale": "2",
}  # fmt: skip


@tries(200)
@given(st.sampled_from(SETTINGS), VALUES)
@example(("box", "size"), "9" * 5000 + "x")
@example(("box", "size"), "-" * 5000 + "1")
@example(("gaussian", "sigma"), "9" * 400)
@example(("lut", "table"), f"[{'9' * 400}]")
@example(("lut", "table"), "\0.png")
def test_a_setting_of_a_built_in_filter(setting, value):
    name, key = setting
    others = [f"{each}={REQUIRED[each]}" for each in built_ins.BuiltIn(name).defaults if each in REQUIRED]
    with suppress(pipe.PipeError):
        assert loading.find_built_in(name, [*others, f"{key}={value}"]).output()


(WINNER,) = (Path(__file__).parents[1] / "tuning" / "version_1").iterdir()


def places(value, path=()):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield (*path, key)
        yield from places(value[key], (*path, key))


STORED = json.loads(WINNER.read_text())
PARTS = [reduce(getitem, path, STORED) for path in places(STORED)]
STRANGERS = [
    None,
    True,
    -1,
    0,
    0.5,
    2**31,
    10**400,
    float("inf"),
    float("nan"),
    "",
    "\udcff",
    "unroll",
    [],
    {},
]


@pytest.fixture
def winner(tmp_path, monkeypatch):
    """The fixture's place, on a machine that takes itself for the fixture's."""
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        TuningEngine,
        "cache",
        lambda self, variant, _: TuningCache(self.analysis.original, False, STORED["device"], variant, {}),
    )
    (tmp_path / "tuned").mkdir()
    return tmp_path / "tuned" / WINNER.name


@tries(15)
@given(
    st.sampled_from(
        [path for path in places(STORED) if path[0] in ("steps", "candidates", "budget_seconds")]
    ),
    st.sampled_from(STRANGERS) | st.sampled_from(PARTS),
)
def test_a_changed_tuned_schedule_is_obeyed_or_ignored(winner, path, value):
    stored = json.loads(WINNER.read_text())
    reduce(getitem, path[:-1], stored)[path[-1]] = value
    winner.write_text(json.dumps(stored))
    check(pipe.compile(rarity(), "cpu", schedule="tune", tune_seconds=0)(IMAGE))


C_WORDS = (
    "#include ",
    '"',
    "<",
    ">",
    "\n",
    "/",
    "../",
    ".",
    "a.cl",
    "\0",
    "\udcff",
    "a" * 300,
    "/*",
    "*/",
    "//",
)
C_WORDS += "typedef ", "unsigned ", "long ", "int ", "const ", "*", "t", ";", " "


@tries(200)
@given(phrases(*C_WORDS), phrases(*C_WORDS), st.booleans())
@example("\0", "", False)
def test_the_includes_and_typedefs_of_a_kernel(opencl, tmp_path, text, name, is_a_file):
    from pipe.backends.opencl.driver.programs import _Builder
    from pipe.opencl.parameters import typedefs

    source = f'#include "{name}"\n{text}' if is_a_file else text
    (file := tmp_path / "a.cl").write_bytes(source.encode(errors="surrogateescape"))
    with suppress(pipe.InputError):
        loaded = pipe.opencl.Kernel(file if is_a_file else source, "k", {name: text})._source
        _Builder(pipe.Target(opencl)._open(), loaded)
        assert all(key in source for key in typedefs([source]))


FILES = (
    b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 1 +X 2\n" + bytes(range(128, 136)),
    b"#?RGBE\n\n+X 1 -Y 8\n\2\2\0\10" + b"\x88\x80" * 4,
    b"P6 # two\n2 1\n255\nabcdef",
    b"P5\r\n1 2\r\n1000\r\n\1\2\3\4",
    b"P4 9 1\n\xff\x80",
    b"P2 2 1 7 3 #\n 4",
)
SPLICES = [b"", b"0", b"9" * 12, b"9" * 5000, b"-", b"+X", b" ", b"\n", b"\r", b"#"]


@tries(200)
@given(st.sampled_from(FILES), st.data())
def test_the_headers_of_image_files(tmp_path, whole, data):
    start = data.draw(st.integers(0, len(whole)))
    splice, lost = data.draw(st.sampled_from(SPLICES) | st.binary(max_size=2)), data.draw(st.integers(0, 3))
    (file := tmp_path / "image").write_bytes(whole[:start] + splice + whole[start + lost :])
    with suppress(pipe.InputError, pipe.LimitError):
        assert isinstance(pipe.load(file, max_pixels=10_000), np.ndarray)
