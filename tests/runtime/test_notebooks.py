"""What a notebook shows of Exprs, Funcs and Executables."""

import runpy
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import pytest

import pipe
from tests.conftest import require

x, y = pipe.vars("x y")
src = pipe.ImageParam(pipe.UInt(8), 2, "src")
gain = pipe.Param(pipe.Float(32), "gain", 1.0)
SVG = "{http://www.w3.org/2000/svg}"


@pytest.mark.parametrize(
    "text",
    [
        "x + 2 * y - 1",
        "(x + y) * (x - (y - 1))",
        "x * (y // 2) % 3",
        "-(x + 1) * -2",
        "~((x > 1) & (y < 2) & (x != y))",
        "(x + 1) << (y & 3)",
        "(x < y) == (y <= 3)",
        "select(x == 0, gain, x == 1, gain / 2.0, 0.1)",
        "src[clamp(x - 1, 0, src.width() - 1), y]",
        "u8(gain * f32(src[x, y]))",
        "reinterpret(Int(32), gain)",
    ],
)
def test_an_expr_prints_as_it_is_written(text):
    assert repr(eval(text, {**vars(pipe), "x": x, "y": y, "src": src, "gain": gain})) == text


def test_a_func_prints_its_definitions():
    r, f = pipe.RDom([(1, 9), (0, src.height())]), pipe.Func("f")
    assert repr(f) == "Func('f')"
    f[x] = x + -2
    r.where(r.x < r.y)
    f[r.x] += r.y
    assert repr(f).splitlines() == [
        "f[x] = x - 2",
        "f[r.x] += r.y  # for r.x in range(1, 10), r.y in range(0, src.height()), where r.x < r.y",
    ]


def drawn(run):
    """Each node's caption and rectangles, by name."""
    nodes = ElementTree.fromstring(run._repr_svg_()).iterfind(f".//{SVG}g[@class='node']")
    return {
        node.findall(f"{SVG}text")[0].text: (node.findall(f"{SVG}text")[1].text, *node.findall(f"{SVG}rect"))
        for node in nodes
    }


@pytest.mark.parametrize("device", ["opencl", "opengl"])
def test_colours_tell_devices_and_groups(device):
    require(device)
    inner, tiled, lifted, last = pipe.funcs("inner tiled lifted last")
    inner[x, y] = src[x, y] + 1
    tiled[x, y] = inner[x, y] * 2
    lifted[x, y] = tiled[x, y] + 3
    last[x, y] = lifted[x, y] + src[x, y]
    tiled.compute_at(lifted, y)
    lifted.compute_root()
    last.gpu_tile(x, y, *pipe.vars("xi yi"), 8, 8)
    nodes = drawn(pipe.compile(last, device))
    captions = ["u8 input", "u8 inline", "u8 at lifted.y", "u8 cpu", f"u8 {device}, output"]
    assert [node[0] for node in nodes.values()] == captions
    for part in (1, 2):
        *together, apart = (nodes[name][part].get("fill") for name in ("inner", "tiled", "lifted", "last"))
        assert len(set(together)) == 1 and apart not in together


def test_names_stay_text():
    first, second = pipe.Func('<script>"&</script>'), pipe.Func("a\0b\n")
    first[x, y] = src[x, y]
    second[x, y] = first[x, y]
    run = pipe.compile(second, "reference")
    assert list(drawn(run)) == ["src", '<script>"&</script>', r"a\x00b\n"]
    assert "<script" not in run._repr_html_()


def test_no_two_stages_overlap():
    output = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "camera.py"))["output"]
    run = pipe.compile(output, "reference")
    nodes = drawn(run)
    assert run.placement.keys() <= nodes.keys()
    boxes = sorted([float(node[1].get(key)) for key in ("x", "y", "width")] for node in nodes.values())
    assert all(a[1] != b[1] or a[0] + a[2] < b[0] for a, b in combinations(boxes, 2))
