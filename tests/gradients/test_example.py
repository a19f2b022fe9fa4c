import runpy
from pathlib import Path

import numpy as np

import pipe
from pipe import filters

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_example_recovers_a_kernel_and_a_curve():
    photo = pipe.load(EXAMPLES / "photo.jpg")[60:160, 170:290] / np.float32(255)
    sharp = filters.correlate(photo, [[0, -0.25, 0], [-0.25, 2, -0.25], [0, -0.25, 0]]).realize()
    edited = np.sin(sharp.clip(0, 1) * np.float32(np.pi / 2))
    taps, knots, left = runpy.run_path(str(EXAMPLES / "gradients" / "fit_look.py"))["fit"](photo, edited)
    assert left**0.5 < 1 / 255 < np.std(edited - photo)
    np.testing.assert_allclose(knots, np.sin(np.linspace(0, np.pi / 2, 17)), atol=0.01)
    np.testing.assert_allclose([taps[1, 2], taps[2, 1], taps[0, 0]], [-0.25, -0.25, 0], atol=0.04)
