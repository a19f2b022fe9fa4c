from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

import numpy as np
import pytest

from pipe.cli import main
from pipe.io import save

PRELUDE = """\
import pipe
x, y, c = pipe.vars("x y c")
output = pipe.Func("output")
"""
FILTERS = {
    "invert": """
        src = pipe.ImageParam(pipe.UInt(8), 3, "src")
        output[x, y, c] = 255 - src[x, y, c]
        output.bound(c, 0, 3)""",
    "gain": """
        src = pipe.ImageParam(pipe.Float(32), 3, "src")
        gain = pipe.Param(pipe.Float(32), "gain", 1.0)
        gain.set_range(0, 4)
        output[x, y, c] = gain * src[x, y, c]""",
    "ramp": "output[x, y] = pipe.u8(x + 10 * y)",
}


@pytest.fixture
def write_filter(tmp_path, monkeypatch):
    """Work in an empty folder. A filter's text starts at its file's line 4."""
    monkeypatch.chdir(tmp_path)
    return lambda name, text: Path(f"{name}.py").write_text(PRELUDE + dedent(text).strip() + "\n")


@pytest.fixture
def photo(write_filter):
    image = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    save("in.png", image)
    return image


@pytest.fixture
def shell(write_filter, photo, capsys):
    for name, text in FILTERS.items():
        write_filter(name, text)

    def shell(line, status=0, target="reference"):
        with pytest.raises(SystemExit) as exit:
            main([*line.split(), *(["--target", target] if target else [])])
        out, err = capsys.readouterr()
        assert exit.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return shell
