"""A Halide-style image pipeline language."""
