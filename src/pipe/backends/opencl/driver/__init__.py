"""Runs kernels through pyopencl."""
