"""Runs kernels through the CUDA driver, in the primary context that PyTorch, CuPy and JAX use too."""
