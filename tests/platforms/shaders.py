"""The `opengl` target on another system, or with another moderngl."""

import sys
from concurrent.futures import ThreadPoolExecutor

import moderngl
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipe
from tests.export.pipelines import blur, image, in_shaders, reference
from tests.platforms.pipelines import check_random_pipelines

PIXELS = image((70, 90, 4))
STANDALONE = (
    {"backend": "egl", "libgl": "libGL.so.1", "libegl": "libEGL.so.1"} if sys.platform == "linux" else {}
)


@pytest.mark.parametrize("limit", [None, 32], ids=["whole", "tiled"])
@pytest.mark.parametrize("glsl", ["330", "300 es", "100"])
def test_each_dialect_gives_the_reference(glsl, limit):
    run = pipe.compile(blur(), pipe.Target("opengl", glsl=glsl, max_texture_size=limit))
    assert_array_equal(run(PIXELS), reference(blur(), PIXELS))
    assert run.placement["blur"] == "opengl"


def test_threads_take_turns_with_the_context():
    run = pipe.compile(blur(in_shaders), "opengl")
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(
            lambda gain: np.asarray(run(pipe.to_device(PIXELS, "opengl"), gain=gain)), range(6)
        )
    assert_array_equal(list(results), [reference(blur(), PIXELS, gain=gain) for gain in range(6)])


def test_a_callers_context_is_used_and_keeps_its_state():
    context = moderngl.create_standalone_context(**STANDALONE)
    try:
        texture, frame = context.texture((90, 70), 4, PIXELS), context.simple_framebuffer((4, 4))
        frame.use()
        run = pipe.compile(blur(in_shaders), pipe.Target("opengl", context=context))
        assert_array_equal(run(texture), reference(blur(), PIXELS))
        assert context.detect_framebuffer().glo == frame.glo
    finally:
        context.release()


def test_random_pipelines():
    check_random_pipelines("opengl", 30)
