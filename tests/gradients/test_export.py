"""A gradient is exported like any other pipeline."""

import numpy as np
import pytest

import pipe
from tests.export.running import Job
from tests.tolerances import LONG_SUM

x, y = pipe.vars("x y")


@pytest.mark.parametrize("target", ["cpu", "opencl", "opengl"])
def test_the_gradients_of_an_image_and_a_param(target, tmp_path):
    src, gain = pipe.ImageParam(np.float32, 2, "src"), pipe.Param(np.float32, "gain", 1.0)
    edge, r, loss = pipe.BoundaryConditions.repeat_edge(src), pipe.RDom(src), pipe.Func("loss")
    loss[()] = pipe.sum((gain * (edge[r.x - 1, r.y] + edge[r.x + 1, r.y])) ** 2)
    d, image = pipe.propagate_adjoints(loss), np.random.default_rng(0).random((19, 23), np.float32)

    neighbours = np.eye(23)[np.r_[0, :22]] + np.eye(23)[np.r_[1:23, 22]]
    sums = image @ neighbours.T
    with Job([d[src], d[gain]], tmp_path, target) as job:
        d_src, d_gain = job(image, gain=1.5)
        assert job.placement["d_src"] == target and job.variant != "fallback"
    np.testing.assert_allclose(d_src, 2 * 1.5**2 * sums @ neighbours, LONG_SUM)
    np.testing.assert_allclose(d_gain, 2 * 1.5 * (sums**2).sum(), LONG_SUM)
