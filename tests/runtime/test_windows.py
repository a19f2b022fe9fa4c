import runpy
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import pipe
from pipe import BoundaryConditions as edges
from tests.lang.table import noise, same
from tests.tolerances import EXAMPLES

x, y, c = pipe.vars("x y c")
SHARPEN = str(Path(__file__).parents[2] / "examples" / "sharpen.py")


def stitched(run, image, width, height):
    """The result in tiles, each from a copy of just the input that it needs, and the largest such copy."""
    result, largest = np.zeros_like(image), 0
    for left, top in product(range(0, image.shape[1], width), range(0, image.shape[0], height)):
        tile = result[top : top + height, left : left + width]
        needed = run.required(tile.shape[1::-1], origin=[left, top], shapes={"src": image.shape})
        (x0, w), (y0, h), _ = needed["src"]
        part = image[y0 : y0 + h, x0 : x0 + w].copy()
        run(pipe.Window(part, [x0, y0], image.shape[1::-1]), origin=[left, top], out=tile)
        largest = max(largest, w * h)
    return result, largest


@pytest.mark.parametrize("rule", ["repeat_edge", "repeat_image", "mirror_interior", "constant_exterior"])
def test_windows_join_up(rule, any_target):
    src, f = pipe.ImageParam(pipe.UInt(8), 3, "src"), pipe.Func()
    edge = getattr(edges, rule)(src, *[7] * (rule == "constant_exterior"))
    f[x, y, c] = edge[x - 2, y + 1, c] + edge[x + 1, y - 1, c] + pipe.u8(src.width())
    run, image = pipe.compile(f, any_target), noise((31, 47, 3))
    same(stitched(run, image, 20, 9)[0], pipe.compile(f, "reference")(image))
    inside = run.required([4, 4], origin=[10, 10], shapes={"src": image.shape})
    assert inside == {"src": ((8, 7), (9, 6), (0, 3))}


def test_sharpen_in_windows_equals_the_whole(any_target):
    run, image = pipe.compile(runpy.run_path(SHARPEN)["output"], any_target, strict=True), noise((50, 70, 3))
    result, largest = stitched(run, image, 32, 16)
    same(result, run(image))
    assert largest == 36 * 20


def test_sharpen_matches_the_reference_at_every_size(target):
    output = runpy.run_path(SHARPEN)["output"]
    run, reference = pipe.compile(output, target), pipe.compile(output, "reference")
    for width, height in [(1, 1), (2, 1), (1, 7), (5, 5), (63, 17), (257, 193), (4001, 2999)]:
        image = noise((height, width, 3))
        EXAMPLES["sharpen"].check(run(image), reference(image), f"the {width}x{height} results")
    assert run.placement["output"] == target


def test_wrong_windows(any_target):
    src, f = pipe.ImageParam(pipe.UInt(8), 1, "src"), pipe.Func()
    f[x] = edges.repeat_edge(src)[x + 1]
    run = pipe.compile(f, any_target)
    with pytest.raises(pipe.BoundsError, match="read at x from 5 to 8, but has x from 4 to 7"):
        run(pipe.Window(noise(4), [4], [20]), origin=[4], size=[4])
    with pytest.raises(pipe.InputError, match="runs from 18 to 21, outside its size, 20"):
        run(pipe.Window(noise(4), [18], [20]))
    with pytest.raises(pipe.InputError, match="shapes needs 1 numbers for input 'src'"):
        run.required([4], shapes={})
    assert run.required([0], shapes={"src": [9]}) == {"src": ((0, 0),)}
