"""The examples with loops and state do what they say, on each target."""

import runpy

import numpy as np
from scipy import ndimage
from skimage import restoration

import pipe
from benchmarks import images, loops
from tests.tolerances import LOOPS, ONE_STEP

PHOTO = images.photo((67, 45))


def example(name):
    return runpy.run_path(str(images.EXAMPLES / "loops" / f"{name}.py"))


def error(image, truth):
    return np.std(image - truth.astype(float))


def test_richardson_lucy(target):
    sharp, output = images.unit(PHOTO), example("richardson_lucy")["output"]
    blurred = ndimage.gaussian_filter(sharp, (1.5, 1.5, 0))
    result = pipe.compile(output, target)(blurred)
    LOOPS["richardson_lucy"].check(result, pipe.compile(output, "reference")(blurred))
    assert error(result, sharp) < 0.8 * error(blurred, sharp)


def test_total_variation_agrees_with_scikit_image(any_target):
    noisy = images.unit(PHOTO) + np.random.default_rng(0).normal(0, 0.1, PHOTO.shape).astype(np.float32)
    # Its result is the image before its last step.
    expected = restoration.denoise_tv_chambolle(noisy, 0.1, eps=0, max_num_iter=51, channel_axis=2)
    LOOPS["total_variation"].check(
        pipe.compile(example("total_variation")["output"], any_target)(noisy), expected
    )


def test_temporal_denoising_cleans_what_is_still_and_follows_a_cut(target):
    scenes, rng, denoise = (
        [PHOTO] * 15 + [PHOTO ^ 128],
        np.random.default_rng(0),
        example("temporal_denoise")["denoise"],
    )
    video = [np.clip(scene + rng.normal(0, 10, scene.shape), 0, 255).astype(np.uint8) for scene in scenes]
    *_, still, cut = denoise(video, target)
    assert error(still, PHOTO) < 5 and error(cut, scenes[-1]) < 12
    ONE_STEP.check(cut, list(denoise(video, "reference"))[-1])


def test_the_benchmark_checks_and_reports(capsys):
    loops.main(["diffusion", "--size", "40x30", "--steps", "5"])
    assert "| diffusion" in capsys.readouterr().out
