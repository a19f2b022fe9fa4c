"""The JavaScript module and the page, in Chromium."""

import base64
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipe
from benchmarks.export_types import dtype_of, func_axes
from tests.export import pipelines
from tests.export.browser import Browser, ScriptError
from tests.export.pipelines import c, draws_in_python, image, reference, x, y
from tests.export.running import manifest_of
from tests.export.test_folder import NAMES

TARGETS = ["webgl", "webgl2"]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()
    assert browser.errors == []


class Module:
    """An export's module, called with NumPy arrays. It counts the draws, and notes the largest texture."""

    def __init__(self, browser, outputs, folder, target, options="", **export_options):
        pipe.export(outputs, folder, target, name="job", **export_options)
        self._browser, self.manifest = browser, manifest_of(folder)
        (folder / "blank.html").write_text("<!doctype html>")
        browser.open(folder / "blank.html")
        browser.evaluate(f"""(async () => {{
            for (const {{ prototype }} of [WebGLRenderingContext, WebGL2RenderingContext]) {{
                const {{ drawArrays, texImage2D }} = prototype;
                prototype.drawArrays = function (...a) {{
                    seen.draws++;
                    drawArrays.apply(window.gl = this, a);
                }};
                prototype.texImage2D = function (...a) {{
                    seen.largest = Math.max(seen.largest, a[3], a[4]);
                    texImage2D.apply(this, a);
                }};
            }}
            const text = {json.dumps((folder / "job.js").read_text())};
            const source = new Blob([text], {{ type: "text/javascript" }});
            window.pipeline = (await import(URL.createObjectURL(source))).create({options});
        }})()""")

    def __call__(self, *arrays, size=(), origin=(), **params):
        def script(array):
            kind = "Big" * (array.itemsize == 8 and array.dtype.kind != "f")
            kind += {"i": "Int", "f": "Uint" if array.itemsize == 2 else "Float"}.get(
                array.dtype.kind, "Uint"
            )
            data = f"Uint8Array.fromBase64({base64.b64encode(array.tobytes()).decode()!r}).buffer"
            shape = [array.shape[axis] for axis in func_axes(array.ndim)]
            return f"{{ data: new {kind}{8 * array.itemsize}Array({data}), shape: {shape} }}"

        values = (
            f"{json.dumps(name)}: {json.dumps(v)}{'n' * (type(v) is int)}" for name, v in params.items()
        )
        window = json.dumps({"size": size, "origin": origin})
        results = self._browser.evaluate(f"""window.seen = {{ draws: 0, largest: 0 }};
            [pipeline.run([{", ".join(map(script, arrays))}], {{ {", ".join(values)} }}, {window})].flat()
                .map(({{ data, shape }}) => [new Uint8Array(data.buffer).toBase64(), shape])""")
        self.seen, found = self._browser.evaluate("seen"), []
        for (data, extents), spec in zip(results, self.manifest["outputs"]):
            shape = [extents[func_axes(len(extents)).index(axis)] for axis in range(len(extents))]
            found.append(np.frombuffer(base64.b64decode(data), dtype_of(spec["type"])).reshape(shape))
        return found[0] if len(found) == 1 else tuple(found)


@pytest.mark.parametrize("target", TARGETS)
def test_two_passes_give_the_reference_tiled_or_not(browser, target, tmp_path):
    run = Module(browser, pipelines.blur(pipelines.in_shaders), tmp_path, target, "{ maxTextureSize: 64 }")
    for shape in ((23, 37, 4), (1, 1, 1), (9, 11, 5), (70, 30, 7), (70, 150, 3)):
        assert_array_equal(run(image(shape), gain=5), reference(pipelines.blur(), image(shape), gain=5))
        assert run.seen["largest"] <= 64
    assert run.seen["draws"] >= 12
    part = run(image(shape), size=[20, 10], origin=[5, 6])
    assert_array_equal(part, reference(pipelines.blur(), image(shape))[6:16, 5:25])

    browser.evaluate("gl.getExtension('WEBGL_lose_context').loseContext()")
    assert_array_equal(run(image((5, 6, 3))), reference(pipelines.blur(), image((5, 6, 3))))
    assert run.seen["draws"] <= 4


