import json
import shutil
from pathlib import Path

from pipe.backends.opengl.capabilities import ShaderRenderer
from pipe.io import load
from tests.tolerances import EXAMPLES, ONE_STEP

FOLDER = Path(__file__).parents[2] / "examples"


def test_the_readmes_command_matches_the_reference(shell, target):
    for name in ("sharpen.py", "photo.jpg"):
        shutil.copy(FOLDER / name, name)
    shell("run sharpen.py photo.jpg -o expected.png")
    shell("run sharpen.py photo.jpg -o sharpened.png", target=target)
    EXAMPLES["sharpen"].check(load("sharpened.png"), load("expected.png"))
    assert (load("sharpened.png") != load("photo.jpg")).mean() > 0.5


def test_explain_and_bench_name_the_device(shell, target):
    assert json.loads(shell("explain gain.py --json", target=target).out)["placement"] == {"output": target}
    steps = json.loads(shell("bench gain.py in.png --json", target=target).out)["steps"]
    assert target in {step["device"] for step in steps}


def test_a_read_outside_is_one_message_and_no_file(shell, write_filter, target):
    write_filter("shift", 'output[x, y, c] = pipe.ImageParam(pipe.UInt(8), 3, "src")[x + 1, y, c]')
    message = shell("run shift.py in.png -o out.png", 1, target).err
    assert "repeat_edge" in message and "Traceback" not in message
    assert not Path("out.png").exists()


def test_glsl_picks_the_dialect(shell, opengl, monkeypatch):
    dialects, describe = set(), ShaderRenderer.of
    monkeypatch.setattr(ShaderRenderer, "of", lambda *args: dialects.add(args[0]) or describe(*args))
    shell("run gaussian in.png -o expected.png")
    shell("run gaussian in.png -o out.png --glsl 100", target=opengl)
    ONE_STEP.check(load("out.png"), load("expected.png"))
    report = json.loads(shell("explain gain.py --json --glsl 100", target=opengl).out)
    steps = json.loads(shell("bench gain.py in.png --json --glsl 100", target=opengl).out)["steps"]
    assert report["placement"] == {"output": opengl} and opengl in {step["device"] for step in steps}
    assert dialects == {"100"}
    assert 'for the "opengl" target' in shell("explain gain.py --glsl 100", 1, "cpu").err
