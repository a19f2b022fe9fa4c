"""The kinds of case, and the circumstances in which any of them may be run."""

import random
from dataclasses import replace

from tests.fuzz.filters import random_filter
from tests.fuzz.gradients import random_gradient
from tests.fuzz.loops import random_loop
from tests.fuzz.photos import random_photo
from tests.fuzz.schedules import on_some_device, random_case
from tests.fuzz.sums import random_sum
from tests.fuzz.tensors import random_tensor
from tests.fuzz.windows import random_window

FAMILIES = {
    "language": (random_case, 50),
    "loops": (random_loop, 10),
    "filters": (random_filter, 15),
    "sums": (random_sum, 7),
    "photos": (random_photo, 3),
    "tensors": (random_tensor, 5),
    "windows": (random_window, 5),
    "gradients": (random_gradient, 5),
}
"""Each with its share of the cases."""


def any_case(seed, target, family=None):
    if target == "halide":
        return random_case(seed, target)
    rng = random.Random(f"family {seed}")
    drawn = rng.choices(list(FAMILIES), [share for _, share in FAMILIES.values()])[0]
    family = family or drawn
    case = FAMILIES[family][0](seed, target)
    if family not in ("language", "loops"):
        case = on_some_device(case, rng)
    if family in ("photos", "tensors"):  # A megapixel in tiles of 16 would take minutes.
        case = replace(case, max_texture_size=case.max_texture_size and 512)
    ways = ["repeatedly", "in_place", "on_windows", *["once_pickled"] * (not case.gpu)]
    ways += ["on_the_device"] * 2 * (target in ("cuda", "opencl"))
    ways += ["on_borrowed_arrays"] * 4 * (target == "cuda")
    is_cheap = family in ("language", "loops", "filters") and not all(
        output.layout for output in case.outputs
    )
    return replace(
        case,
        family=family,
        threads=rng.choice([None, None, 1, 3, 16]),
        is_state_odd=rng.random() < 0.25,
        way=rng.choice(ways) if is_cheap and rng.random() < 0.4 else "",
    )
