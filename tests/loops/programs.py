"""Pipelines with loops. Each function gives the output, and a function that computes the same in NumPy."""

import numpy as np

import pipe

x, y, c = pipe.vars("x y c")
repeat_edge = pipe.BoundaryConditions.repeat_edge


def func(name, value, *variables):
    new = pipe.Func(name)
    new[variables or (x, y)] = value
    return new


def shifted(array, across, down):
    rows, columns = (np.clip(np.arange(n) + k, 0, n - 1) for n, k in zip(array.shape, (down, across)))
    return array[rows][:, columns]


def repeated(step, state, times):
    for i in range(times):
        state = step(state, i)
    return state


def settled(step, state):
    while not np.array_equal(new := step(state), state):
        state = new
    return state


def inputs(dimensions=2):
    return pipe.ImageParam(pipe.UInt(8), dimensions, "src"), pipe.Param(pipe.Int(32), "n", 5)


def smooth(state, _):
    e, rest = repeat_edge(state), [c] * (state.dimensions() - 2)
    total = pipe.u16(e[x - 1, y, *rest]) + e[x + 1, y, *rest] + e[x, y - 1, *rest] + e[x, y + 1, *rest]
    return func("smoothed", pipe.u8((total + 2) / 4), x, y, *rest)


def smoothed(array, _=None):
    total = sum(shifted(array.astype(np.uint16), *at) for at in ((-1, 0), (1, 0), (0, -1), (0, 1)))
    return ((total + 2) // 4).astype(np.uint8)


def counted(dimensions=2):
    src, n = inputs(dimensions)
    return pipe.iterate(smooth, src, n), lambda a, n: repeated(smoothed, a, n)


def numbered():
    """The step's number is a value and a shift, and a stage outside the loop is read at each step."""
    src, n = inputs()
    e = repeat_edge(src)
    outside = func("outside", e[x - 1, y] * 3 + e[x + 1, y] * 5 + e[x, y + 1] * 7)

    def step(state, i):
        return func("mixed", repeat_edge(state)[x + i, y] + outside[x, y] + pipe.u8(i))

    def expected(a, n):
        more = shifted(a, -1, 0) * 3 + shifted(a, 1, 0) * 5 + shifted(a, 0, 1) * 7
        return repeated(lambda state, i: shifted(state, i, 0) + more + np.uint8(i), a, n)

    return pipe.iterate(step, src, n), expected


def flood():
    """Bright pixels spread, but only over those that are not dark."""
    src, n = inputs()
    seeds = func("seeds", src[x, y] > 250).bound(x, 0, src.width()).bound(y, 0, src.height())

    def grow(state, _):
        e = repeat_edge(state)
        return func(
            "grown", (e[x, y] | e[x - 1, y] | e[x + 1, y] | e[x, y - 1] | e[x, y + 1]) & (src[x, y] > 70)
        )

    def expected(a, n):
        near = (0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)
        filled = settled(lambda s: np.any([shifted(s, *at) for at in near], 0) & (a > 70), a > 250)
        return (filled * n).astype(np.uint8)

    return func("filled", pipe.u8(pipe.iterate(grow, seeds, until="stable")[x, y]) * pipe.u8(n)), expected


def converging(reduce=pipe.maximum, in_numpy=np.max, limit=100):
    src, n = inputs()
    r = pipe.RDom(src)

    def is_close(old, new):
        return reduce(pipe.i32(pipe.absd(old[r.x, r.y], new[r.x, r.y]))) < limit

    def expected(a, n):
        for _ in range(n):
            old, a = a, smoothed(a)
            if in_numpy(np.abs(a.astype(int) - old)) < limit:
                break
        return a

    return pipe.iterate(smooth, src, n, until=is_close), expected


def converging_in_sum():
    return converging(pipe.sum, np.sum, 30_000)


def several_states():
    """Two states share their bounds, and a third is one row."""
    src, n = inputs()
    row = func("row", pipe.u16(src[x, 0]), x).bound(x, 0, src.width())

    def step(state, _):
        a, b, sums = state
        return b, func("added", a[x, y] + b[x, y] + pipe.u8(sums[x] / 7)), func("sums", sums[x] + a[x, 1], x)

    def in_numpy(state, _):
        a, b, sums = state
        return b, a + b + (sums // 7).astype(np.uint8), sums + a[1]

    result = pipe.iterate(step, (src, src, row), n)[1]
    return result, lambda a, n: repeated(in_numpy, (a, a, a[0].astype(np.uint16)), n)[1]


def nested():
    """The inner loop starts from the same image each time, and its step reads the outer state."""
    src, n = inputs()

    def outer(state, i):
        def inner(partial, j):
            return func("inner", repeat_edge(partial)[x + 1, y] + state[x, y] + pipe.u8(3 * i + j))

        return smooth(pipe.iterate(inner, src, 3), i)

    def expected(a, n):
        def in_numpy(state, i):
            return smoothed(repeated(lambda p, j: shifted(p, 1, 0) + state + np.uint8(3 * i + j), a, 3))

        return repeated(in_numpy, a, n)

    return pipe.iterate(outer, src, n), expected


def with_a_scan():
    """No shader can scan, so there the state goes to the CPU and back in each step."""
    src, n = inputs()
    r = pipe.RDom([(1, src.width() - 1)])

    def step(state, i):
        running = func("running", state[x, y])
        running[r, y] += running[r - 1, y]
        return smooth(running.bound(x, 0, src.width()).bound(y, 0, src.height()), i)

    def expected(a, n):
        return repeated(lambda state, _: smoothed(np.cumsum(state, 1, np.uint8)), a, n)

    return pipe.iterate(step, src, n), expected


def updated_in_place():
    src, n = inputs()

    def step(state, i):
        state[i % 3, 0] = state[0, 1] + 1
        return state

    def in_numpy(state, i):
        state = state.copy()
        state[0, i % 3] = (int(state[1, 0]) + 1) % 256
        return state

    return pipe.iterate(step, src, n), lambda a, n: repeated(in_numpy, a, n)


IN_SHADERS = [counted, numbered, flood, several_states, nested, converging]
ALL = [*IN_SHADERS, converging_in_sum, with_a_scan, updated_in_place]
