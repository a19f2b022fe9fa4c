"""The product of two float matrices, `a @ b`. A Func lists x first, so an index is (column, row)."""

import pipe

x, y = pipe.vars("x y")
a = pipe.ImageParam(pipe.Float(32), 2, "a")
b = pipe.ImageParam(pipe.Float(32), 2, "b")

k = pipe.RDom([(0, a.width())])
output = pipe.Func("output")
output[x, y] = pipe.sum(a[k, y] * b[x, k])
