"""The OpenGL host, on true ES 2.0 and ES 3.0 contexts and on the desktop."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipe
from tests.export import pipelines
from tests.export.pipelines import c, draws_in_python, image, planar, reference, x, y
from tests.export.running import HERE, INPUT, NO_DEVICE, Given, Job, Refused, make, own_context, shell

DIALECTS = ["100", "300 es", "330"]
RGB, RGBA, BYTES, FLOATS = 0x1907, 0x1908, 0x1401, 0x1406
RGBA32F, UNSIGNED_4444 = 0x8814, 0x8033


def job_for(outputs, folder, glsl, options="0"):
    return Job(outputs, folder, pipe.Target("opengl", glsl=glsl), options=options, **own_context(glsl))


def texture(array, form=(RGBA, RGBA, BYTES), **more):
    return Given(array, on_device=True, texture=form, **more)


@pytest.fixture(scope="module", params=DIALECTS)
def glsl(request):
    return request.param


@pytest.fixture(scope="module")
def blur(glsl, tmp_path_factory):
    """It makes its context through the hook, and tiles above 64."""
    options = ".make_context=make_own_context,.max_texture_size=64"
    with job_for(pipelines.blur(pipelines.in_shaders), tmp_path_factory.mktemp("blur"), glsl, options) as job:
        assert [job.placement["rows"], job.placement["blur"]] == ["opengl", "opengl"]
        yield job


@pytest.mark.parametrize(
    ("pixels", "variant"),
    [
        (image((23, 37, 3)), "channels3"),
        (planar(image((23, 37, 4)))[::-1], "channels4"),
        (image((1, 1, 1)), "channels1"),
        (image((9, 11, 5)), "general"),
        (image((70, 150, 3)), "channels3"),
        (image((70, 30, 7)), "general"),
    ],
)
def test_two_passes_give_the_reference_tiled_or_not(blur, glsl, pixels, variant):
    assert_array_equal(blur(pixels, gain=5), reference(pipelines.blur(), pixels, gain=5))
    assert blur.variant == variant
    assert blur.watched["largest"] <= 64
    assert blur.watched["version"].startswith(
        {"100": "OpenGL ES 2.0", "300 es": "OpenGL ES 3.0"}.get(glsl, "4")
    )
    if variant == "channels3":
        assert (blur.watched["draws"] > 4) == (pixels.shape[1] > 64)


def test_shaders_are_built_once(blur):
    blur(image((5, 6, 3)))
    blur(image((80, 7, 3)), gain=1)
    assert blur.watched["draws"] > 0
    assert blur.watched["links"] == 0


@pytest.mark.parametrize(
    ("shape", "channels"), [((9, 11, 4), 4), ((9, 11, 4), 3), ((70, 90, 4), 4), ((9, 11, 4), 2)]
)
def test_textures_in_and_out(blur, shape, channels):
    pixels, out = image(shape), np.zeros(shape, np.uint8)
    expected = reference(pipelines.blur(), pixels[..., :channels])
    assert_array_equal(blur(texture(pixels[..., :channels])), expected)
    assert_array_equal(blur(texture(pixels[..., :channels]), out=texture(out[..., :channels])), expected)
    assert channels == 4 or (out[..., 3] == 255).all()
    assert blur.variant != "fallback"


@pytest.mark.parametrize(
    ("form", "change", "message"),
    [
        ((RGB, RGB, BYTES), None, "wrong format; make the texture GL_RGBA8"),
        ((0x8056, RGBA, UNSIGNED_4444), None, "wrong format"),
        ((RGBA, RGBA, BYTES), lambda buffer: setattr(buffer.dim[0], "extent", 10), "said to be 10 x 9"),
        ((RGBA, RGBA, BYTES), lambda buffer: setattr(buffer.dim[1], "extent", 10), "said to be 11 x 10"),
        (
            (RGBA, RGBA, BYTES),
            lambda buffer: setattr(buffer, "texture", 999),
            "not the name of a GL_TEXTURE_2D",
        ),
    ],
)
def test_a_wrong_texture_is_refused(blur, glsl, form, change, message):
    form = (RGBA, *form[1:]) if glsl == "100" and form[2] == UNSIGNED_4444 else form
    with pytest.raises(Refused, match=message) as refusal:
        blur(texture(image((9, 11, 4)), form, change=change), out=np.zeros((9, 11, 4), np.uint8))
    assert refusal.value.status == INPUT


def test_a_texture_cannot_be_both_input_and_output(blur):
    both = texture(image((9, 11, 4)))
    with pytest.raises(Refused, match="shares its memory on the device"):
        blur(both, out=both)


def test_a_histogram_on_the_cpu_feeds_a_shader(glsl, tmp_path):
    with job_for(pipelines.equalise(), tmp_path, glsl, ".max_texture_size=64") as job:
        assert [job.placement["histogram"], job.placement["equalise"]] == ["cpu", "opengl"]
        for pixels in (image((30, 21)) // 3, image((100, 130)), image((1, 1))):
            assert_array_equal(job(pixels), reference(pipelines.equalise(), pixels))
            assert job.variant == "general"
        colours = image((9, 11, 4))
        assert_array_equal(job(texture(colours[..., 0])), reference(pipelines.equalise(), colours[..., 0]))


def test_floats_in_memory_and_in_textures(glsl, tmp_path):
    src, pair = pipe.ImageParam(pipe.Float(32), 3, "src"), pipe.Func("pair")
    pair[x, y, c] = (pipe.max(src[x, y, c], src[x, y, 0]), pipe.i16(src[x, y, c] * 1024) - 512)
    pixels = 4 * image((9, 11, 4), np.float32)
    expected = reference(pair, pixels)
    with job_for(pair, tmp_path, glsl) as job:
        for actual, wanted in zip(job(pixels), expected):
            assert_array_equal(actual, wanted)
        assert (job.variant, job.placement["pair"]) == ("channels4", "opengl")
        if glsl == "100":
            with pytest.raises(Refused, match="no texture holds in GLSL 100"):
                job(texture(pixels))
            return
        form, outs = (RGBA32F, RGBA, FLOATS), [np.zeros_like(each) for each in expected]
        job(texture(pixels, form), out=[texture(outs[0], form), outs[1]])
        assert_array_equal(outs[0], expected[0])
        outs[0][:] = 0
        job(pixels, out=[texture(outs[0], form), texture(outs[1], (0x8D88, 0x8D99, 0x1402))])
        assert_array_equal(outs[0], expected[0])
        with pytest.raises(Refused, match="make the texture GL_RGBA32F"):
            job(texture(pixels))


@pytest.mark.parametrize("variables", [{}, {"PLAIN_READS": "1"}], ids=["direct reads", "plain reads"])
def test_large_results_are_drawn_in_wide_texels(variables, tmp_path):
    options = own_context("300 es")
    options["variables"] |= variables
    with Job(pipelines.blur(), tmp_path, "opengl", options=".max_texture_size=512", **options) as job:
        for channels in (1, 3):
            for shape, builds in (((9, 11), 1), ((500, 701), 1), ((512, 512), 0)):
                pixels = image((*shape, channels))
                assert_array_equal(job(pixels), reference(pipelines.blur(), pixels))
                assert job.watched["links"] == builds
    assert (tmp_path / "channels3.blur.wide.frag").exists()


def test_a_chain_is_cut_and_what_cannot_fit_goes_to_the_cpu(tmp_path):
    last, pixels = pipelines.stencils(), image((40, 100))
    with job_for(last, tmp_path, "300 es", ".max_texture_size=32") as job:
        for value, variant in ((1, "general"), (3, "general"), (10, "general"), (20, "fallback")):
            assert_array_equal(job(pixels, reach=value), reference(last, pixels, reach=value))
            assert job.variant == variant
            assert job.watched["largest"] <= 32
            if variant == "general":
                assert job.watched["draws"] == draws_in_python(last, pixels, 32, reach=value)


def test_a_window_of_the_default_size_has_shaders_of_its_own(tmp_path):
    pixels = image((9, 11, 1))
    with job_for(pipelines.widest(), tmp_path, "100") as job:
        for reach, variant in ((1.1, "channels1_defaults"), (2.5, "channels1")):
            assert_array_equal(job(pixels, reach=reach), reference(pipelines.widest(), pixels, reach=reach))
            assert (job.variant, job.watched["links"]) == (variant, 1)


def test_the_oldest_dialect_runs_on_a_desktop_context(tmp_path):
    with Job(pipelines.shift(), tmp_path, pipe.Target("opengl", glsl="100"), **own_context("330")) as job:
        pixels = image((5, 7), np.uint16)
        assert_array_equal(job(pixels, out=image((5, 6), np.uint16)), np.diff(pixels))
        assert job.watched["draws"] == 1


def test_the_program_makes_its_own_context(glsl, tmp_path, monkeypatch):
    pipe.export(pipelines.blur(), tmp_path, pipe.Target("opengl", glsl=glsl))
    if glsl != "330":
        monkeypatch.setenv("CPPFLAGS", "-Ddlsym=strict_dlsym")
        monkeypatch.setenv("LDLIBS", str(HERE / "strict_egl.c"))
    make(tmp_path)
    pipe.save(tmp_path / "in.ppm", image((9, 11, 3)))
    shell("./blur", "in.ppm", "out.ppm", folder=tmp_path)
    assert_array_equal(pipe.load(tmp_path / "out.ppm"), reference(pipelines.blur(), image((9, 11, 3))))
    assert all(
        path.read_text().startswith(f"#version {glsl}\n") for path in tmp_path.glob("*.[fv][re][ar][gt]")
    )
    no_driver = {"__EGL_VENDOR_LIBRARY_DIRS": str(tmp_path / "none")}
    assert "EGL cannot make one" in shell("./blur", "in.ppm", "x.ppm", folder=tmp_path, status=1, **no_driver)


def test_a_context_that_is_too_old_is_reported(tmp_path):
    with (
        Job(pipelines.shift(), tmp_path, "opengl", **own_context("100")) as job,
        pytest.raises(Refused, match=r"OpenGL ES 2\.0.*cannot run GLSL 300") as refusal,
    ):
        job(image((4, 4), np.uint16), step=0)
    assert refusal.value.status == NO_DEVICE


def test_a_marked_stage_that_falls_back_gives_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="'histogram' is marked for the GPU, but .* scatter"):
        pipe.export(
            pipelines.equalise(lambda out, histogram, _: histogram.compute_root().glsl()), tmp_path, "opengl"
        )
