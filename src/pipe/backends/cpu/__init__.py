"""Native code for the host, through LLVM."""

import json
from collections.abc import Sequence

ENTRY = "kernel"
"""The name of a kernel's function, unless an export gives it another."""
MARKER = "  ; from, to: "


def stage_marker(before: Sequence[str], after: Sequence[str], is_production: bool) -> str:
    """The comment in LLVM IR at which a thread's work passes from one stage to another.

    Each side names a stage at the root and then any that is computed within it. An empty side is idle.
    `is_production` is false where work is only handed between threads.
    """
    return MARKER + json.dumps([*([*side[:1], *side[1:][-1:]] for side in (before, after)), is_production])