@pytest.mark.parametrize("target", TARGETS)
def test_floats_tables_tuples_and_formulas_of_params(browser, target, tmp_path):
    src, bits = pipe.ImageParam(pipe.Float(32), 3, "src"), pipe.Param(pipe.UInt(64), "bits")
    scale = pipe.Param(pipe.Float(32), "scale", 2.5)
    table, pair = pipe.Buffer(image(300, np.int16)), pipe.Func("pair")
    start = pipe.i16(pipe.popcount(bits) + (bits >> 60)) + pipe.i16(pipe.round(pipe.f16(scale))) // -3
    pair[x, y, c] = (pipe.min(src[x, y, c], scale / 4), table[(x + 30 * y) % 300] + start)
    run, pixels = Module(browser, pair, tmp_path, target), image((9, 11, 3), np.float32)
    for actual, expected in zip(run(pixels, bits=2**64 - 2), reference(pair, pixels, bits=2**64 - 2)):
        assert_array_equal(actual, expected)


def test_chains_are_cut_and_tiled_as_in_python(browser, tmp_path, opengl):
    last, pixels = pipelines.stencils(), image((40, 100))
    run = Module(browser, last, tmp_path, "webgl2", "{ maxTextureSize: 32 }")
    for reach in (1, 3, 10):
        assert_array_equal(run(pixels, reach=reach), reference(last, pixels, reach=reach))
        assert run.seen["draws"] == draws_in_python(last, pixels, 32, reach=reach)


def test_a_window_of_the_default_size_has_shaders_of_its_own(browser, tmp_path):
    run, pixels = Module(browser, pipelines.widest(), tmp_path, "webgl"), image((9, 11, 1))
    for values, has_loop in (({}, False), ({"reach": 2.5}, True), ({"reach": 1.1}, False)):
        assert_array_equal(run(pixels, **values), reference(pipelines.widest(), pixels, **values))
        shaders = "gl.getAttachedShaders(gl.getParameter(gl.CURRENT_PROGRAM))"
        assert browser.evaluate(f"{shaders}.some((s) => gl.getShaderSource(s).includes('for ('))") == has_loop


def test_bad_calls_are_explained(browser, tmp_path):
    run, pixels = Module(browser, pipelines.shift(), tmp_path, "webgl2"), image((5, 7), np.uint16)
    assert_array_equal(run(pixels, step=2, size=[5]), pixels[:, 2:] - pixels[:, :5])
    for arrays, values, message in (
        ([pixels], {}, "input 'src' is read at x from 0 to 7, y from 0 to 4, but has x from 0 to 6"),
        ([image((5, 7))], {}, "must have its data in a Uint16Array, not Uint8Array"),
        ([image((5, 7, 2), np.uint16)], {}, "must have 2 dimensions but is 7 x 5 x 2"),
        ([], {}, "0 images were given, but the inputs are: src"),
        ([pixels], {"step": 0.5}, "must be a whole number that fits i32"),
        ([pixels], {"step": 2**31}, "must be a whole number that fits i32"),
        ([pixels], {"stop": 1}, "no Param named 'stop'; there are: step"),
        ([pixels], {"size": [-1]}, "size must not be negative"),
    ):
        with pytest.raises(ScriptError, match=f"PipeError: .*{message}"):
            run(*arrays, **values)


def test_a_requirement_is_checked(browser, tmp_path):
    run, pixels = Module(browser, pipelines.guarded(), tmp_path, "webgl2"), image((5, 7))
    for gain in (4, 1.5):
        assert_array_equal(run(pixels, gain=gain), reference(pipelines.guarded(), pixels, gain=gain))
    with pytest.raises(ScriptError, match=r"requirement failed: gain > 0.0 100%"):
        run(pixels, gain=-2.5)


