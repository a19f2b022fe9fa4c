"""A 3x3 box blur of one 16-bit channel. The result is 2 pixels smaller, so no edge rule is needed.

The sums stay in 16 bits, which suits samples of up to 14 bits.
"""

import pipe

x, y = pipe.vars("x y")
src = pipe.ImageParam(pipe.UInt(16), 2, "src")

rows, output = pipe.funcs("rows output")
rows[x, y] = (src[x, y] + src[x + 1, y] + src[x + 2, y]) / 3
output[x, y] = (rows[x, y] + rows[x, y + 1] + rows[x, y + 2]) / 3

output.bound(x, 0, src.width() - 2).bound(y, 0, src.height() - 2)
