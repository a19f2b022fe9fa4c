"""A stand-in for the `pipe` module that builds Halide pipelines: the benchmark's peer, the tests' oracle.

    from benchmarks import halide_adapter as pipe
    ...  # define Funcs as usual
    pipe.compile(output, strict=True, compute_root=True)(image)

Where pipe's rules differ from Halide's, the adapter writes out pipe's meaning: the types of Python numbers,
wrapping `Int(32)` and `Int(64)`, wide shifts, saturating float-to-integer casts, and NaN in `min` and `max`.
Two rules have no bridge: Halide refuses a read that only a `select` guards, and its `random_*` values differ.
Schedule directives are accepted and ignored; `Executable.schedule` reaches Halide's own.
"""

from halide import Bool, Float, Int, MemoryType, TailStrategy, UInt  # noqa: F401

from .executable import *  # noqa: F403
from .expr import Expr, Tuple, halide_arithmetic  # noqa: F401
from .funcs import *  # noqa: F403
from .functions import *  # noqa: F403
