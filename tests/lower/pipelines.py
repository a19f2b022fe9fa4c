"""Small pipelines to schedule. Each gives its names, `output` among them, for a schedule to be run in."""

import numpy as np

import pipe
from tests.lang.table import noise, same

SIZES = [(1, 1), (3, 2), (16, 8), (37, 21)]


def _start():
    names = {v.name(): v for v in pipe.vars("x y c xo yo xi yi t u ro ri")}
    src = pipe.ImageParam(pipe.UInt(8), 3, "src")
    return names | {"pipe": pipe, "src": src}, src, *pipe.vars("x y c")


def blur():
    names, src, x, y, c = _start()
    edge = pipe.BoundaryConditions.repeat_edge(src)
    rows, output = pipe.funcs("rows output")
    rows[x, y, c] = pipe.u16(edge[x - 1, y, c]) + 2 * pipe.u16(edge[x, y, c]) + edge[x + 1, y, c]
    output[x, y, c] = rows[x, y - 1, c] + 3 * rows[x, y, c] + 5 * rows[x, y + 1, c]
    return names | {"edge": edge, "rows": rows, "output": output.bound(c, 0, 3)}


def equalise():
    """A scatter, a scan and a table."""
    names, src, x, y, c = _start()
    r, s = pipe.RDom(src), pipe.RDom([(1, 255)], "s")
    counts, below, output = pipe.funcs("counts below output")
    counts[src[r.x, r.y, r.z]] += 1
    below[x] = 0
    below[s] = below[s - 1] + counts[s - 1]
    output[x, y, c] = below[src[x, y, c]]
    return names | {"r": r, "s": s, "counts": counts, "below": below, "output": output}


def brightest():
    """An argmax, with many equal values."""
    names, src, x, y, c = _start()
    r, best, output = pipe.RDom(src), *pipe.funcs("best output")
    pipe.argmax(src[r.x, r.y, r.z] / 16, best)
    output[x, y, c] = best[()][0] + 100 * best[()][1] + 10_000 * best[()][2]
    return names | {"r": r, "best": best, "output": output}


def scheduled(pipeline, schedule):
    names = pipeline()
    exec(schedule, names)
    return names["output"]


def check_results(pipeline, run):
    reference = pipe.compile(pipeline()["output"], "reference")
    for width, height in SIZES:
        image = noise((height, width, 3))
        same(run(image), reference(image))
    planar = np.ascontiguousarray(image.transpose(2, 0, 1)).transpose(1, 2, 0)
    same(run(planar, origin=[5, 3], size=[19, 7]), reference(image)[3:10, 5:24])
