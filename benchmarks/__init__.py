"""Times the examples on pipe and on Halide. Run `python -m benchmarks --help`."""
