"""`pipe.filters` beside OpenCV and SciPy: at every size of window, on volumes, and as one-liners."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import pipe
from tests.tolerances import EXACT, Tolerance


@dataclass(frozen=True)
class Case:
    image: Callable[[], np.ndarray]
    ours: Callable[[pipe.ImageParam], pipe.Func]
    theirs: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """Takes the image, and an array like its last result (None at first) to write into if it can."""
    tolerance: Tolerance = EXACT
    expected: Callable[[np.ndarray], np.ndarray] | None = None
    """What to check against, where the peer's own result is coarser than ours or differs by design."""
