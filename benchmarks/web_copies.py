"""Web copies of a folder of phone photos: one `pipe run` against Pillow in a process pool.

Each is timed as a whole command, with its imports. Results are checked against a full decode and resize. The
errors are those of JPEG coding alone, and then of each command.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image

from . import web_copies_pillow

QUALITY = 85
PHOTO = Path(__file__).parent.parent / "examples" / "photo.jpg"
_ORIENTATION, _COPYRIGHT, _GPS = 274, 33432, 0x8825
_MOST_EXCESS = 1.25
"""How many times the error of JPEG's own coding a copy's error may be."""


def make_photos(folder: Path, count: int, size: tuple[int, int]) -> None:
    """As a phone writes them: with grain, in Display P3, half of them on their side, with EXIF and GPS."""
    primaries = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
    profile = imagecodecs.cms_profile("rgb", whitepoint=(0.3127, 0.329), primaries=primaries, gamma=2.2)
    scene = np.asarray(Image.open(PHOTO).resize(size, Image.Resampling.LANCZOS), np.int16)
    scene = scene + np.random.default_rng(0).integers(-6, 7, (*size[::-1], 1), np.int16)
    scene[: size[1] // 8, ::5] -= 60  # railings, which a careless shrink turns into moiré
    pixels = scene.clip(0, 255).astype(np.uint8)
    for n in range(count):
        exif = Image.Exif()
        exif.update({_ORIENTATION: (1, 6, 3, 6)[n % 4], _COPYRIGHT: "a photographer", _GPS: {1: "N"}})
        photo = Image.fromarray(np.roll(pixels, 37 * n, axis=1))
        photo.save(folder / f"{n:03}.jpg", quality=94, exif=exif, icc_profile=profile)


def commands(photos: Path, outs: Path, side: int) -> dict[str, list[object]]:
    ours = ["run", "resize", photos, "-o", outs / "pipe", "--set", f"fit={side}x{side}", "--srgb"]
    return {
        "pipe": ["-m", "pipe", *ours, "--quality", QUALITY, "--subsampling", "4:2:0", "--target", "cpu"],
        "Pillow": [web_copies_pillow.__file__, photos, outs / "Pillow", side, QUALITY, 2],
        "aliased": [web_copies_pillow.__file__, photos, outs / "aliased", side, QUALITY, 1],
    }


def errors(photo: Path, copies: list[Path], side: int) -> list[float]:
    """Each copy's RMS error in levels, after that of the exact result coded alike. A wrong copy raises."""
    exact = web_copies_pillow.shrunk(photo, side, gap=None)
    coded = imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(np.asarray(exact), QUALITY, subsampling="420"))
    found = [_rms(coded, exact)]
    for path in copies:
        with Image.open(path) as copy:
            exif = copy.getexif()
            assert copy.size == exact.size, f"{path} is {copy.size}, not {exact.size}"
            assert exif.get(_ORIENTATION, 1) == 1 and _COPYRIGHT in exif and _GPS not in exif, f"{path}: EXIF"
            found.append(_rms(copy, exact))
    assert found[1] <= _MOST_EXCESS * found[0], f"{copies[0]} is off by {found[1]:.1f} levels"
    return found


def _rms(image: object, exact: object) -> float:
    return float(np.sqrt(np.square(np.asarray(image, np.float32) - np.asarray(exact)).mean()))


def _seconds(arguments: list[object]) -> tuple[float, float]:
    """A command's elapsed time, and the processor time of all its threads and processes."""
    command, before = [sys.executable, *map(str, arguments)], os.times()
    as_installed = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(command, capture_output=True, text=True, env=as_installed, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    _, _, user, system, elapsed = np.subtract(os.times(), before)
    return elapsed, user + system


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.web_copies", description=__doc__)
    parser.add_argument("--count", type=int, default=48, help="of photos (48)")
    parser.add_argument("--width", type=int, default=4032, help="of the photos, which are 4:3 (4032)")
    parser.add_argument("--sides", type=int, nargs="+", default=[1600, 400], help="to fit within")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(argv)
    print("| Longest side | Seconds | `pipe` | Pillow | Ratio | Pillow, aliased | Ratio | RMS errors |")
    print("| --- " * 8 + "|")
    with tempfile.TemporaryDirectory() as name:
        (photos := Path(name, "photos")).mkdir()
        make_photos(photos, options.count, (options.width, options.width * 3 // 4))
        for side in options.sides:
            runs = commands(photos, Path(name), side)
            best = np.min([list(map(_seconds, runs.values())) for _ in range(options.rounds)], axis=0)
            found = [
                errors(photo, [Path(name, key, photo.name) for key in runs], side)
                for photo in photos.iterdir()
            ]
            levels = ", ".join(f"{each:.2f}" for each in np.mean(found, axis=0))
            for clock, (ours, *peers) in zip(("elapsed", "processor"), best.T):
                ratios = " | ".join(f"{peer:.2f} | {peer / ours:.2f}x" for peer in peers)
                print(f"| {side} | {clock} | {ours:.2f} | {ratios} | {levels} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
