"""Draw the Mandelbrot set as 8-bit RGB. There is no input image: Params give the size and the view."""

import pipe

x, y, c = pipe.vars("x y c")
width = pipe.Param(pipe.Int(32), "width", 960)
height = pipe.Param(pipe.Int(32), "height", 720)
centre_x = pipe.Param(pipe.Float(32), "centre_x", -0.7)
centre_y = pipe.Param(pipe.Float(32), "centre_y", 0.0)
span = pipe.Param(pipe.Float(32), "span", 3.2)  # the width of the view in the complex plane
iterations = pipe.Param(pipe.Int(32), "iterations", 64)
iterations.set_range(1, 4096)  # a shader's loop needs a limit

start_re = centre_x + (x - width // 2) * (span / width)
start_im = centre_y + (y - height // 2) * (span / width)

# Each point holds z and the number of steps that it took before escaping.
step = pipe.RDom([(1, iterations)]).x
orbit = pipe.Func("orbit")
orbit[x, y] = (0.0, 0.0, 0)
re, im, steps = orbit[x, y][0], orbit[x, y][1], orbit[x, y][2]
advanced = (re * re - im * im + start_re, 2 * re * im + start_im, step)
orbit[x, y] = pipe.select(re * re + im * im <= 4, advanced, (re, im, steps))

t = pipe.f32(orbit[x, y][2]) / iterations
s = 1 - t
output = pipe.Func("output")
output[x, y, c] = pipe.u8_sat(255 * s * t * pipe.mux(c, [9 * t * t, 15 * s * t, 8.5 * s * s]))

output.bound(x, 0, width).bound(y, 0, height).bound(c, 0, 3)
