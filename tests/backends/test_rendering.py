"""Generated OpenCL C, GLSL and portable C: names, comments and folding."""

import re

import numpy as np
import pytest

import pipe
from pipe.backends.rendering.expressions import call, infix, linear, literal, prefix, ternary
from pipe.backends.rendering.listing import COLUMNS, Listing
from pipe.backends.rendering.names import Namer
from tests.conftest import require
from tests.export.running import Job
from tests.opengl.harness import noise, shaders, validate

a, b, c = map(literal, "abc")
TARGETS = ["opencl", "100", "300 es", "330"]


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        (infix(infix(a, "-", b), "-", c), "a - b - c"),
        (infix(a, "-", infix(b, "-", c)), "a - (b - c)"),
        (infix(a, "+", infix(b, "+", c)), "a + (b + c)"),
        (infix(a, "*", infix(b, "/", c)), "a * (b / c)"),
        (infix(infix(a, "+", b), "<<", c), "(a + b) << c"),
        (infix(infix(a, "&", b), "==", c), "(a & b) == c"),
        (infix(infix(a, "&&", b), "&&", c), "a && b && c"),
        (infix(infix(a, "&&", b), "||", c), "(a && b) || c"),
        (prefix("-", literal("-1")), "-(-1)"),
        (ternary(a, ternary(a, b, c), c), "a ? (a ? b : c) : c"),
        (linear([infix(a, "+", b), infix(b, "/", c)], [-1, 2], -3), "2 * (b / c) - (a + b) - 3"),
    ],
)
def test_parentheses_keep_the_order_of_operations(expression, text):
    assert str(expression) == text


def listing_with_a_load():
    code = Listing(Namer("c"))
    return code, code.define("int", literal("p[0]"), lambda: "copy"), code.define("int", call("f", a), str)


def stripped(code):
    return [line.strip() for line in code.lines()]


def test_a_value_that_is_used_once_is_folded():
    code, old, result = listing_with_a_load()
    code.statement("p[1] = {};", infix(old, "+", result))
    assert stripped(code) == ["p[1] = p[0] + f(a);"]


def test_a_value_that_is_used_twice_is_a_variable():
    code, _, result = listing_with_a_load()
    code.statement("p[1] = {};", infix(result, "*", result))
    assert stripped(code) == ["int value = f(a);", "p[1] = value * value;"]


def test_a_load_stays_before_a_store():
    code, old, _ = listing_with_a_load()
    code.statement("p[0] = 1;")
    code.statement("p[1] = {};", old)
    assert stripped(code) == ["int copy = p[0];", "p[0] = 1;", "p[1] = copy;"]


def test_work_stays_out_of_loops_and_branches():
    code, old, result = listing_with_a_load()
    choice = code.define("int", ternary(b, result, c), lambda: "choice")
    with code.block("for (;;)"):
        code.statement("p[0] = {};", infix(old, "+", choice))
    assert stripped(code)[:3] == ["int copy = p[0];", "int value = f(a);", "int choice = b ? value : c;"]


def test_a_long_line_breaks_outside_strings():
    code, text = Listing(Namer("c")), '"' + 'a, \\"b + (c; ' * 6 + '"'
    code.statement("{};", call("f", literal(text), literal(text)))
    assert stripped(code) == [f"f({text},", f"{text});"]


def test_names_differ_even_if_a_label_looks_like_a_numbered_one():
    namer = Namer("c")
    labels = ["f", "f", "f_2", "f_3", "f", "F", "int", "int_", "", "2"]
    assert list(map(namer, labels)) == [
        *("f", "f_2", "f_2_2", "f_3", "f_4", "f_5"),
        *("int_", "int_2", "value", "v_2"),
    ]


def blur(image="src", gain="gain", first="blur_x", second="blur", across="x", down="y"):
    x, y = pipe.Var(across), pipe.Var(down)
    edge = pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(pipe.UInt(8), 2, image))
    rows, result = pipe.Func(first), pipe.Func(second)
    rows[x, y] = pipe.u16(edge[x - 1, y]) + edge[x, y] + edge[x + 1, y]
    result[x, y] = pipe.u8((rows[x, y - 1] + rows[x, y + 1]) // 6) + pipe.Param(pipe.UInt(8), gain, 3)
    return result


def compiled(output, target):
    device = "opencl" if target == "opencl" else "opengl"
    require(device)
    run = pipe.compile(output, device if target == "opencl" else pipe.Target(device, glsl=target))
    image = noise((9, 13))
    np.testing.assert_array_equal(run(image), pipe.compile(output, "reference")(image))
    assert "cpu" not in run.placement.values()
    if device == "opengl":
        validate(shaders(run).values(), target)
    return run


@pytest.mark.parametrize("target", TARGETS)
def test_source_is_fit_to_read(target):
    text = compiled(blur(), target).source["blur"]
    declarations = re.findall(r"(?m)^(?:uniform |    global |    const \w+ \w+[,)]).*", text)
    assert len(declarations) > 3
    assert all(re.search(r" // \S", line) for line in declarations)
    assert re.search(r" gain[,;)] +// the Param gain", text)
    assert "// Computes blur" in text
    assert not re.search(r"\b[tk]_\d", text)
    assert max(map(len, text.splitlines())) <= COLUMNS


AWKWARD_NAMES = [
    ("float", "min", "kernel", "main", "int", "half"),
    ("pixel", "result", "gl_FragColor", "texture", "uchar4", "vec2"),
    ("a */ b", "back\\", "two\nlines", "é {0} ??/", "2", "__"),
    ("buffers", "heap", "get_group_id", "ZERO", "status", "pipe_divide"),
]


@pytest.mark.parametrize("names", AWKWARD_NAMES, ids=lambda names: names[0])
@pytest.mark.parametrize("target", TARGETS[:3])
def test_any_name_stays_text(target, names):
    assert all(text.isascii() for text in compiled(blur(*names), target).source.values())


def test_any_name_stays_text_in_portable_c(tmp_path):
    outputs = [blur(*names) for names in AWKWARD_NAMES]
    for output in outputs:
        output.compute_root()
    images = [noise((9, 13), seed=seed) for seed in range(len(outputs))]
    with Job(outputs, tmp_path, "opencl", schedule="manual") as job:
        assert set(job.placement.values()) == {"cpu", "inline"}
        np.testing.assert_array_equal(job(*images), pipe.compile(outputs, "reference")(*images))