def test_a_stage_that_needs_the_cpu_is_refused_by_name(tmp_path):
    with pytest.raises(pipe.ScheduleError, match="'histogram' would be one, because it is a scatter"):
        pipe.export(pipelines.equalise(), tmp_path, "webgl2")
    with pytest.raises(pipe.ScheduleError, match=r"'rows' would be one, because it is not marked with glsl"):
        pipe.export(pipelines.blur(lambda rows, out: (rows.compute_root(), out.glsl())), tmp_path, "webgl")
    assert list(tmp_path.iterdir()) == []


STATUS = "document.getElementById('status').textContent"


def saved(browser, folder, name):
    browser.send("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(folder))
    browser.evaluate("document.getElementById('save').click()")
    browser.wait_for(lambda: (folder / name).exists() and (folder / name).stat().st_size)
    return pipe.load(folder / name)[..., :3]


@pytest.mark.parametrize("target", TARGETS)
def test_the_page_filters_a_chosen_picture_and_saves_it(browser, target, tmp_path):
    pixels = image((40, 60, 3))
    pipe.export(pipelines.blur(), tmp_path / "page", target)
    pipe.save(tmp_path / "noise.png", pixels)
    browser.open(tmp_path / "page" / "index.html")
    browser.wait_for(f"{STATUS}.startsWith('768')")
    browser.choose_file(tmp_path / "noise.png")
    browser.wait_for(f"{STATUS}.startsWith('60')")
    ends = browser.evaluate(f"""var slider = document.querySelector("#params [type=range]");
        var ends = [slider.min, slider.max, slider.value];
        slider.value = 2, {STATUS} = "", slider.dispatchEvent(new Event("input")), ends""")
    assert ends == ["0", "16", "4"]
    browser.wait_for(STATUS)
    assert_array_equal(
        saved(browser, tmp_path, "noise-blur.png"), reference(pipelines.blur(), pixels, gain=2)
    )

    # A gain of 2 halves the brightness, on the right of the divider.
    browser.screenshot(tmp_path / "screen.png")
    row = pipe.load(tmp_path / "screen.png")[200:450, :, :3].mean(axis=(0, 2))
    assert row[400:700].mean() > 1.7 * row[800:1100].mean() > 80

    browser.choose_file(tmp_path / "page" / "manifest.json")
    browser.wait_for(f"{STATUS}.includes('manifest.json is not a picture')")


def test_the_page_takes_a_dropped_picture_and_shows_names_as_text(browser, tmp_path):
    names = [*NAMES[:4], "<!--<script>", "<img src=x onerror=alert(1)>", "__proto__", "`${x}`\u2028"]
    src, out = pipe.ImageParam(pipe.UInt(8), 2, names[2] + "."), pipe.Func(names[4])
    out[x, y] = src[x, y] + sum(pipe.Param(pipe.UInt(8), name, 1) for name in names)
    pixels = image((20, 30, 3))
    pipe.export(out, tmp_path / "page", "webgl2", name=names[2])
    pipe.save(tmp_path / "dropped.png", pixels)
    browser.open(tmp_path / "page" / "index.html")
    browser.wait_for(f"{STATUS}.startsWith('768')")
    labels = browser.evaluate(
        "[...document.querySelectorAll('#params label')].map((each) => each.textContent)"
    )
    assert labels == names
    for event in ("dragEnter", "dragOver", "drop"):
        data = {"items": [], "files": [str(tmp_path / "dropped.png")], "dragOperationsMask": 1}
        browser.send("Input.dispatchDragEvent", type=event, x=600, y=300, data=data)
    browser.wait_for(f"{STATUS}.startsWith('30')")
    assert_array_equal(saved(browser, tmp_path, "dropped-script.png"), pixels + len(names))
