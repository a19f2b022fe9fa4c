"""Random calls of `pipe.filters`, at odd settings and on tiny images."""

import math
import random

from tests.fuzz.case import Case, Input, Output, lines_about
from tests.tolerances import FUZZED_FILTERS

_MODES = ("nearest", "reflect", "mirror", "wrap", "constant")
_WARPS = ("nearest", "bilinear", "cubic")


class _Settings:
    """Makes the text of settings. Some of the numbers become Params."""

    def __init__(self, rng, shape, dtype):
        self.rng, self.pick, self.shape, self.dtype, self.params = rng, rng.choice, shape, dtype, 0

    def number(self, *choices):
        value = self.pick(choices)
        if self.rng.random() < 0.75:
            return repr(value)
        self.params += 1
        return (
            f'pipe.Param(np.{"float32" if isinstance(value, float) else "int32"}, "p{self.params}", {value})'
        )

    def pair(self, *choices):
        return self.pick([self.number(*choices), f"({self.number(*choices)}, {self.number(*choices)})"])

    def size(self):
        return f"({self.number(1, 2, 3, 8, 29, 77)}, {self.number(1, 2, 3, 8, 29, 77)})"

    def edges(self):
        return f"mode={self.pick(_MODES)!r}, cval={self.pick([0, 1])}"

    def weights(self, *shape):
        return f"quarters('float64', {shape}, {self.rng.randrange(1000)}) / {self.pick([16, 64, 100])}"

    def places(self):
        return f"quarters('float32', {self.shape[:2]}, {self.rng.randrange(1000)})"

    def level(self):
        """Past either end of the range too, where the comparison folds away."""
        return self.number(*([-1.0, 0.0, 0.5, 2.0] if "float" in self.dtype else [-1, 0, 100, 255, 70_000]))

    def affine(self, axes=2, *more_rows):
        rows = [[self.pick([1.0, 0.0, 0.5, -0.25, 1.5]) for _ in range(axes + 1)] for _ in range(axes)]
        return f"{[*rows, *more_rows]}, inverse=True"

    def triple(self, *choices):
        return f"({', '.join(self.number(*choices) for _ in 'xyz')})"

    def footprint(self, *shape):
        """It is never empty."""
        return f"footprint=np.arange({math.prod(shape)}).reshape({shape}) % {self.pick([2, 3, 7, 11])} != 1"


_FOR_ANY = {
    "box": lambda s: f"{s.pair(1, 2, 3, 5, 12, 21)}, {s.edges()}",
    "gaussian": lambda s: f"{s.pair(0.1, 0.5, 1.0, 2.5, 6.0)}, {s.edges()}",
    "unsharp": lambda s: f"{s.number(0.5, 2.0)}, {s.number(0.0, 0.5, 1.0)}, {s.edges()}",
    "sobel": lambda s: f"{s.pick([None, 'x', 'y'])!r}, {s.edges()}",
    "median": lambda s: f"{s.pair(1, 3, 3, 5)}, {s.edges()}",
    "erode": lambda s: f"{s.pair(1, 2, 3, 7, 16)}, {s.edges()}",
    "dilate": lambda s: f"footprint=np.eye({s.pick([1, 2, 5])}, dtype=bool), {s.edges()}",
    "opening": lambda s: f"{s.pick([s.pair(2, 3, 9), s.footprint(5, 9), s.footprint(30, 17)])}, {s.edges()}",
    "warp_perspective": lambda s: f"{s.affine(2, [0, 0, s.pick([1, 2, -4])])}, {s.edges()}",
    "bilateral": lambda s: f"sigma_space={s.number(0.5, 1.0)}, {s.edges()}",
    "convolve": lambda s: f"{s.weights(s.pick([1, 2, 3, 7]), s.pick([1, 3, 4]))}, {s.edges()}",
    "correlate": lambda s: f"np.zeros(({s.pick([1, 3])}, 3)), {s.edges()}",
    "convolve_separable": lambda s: f"{s.weights(s.pick([1, 2, 5, 9]))}, {s.edges()}",
    "resize": lambda s: (
        f"{s.size()}, None, {s.pick([*_WARPS, 'area', 'lanczos'])!r}, antialias={s.pick([True, False])}"
    ),
    "rotate": lambda s: f"{s.pick([0, 90, 180, -90, 30.0, 1.5])}, {s.pick(_WARPS[1:])!r}, {s.edges()}",
    "warp_affine": lambda s: f"{s.affine()}, size={s.size()}, interpolation={s.pick(_WARPS)!r}, {s.edges()}",
    "remap": lambda s: f"{s.places()}, {s.places()}, {s.pick(_WARPS)!r}, {s.edges()}",
    "distance_transform": lambda s: s.pair(0.25, 0.125),
    "flatten": lambda s: s.pick(["", s.number(0, 1), "(0, 1, 0)"]),
    "threshold": lambda s: f"{s.level()}, invert={s.pick([True, False])}",
    "gamma": lambda s: s.number(1.0, 2.0, 2.2, 0.45),
    "srgb_to_linear": lambda s: "",
    "linear_to_srgb": lambda s: "",
    "histogram": lambda s: s.number(1, 2, 16, 256),
    "integral": lambda s: "",
    "pyramid_down": lambda s: s.edges(),
    "pyramid_up": lambda s: s.edges(),
    "composite": lambda s: (
        f"image, {s.number(0.0, 0.5, 1.0)}, position=({s.number(-2, 0, 90)}, {s.number(0, 1)})"
    ),
}
_FOR_VOLUMES = {
    "box": lambda s: f"{s.triple(1, 2, 3, 9)}, {s.edges()}",
    "gaussian": lambda s: f"{s.triple(0.0, 0.5, 1.0, 2.5)}, {s.edges()}",
    "sobel": lambda s: f"{s.pick([None, 'x', 'z'])!r}, scale={s.triple(0.25, 0.0625)}, {s.edges()}",
    "median": lambda s: f"{s.triple(1, 3)}, {s.edges()}",
    "erode": lambda s: f"{s.triple(1, 2, 3, 9)}, {s.edges()}",
    "closing": lambda s: f"{s.footprint(3, 2, 4)}, {s.edges()}",
    "convolve": lambda s: f"{s.weights(s.pick([1, 2, 5]), 3, s.pick([1, 4]))}, {s.edges()}",
    "distance_transform": lambda s: s.triple(0.25, 0.125),
    "resize": lambda s: f"{s.triple(1, 2, 3, 8, 29)}, None, {s.pick([*_WARPS, 'area'])!r}",
    "warp_affine": lambda s: f"{s.affine(3)}, interpolation={s.pick(_WARPS[:2])!r}, {s.edges()}",
}
_TAKE_A_TYPE = {*_FOR_VOLUMES, "dilate", "opening", "remap", "warp_perspective"} - {
    "convolve",
    "sobel",
    "distance_transform",
}
_WIDE = {
    "box": lambda s: f"{s.pair(3, 40, 130)}, {s.edges()}",
    "erode": lambda s: f"{s.pair(3, 40, 130)}, {s.edges()}",
    "gaussian": lambda s: f"({s.pick([1, 26, 45])}, {s.pick([1, 26, 45])}), {s.edges()}",
    "median": lambda s: f"({s.pick([9, 17, 33])}, 13), {s.edges()}",
    "convolve": lambda s: f"{s.weights(s.pick([24, 37]), s.pick([31, 40]))} / 101, {s.edges()}",
}
_FOR_VIDEO = dict.fromkeys(
    ("nv12_to_rgb", "i420_to_rgb", "rgb_to_nv12", "rgb_to_i420"),
    lambda s: f"{s.pick(['bt601', 'bt709'])!r}, full_range={s.pick([True, False])}",
)
_FOR_INTEGERS = {
    "canny": lambda s: f"{s.number(0, 40, 300)}, {s.number(0, 500)}",
    "clahe": lambda s: f"{s.number(0.0, 2.0, 40.0)}, {s.pair(1, 2, 3)}",
    "threshold": lambda s: s.pick([s.level(), "'otsu'"]),
    "equalise": lambda s: "per_channel=True",
    "lut": lambda s: f"np.{s.pick(['zeros', 'arange'])}(np.iinfo(DTYPE).max + 1, dtype=DTYPE)",
}
_FOR_COLOUR = {
    "grey": lambda s: "",
    "rgb_to_ycbcr": lambda s: "",
    "ycbcr_to_rgb": lambda s: "",
    "hsv_to_rgb": lambda s: "",
    "colour_matrix": lambda s: s.pick([s.weights(s.pick([1, 3]), 3), "np.zeros((3, 3))"]),
    "lut3d": lambda s: f"abs({s.weights(2, 2, 2, 3)})",
}


