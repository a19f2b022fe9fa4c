"""The targets. Each device's folder has a renderer, which imports no driver, and a driver."""

from pipe.backends.base import register
from pipe.backends.cuda import CUDA
from pipe.backends.opencl import OPENCL
from pipe.backends.opengl import OPENGL

register(OPENCL)
register(OPENGL)
register(CUDA)  # `auto` prefers the later ones.
