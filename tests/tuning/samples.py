import numpy as np

import pipe

x, y = pipe.vars("x y")
IMAGE = np.random.default_rng(0).integers(0, 256, (70, 90), np.uint8)


def rarity():
    """A stencil, and a histogram for the scheduler to factor."""
    src = pipe.ImageParam(pipe.UInt(8), 2, "src")
    r, (rows, counts, out) = pipe.RDom(src), pipe.funcs("rows counts out")
    rows[x, y] = pipe.i32(src[pipe.max(x - 1, 0), y]) + src[x, y]
    counts[src[r.x, r.y]] += 1
    out[x, y] = rows[x, pipe.max(y - 1, 0)] + rows[x, y] + counts[src[x, y]]
    return out


def check(result, image=IMAGE):
    padded = np.pad(image.astype(np.int32), (1, 0), "edge")
    rows = padded[:, :-1] + padded[:, 1:]
    assert np.array_equal(result, rows[:-1] + rows[1:] + np.bincount(image.ravel())[image])