def random_filter(seed, target):
    rng = random.Random(seed)
    dtype, sides = rng.choice(["uint8", "uint8", "uint16", "float32"]), [1, 1, 2, 3, 4, 7, 16, 23, 31]
    shape = (rng.choice(sides), rng.choice(sides), *rng.choice([(), (1,), (3,), (3,), (4,)]))
    choices = (
        _FOR_ANY | (_FOR_INTEGERS if "int" in dtype else {}) | (_FOR_COLOUR if shape[2:] == (3,) else {})
    )
    axes = None
    if rng.random() < 0.2:
        choices, shape, axes = _FOR_VOLUMES, (rng.choice(sides[:6]), *shape[:2]), "reversed"
    elif dtype == "uint8" and rng.random() < 0.1:
        choices, shape = _FOR_VIDEO, (6 * rng.choice(sides[:6]), 2 * shape[1], *shape[2:])
    elif rng.random() < 0.1:
        choices = _WIDE
    name = rng.choice([*choices, *["resize"] * 2 * ("resize" in choices)])
    shape = shape[:2] if name in ("nv12_to_rgb", "i420_to_rgb") else shape
    settings = choices[name](_Settings(rng, shape, dtype))
    data = (
        f"noise(DTYPE, {shape}, {seed})" if "int" in dtype else f"abs(quarters(DTYPE, {shape}, {seed})) / 16"
    )
    constant = f"pipe.Buffer({data}, axes={axes!r})" if axes else data
    image = rng.choice([constant, *[f'pipe.ImageParam(DTYPE, {len(shape)}, "image", axes={axes!r})'] * 2])
    type = "type=np.float32" * (name in _TAKE_A_TYPE and rng.random() < 0.2)
    # Dividing by a faint alpha would magnify the roundings without limit.
    arguments = ", ".join(filter(None, ["image", settings, type, f"alpha={name == 'flatten'}"]))
    lines = [f'DTYPE = "{dtype}"', f"image = {image}", f"f = pipe.filters.{name}({arguments})"]
    lines += [f"f = f / {255.0 if dtype == 'uint8' else 65535.0}"] * (bool(type) and "int" in dtype)
    inputs = () if image is constant else (Input("image", data, None),)
    return Case(
        seed,
        target,
        False,
        lines_about("f", lines),
        inputs,
        (Output("f", (), (), None),),
        tolerance=FUZZED_FILTERS,
    )
