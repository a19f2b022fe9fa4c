"""Hand-written OpenCL kernels, images and samplers, and command buffers, on the queues that pipelines use."""

from pyopencl import LocalMemory

from pipe.opencl.buffers import Command, CommandBuffer
from pipe.opencl.copies import copy, fill
from pipe.opencl.images import Image, Sampler
from pipe.opencl.kernel import Kernel
from pipe.opencl.targets import queue
from pipe.opencl.work import Event

__all__ = [
    "Command",
    "CommandBuffer",
    "Event",
    "Image",
    "Kernel",
    "LocalMemory",
    "Sampler",
    "copy",
    "fill",
    "queue",
]
