"""NV12 and I420, to and from RGB."""

import cv2
import numpy as np
import pytest

import pipe
from pipe import filters
from tests.filters.harness import apply, as_type, close, noise, u8, u16
from tests.tolerances import EXACT

LAYOUTS = {
    "nv12": (filters.nv12_to_rgb, filters.rgb_to_nv12, cv2.COLOR_YUV2RGB_NV12),
    "i420": (filters.i420_to_rgb, filters.rgb_to_i420, cv2.COLOR_YUV2RGB_I420),
}


def as_nv12(frame):
    height = len(frame) // 3 * 2
    return np.vstack([frame[:height], frame[height:].reshape(2, -1).T.reshape(-1, frame.shape[1])])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_frames_are_opencvs(layout, any_target):
    """With 22 rows, I420's Cr starts in the middle of a row. OpenCV takes the chroma of a block's corner."""
    to_rgb, from_rgb, code = LAYOUTS[layout]
    picture = noise(u8, (11, 70, 3)).repeat(2, 0).repeat(2, 1)
    frame = cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420)
    frame = as_nv12(frame) if layout == "nv12" else frame
    close(apply(from_rgb, picture, target=any_target), frame)
    frame[:22] = noise(u8, (22, 140), 1).clip(16)  # OpenCV clips luma before it mixes.
    close(apply(to_rgb, frame, target=any_target), cv2.cvtColor(frame, code))


@pytest.mark.parametrize(
    ("standard", "full_range", "red"),
    [
        ("bt601", False, (81, 90, 240)),
        ("bt601", True, (76, 85, 255)),
        ("bt709", False, (63, 102, 240)),
        ("bt709", True, (54, 99, 255)),
    ],
)
def test_the_standards_colours(standard, full_range, red):
    greys = (0, 255) if full_range else (16, 235)
    for rgb, yuv in [
        ((255, 0, 0), red),
        ((0, 0, 0), (greys[0], 128, 128)),
        ((255,) * 3, (greys[1], 128, 128)),
    ]:
        picture = np.full((2, 2, 3), rgb, u8)
        frame = filters.rgb_to_nv12(picture, standard, full_range=full_range)
        assert frame.realize(target="reference").ravel()[3:].tolist() == list(yuv)
        close(
            filters.nv12_to_rgb(frame, standard, full_range=full_range).realize(target="reference"), picture
        )


def test_a_chroma_is_the_mean_of_its_block():
    picture = noise(u8, (4, 6, 3))
    chroma = cv2.cvtColor(np.float32(picture), cv2.COLOR_RGB2YCrCb)[..., :0:-1] + 127.5
    expected = as_type(chroma.reshape(2, 2, 3, 2, 2).mean((1, 3)), u8).reshape(2, 6)
    close(filters.rgb_to_nv12(picture, full_range=True).realize(target="reference")[4:], expected)


def test_a_window_of_a_frame_is_that_part_of_it():
    picture = noise(u8, (6, 8, 3))
    for to_rgb, from_rgb, _ in LAYOUTS.values():
        for func in (from_rgb(picture), to_rgb(from_rgb(picture))):
            EXACT.check(
                func.realize([5, 4], "reference", origin=[3, 1]), func.realize(target="reference")[1:5, 3:]
            )


@pytest.mark.parametrize(
    ("build", "image", "message"),
    [
        (filters.rgb_to_nv12, noise(u8, (4, 5, 3)), "even width and height"),
        (filters.rgb_to_i420, noise(u8, (3, 4, 3)), "even width and height"),
        (filters.nv12_to_rgb, noise(u8, (4, 4)), "3 rows for every 2"),
        (filters.i420_to_rgb, noise(u8, (6, 4, 3)), "one channel"),
        (filters.i420_to_rgb, noise(u16, (6, 4)), r"UInt\(8\)"),
    ],
)
def test_a_wrong_frame_is_refused(build, image, message):
    with pytest.raises(pipe.PipeError, match=message):
        build(image).realize(target="reference")
