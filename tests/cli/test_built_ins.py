import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from scipy import ndimage

from pipe import filters
from pipe.cli import reports
from pipe.cli.built_ins import NAMES
from pipe.io import load, save
from tests.filters.harness import close, f32, noise, u8, u16
from tests.tolerances import EXACT


def blurred(image):
    return cv2.GaussianBlur(image, (0, 0), 2, borderType=cv2.BORDER_REPLICATE)


def test_a_batch_keeps_each_files_depth_and_channels(shell, target):
    images = {"a.png": noise(u8, (6, 8, 3)), "b.png": noise(u16, (6, 8)), "c.npy": noise(f32, (6, 8, 4))}
    for name, image in images.items():
        save(name, image)
    shell("run gaussian a.png b.png c.npy -o out/ --set sigma=2", target=target)
    for name, image in images.items():
        close(load(f"out/{name}"), blurred(image))


@pytest.mark.parametrize(
    ("setting", "shape"),
    [("size=4x2", (2, 4)), ("size=4x", (3, 4)), ("size=5,7", (7, 5)), ("scale=2", (12, 16))],
)
def test_a_resize_knows_its_size(shell, setting, shape):
    shell(f"run resize in.png -o out.png --set {setting} --set interpolation=area")
    assert load("out.png").shape == (*shape, 3)


def test_a_resize_takes_the_size_flag(shell):
    shell("run resize in.png -o out.png --size 4x")
    assert load("out.png").shape == (3, 4, 3)


@pytest.mark.parametrize(
    "line", ["gaussian", "box", "resize --set scale=0.6", "rotate --set angle=30", "pyramid_down"]
)
@pytest.mark.parametrize(("dtype", "colour"), [(u8, [200, 0, 90]), (u16, [40000])])
def test_a_transparent_colour_does_not_bleed(shell, line, dtype, colour):
    logo = np.full((6, 8, len(colour) + 1), 255, dtype)
    logo[..., -1] = 0
    logo[2:5, 3:6] = [*colour, np.iinfo(dtype).max]
    save("logo.png", logo), save("alpha.png", logo[..., -1])
    shell(f"run {line} logo.png alpha.png -o out/")
    result, alpha = load("out/logo.png"), load("out/alpha.png")
    close(result[..., -1], alpha)
    assert len(np.unique(alpha)) > 2
    assert (result[result[..., -1] > 0][:, :-1] == colour).all()


def test_colours_are_weighed_by_alpha(shell, target):
    save("in.png", np.uint8([[[200, 150], [100, 50]]]))
    shell("run resize in.png -o out.png --size 1x1", target=target)
    assert load("out.png").tolist() == [[[175, 100]]]


@pytest.mark.parametrize("channels", [2, 4])
def test_alpha_is_carried_past_a_change_of_tone(shell, channels):
    image = noise(u8, (6, 8, channels))
    save("alpha.png", image)
    shell("run threshold alpha.png -o out.png --set level=99 --set invert=true")
    EXACT.check(load("out.png"), np.dstack([(image[..., :-1] <= 99) * u8(255), image[..., -1]]))


def test_settings_may_be_lists_and_files(shell, photo):
    shell("run correlate in.png -o out.png --set kernel=[[0,0,1]]")
    EXACT.check(load("out.png")[:, :-1], photo[:, 1:])
    save("table.npy", np.arange(256, dtype=u8)[::-1])
    shell("run lut in.png -o out.png --set table=table.npy")
    EXACT.check(load("out.png"), 255 - photo)


def test_filters_of_several_images(shell, photo):
    save("mark.png", np.full((2, 3, 4), 255, u8))
    assert "note" not in shell("run composite mark.png in.png -o out.png --set position=4,1").err
    expected = photo.copy()
    expected[1:3, 4:7] = 255
    EXACT.check(load("out.png"), expected)
    rows, columns = np.indices((6, 8), f32)
    save("x.npy", 7 - columns), save("y.npy", rows)
    shell("run remap in.png x.npy y.npy -o out.png")
    EXACT.check(load("out.png"), photo[:, ::-1])


