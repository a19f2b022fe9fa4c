"""The directives that a stored schedule may hold, and what the compiler must know of each."""

from __future__ import annotations

from enum import Flag, auto


class Effect(Flag):
    NONE = 0
    MAKES_FUNCS = auto()
    LEAVES_LOOPS = auto()
    """The scheduler may still write the stage's loops."""
    ROUNDS_ANEW = auto()
    """It may change the last bits of floats."""


_REWRITE = Effect.MAKES_FUNCS | Effect.LEAVES_LOOPS

DIRECTIVES = {
    **dict.fromkeys(("split", "fuse", "reorder", "tile", "vectorize", "unroll", "parallel"), Effect.NONE),
    **dict.fromkeys(("gpu_blocks", "gpu_threads", "gpu_tile", "gpu_single_thread", "glsl"), Effect.NONE),
    **dict.fromkeys(("compute_at", "store_root", "store_at", "store_in"), Effect.NONE),
    **dict.fromkeys(("fold_storage", "reorder_storage"), Effect.NONE),
    **dict.fromkeys(("compute_root", "compute_inline", "peel"), Effect.LEAVES_LOOPS),
    **dict.fromkeys(("in_", "clone_in", "staged", "reduce_with"), _REWRITE),
    **dict.fromkeys(
        ("block_scan", "hoist", "separate", "sum_in_doubles", "tabulate"), _REWRITE | Effect.ROUNDS_ANEW
    ),
    "atomic": Effect.ROUNDS_ANEW,
    "rfactor": Effect.MAKES_FUNCS | Effect.ROUNDS_ANEW,
    "unroll_steps": Effect.MAKES_FUNCS,
}


def has_effect(directive: str, effect: Effect) -> bool:
    return effect in DIRECTIVES.get(directive, Effect.NONE)
