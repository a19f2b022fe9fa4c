import numpy as np
import pytest
from PIL import Image

import pipe
from benchmarks import web_copies
from pipe.cli import shrinking
from tests.io.samples import camera_exif


def photo_file(orientation=1, size=(320, 256)):
    with Image.open(web_copies.PHOTO) as photo:
        photo.resize(size).save("in.jpg", quality=95, dpi=(400, 200), exif=camera_exif(orientation))


def resized(**settings):
    return pipe.filters.resize(pipe.load("in.jpg"), **settings).realize(target="reference")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("key", "text", "sides"), [("fit", "20x12", (20, 12)), ("size", "15x", (15, None))])
def test_a_turned_photo_is_resized_as_if_upright(shell, orientation, key, text, sides):
    photo_file(orientation, (64, 48))
    shell(f"run resize in.jpg -o out.png --set {key}={text}")
    np.testing.assert_allclose(pipe.load("out.png"), resized(**{key: sides}), rtol=0, atol=1, strict=True)


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("size", [(320, 256), (322, 258), (321, 255)])
def test_a_lossy_thumbnail_has_the_size_place_and_resolution_of_an_exact_one(shell, orientation, size):
    photo_file(orientation, size)
    for name in ("exact.png", "lossy.jpg"):
        shell(f"run resize in.jpg -o {name} --set fit=40x40 --quality 90")
    exact = pipe.load("exact.png")
    np.testing.assert_allclose(exact, resized(fit=(40, 40)), rtol=0, atol=1, strict=True)
    pipe.save("coded.jpg", exact, quality=90)
    lossy, coded = (abs(pipe.load(name).astype(int) - exact).mean() for name in ("lossy.jpg", "coded.jpg"))
    assert lossy < 1.1 * coded
    with Image.open("exact.png") as first, Image.open("lossy.jpg") as second:
        assert [second.getexif()[code] for code in (282, 283)] == pytest.approx(first.info["dpi"], abs=0.02)


def test_the_benchmark_checks_its_copies(capsys):
    assert web_copies.main(["--count", "2", "--width", "800", "--sides", "160", "--rounds", "1"]) == 0
    assert "| 160 |" in capsys.readouterr().out


@pytest.mark.parametrize(("flags", "width"), [("--quality 85", 80), ("--quality 95", 320), ("", 320)])
def test_only_a_lossy_thumbnail_is_decoded_small(shell, monkeypatch, flags, width):
    photo_file()
    widths, resize = [], shrinking.resized_as_stored

    def watched(built_in, key, image, compile):
        widths.append(image.shape[1])
        return resize(built_in, key, image, compile)

    monkeypatch.setattr(shrinking, "resized_as_stored", watched)
    shell(f"run resize in.jpg -o out.jpg --set fit=40x40 {flags}")
    assert widths == [width]
