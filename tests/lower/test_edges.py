"""On a GPU, work that only the edges need is behind branches."""

import numpy as np

import pipe

x, y = pipe.vars("x y")


def test_costly_edges_are_branches_and_give_the_same_values(target):
    src, (rows, f) = pipe.ImageParam(np.int32, 2), pipe.funcs("rows f")
    edge = pipe.BoundaryConditions.repeat_edge(src)
    rows[x, y] = edge[x, y] + pipe.select(x <= 0, sum(edge[x + i, y] for i in range(1, 5)), 0)
    f[x, y] = rows[x, y] * pipe.select(y < src.height() - 1, 2, sum(rows[x, y - i] for i in range(1, 4)))
    xi, yi = pipe.vars("xi yi")
    f.gpu_tile(x, y, xi, yi, 16, 4).unroll(xi, 4)
    image = np.random.default_rng(0).integers(0, 99, (37, 70), np.int32)
    run = pipe.compile(f, target)
    np.testing.assert_array_equal(run(image), pipe.compile(f, "reference")(image))
    assert target == "cpu" or (run.placement["f"] == target and "chosen" in run.source["f"])
