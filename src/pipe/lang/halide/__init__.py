"""What the language has only so that programs written for Halide run as they are."""