def test_a_type_that_is_refused_names_its_file(shell):
    tifffile.imwrite("odd.tif", np.zeros((2, 2), "complex64"))
    assert "odd.tif: TIFF of complex64" in shell("run box odd.tif in.png -o out/", 1).err
    assert Path("out/in.png").exists()


def test_explain_and_bench(shell, monkeypatch):
    monkeypatch.setattr(reports, "_BENCH_SECONDS", 0)
    assert json.loads(shell("explain box --set size=5 --json", target="cpu").out)["placement"]["box"] == "cpu"
    assert json.loads(shell("bench resize --set scale=2 --size 5x4 --json").out)["shape"] == [8, 10, 3]
    save("deep.png", noise(u16, (3, 2)))
    assert json.loads(shell("bench median deep.png --json").out)["shape"] == [3, 2]


def test_the_list(shell):
    listed = json.loads(shell("filters --json", target=None).out)
    assert {each["name"] for each in listed} == set(NAMES) - {"gray", "equalize", "color_matrix"}
    assert "sigma_space=2" in shell("filters", target=None).out
    assert "Edges:" in shell("filters gaussian", target=None).out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gausian", "did you mean gaussian?"),
        ("gaussian --set radius=2", "gaussian has: sigma, size"),
        ("gaussian --set sigma=wide", "sigma must be a finite number"),
        ("gaussian --set sigma", "NAME=VALUE"),
        ("resize --set size=800", "800x or x600"),
        ("rotate", "--set angle=VALUE"),
        ("threshold --set invert=maybe", "true or false"),
        ("sobel --set type=u8", "one of uint8"),
        ("lut --set table=missing.npy", "missing.npy"),
        ("lut --set table=ramp", "table must be"),
    ],
)
def test_a_mistake_is_one_message_and_no_file(shell, line, message):
    assert message in shell(f"run {line} in.png -o out.png", 1).err
    assert not Path("out.png").exists()


def test_a_comma_that_may_be_a_decimal_point_is_not_guessed(shell, photo):
    assert (
        "1.5 for one number, or 1x5 for a pair"
        in shell("run gaussian in.png -o out.png --set sigma=1,5", 1).err
    )
    shell("run gaussian in.png -o out.png --set sigma=1.5x0.5")
    EXACT.check(load("out.png"), filters.gaussian(photo, (1.5, 0.5)).realize(target="reference"))


def test_a_quarter_turn_loses_nothing(shell, photo):
    shell("run rotate in.png -o out.png --set angle=-90")
    EXACT.check(load("out.png"), np.rot90(photo, -1))
    shell("run rotate in.png -o out.png --set angle=90 --set expand=false")
    assert load("out.png").shape == photo.shape


@pytest.mark.parametrize("axes", ["ZYX", "ZCYX", "TZCYX"])
def test_three_settings_filter_a_stack_across_its_planes(shell, axes):
    stack = noise(u16, [{"T": 2, "Z": 5, "C": 2, "Y": 6, "X": 8}[axis] for axis in axes])
    tifffile.imwrite("stack.tif", stack, imagej=True, metadata={"axes": axes, "spacing": 2.5})
    shell("run erode stack.tif -o out.tif --set size=3x1x3")
    with tifffile.TiffFile("out.tif") as file:
        size = [3 if axis in "XZ" else 1 for axis in axes]
        EXACT.check(file.asarray(), ndimage.minimum_filter(stack, size, mode="nearest"))
        assert (file.series[0].axes, file.imagej_metadata["spacing"]) == (axes, 2.5)
    assert "dropped" in shell("run resize stack.tif -o out.tif --set scale=1x1x2").err
    assert tifffile.imread("out.tif").size == 2 * stack.size


def test_three_settings_need_a_stack(shell):
    assert "it is one image" in shell("run gaussian in.png -o out.png --set sigma=2x2x0.5", 1).err
    np.save("stack.npy", stack := noise(f32, (5, 6, 8)))
    shell("run gaussian stack.npy -o out.npy --set sigma=2x2x0.5 --axes reversed")
    close(np.load("out.npy"), ndimage.gaussian_filter(stack, (0.5, 2, 2), mode="nearest"))
