"""Raw frames through `pipe run`, in a process of its own, as between two ffmpeg commands."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
from scipy import ndimage

from tests.filters.harness import close, noise, u8, u16
from tests.tolerances import EXACT

CLIP = noise(u8, (5, 6, 8, 3))
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


def command(line):
    return [
        sys.executable,
        "-m",
        "pipe",
        "run",
        *line.split(),
        "-o",
        "-",
        "--raw",
        "8x6",
        "--target",
        "reference",
    ]


def filtered(line, data, status=0):
    done = subprocess.run(command(line), input=bytes(data), capture_output=True, timeout=120)
    assert done.returncode == status, done.stderr
    return np.frombuffer(done.stdout, u8), done.stderr.decode()


def test_each_frame_comes_out_before_the_next_goes_in_and_a_short_one_is_an_error():
    with subprocess.Popen(command("erode -"), **PIPES) as child:
        for frame in CLIP:
            child.stdin.write(frame.tobytes()), child.stdin.flush()
            assert child.stdout.read(frame.size) == ndimage.minimum_filter(frame, (3, 3, 1)).tobytes()
        out, err = child.communicate(bytes(CLIP[0] * 0) + bytes(100))
    assert (child.returncode, out) == (1, bytes(144))
    assert "frame 7 is cut short: it has 100 of its 144 bytes" in err.decode()


def test_a_filter_of_your_own_is_converted_for_and_what_it_prints_stays_out(write_filter):
    write_filter(
        "dim",
        """
        print("hello")
        src = pipe.ImageParam(pipe.Float(32), 3, "src")
        output[x, y, c] = pipe.Param(pipe.Float(32), "gain") * src[x, y, c]""",
    )
    clip = noise(u16, (3, 6, 8)) // 4 * 4
    out, err = filtered("dim.py - --set gain=0.25 --pix-fmt gray16le --out-pix-fmt rgba64le", clip)
    EXACT.check(out.view(u16).reshape(3, 6, 8, 4), np.stack([*[clip // 4] * 3, clip | 65535], -1))
    assert "hello" in err and err.count("converted from") == 2 and "wrote 3 frames" in err


def test_a_still_is_laid_over_each_frame(photo):
    out, _ = filtered("composite in.png - --set position=0,4", CLIP)
    expected = CLIP.copy()
    expected[:, 4:] = photo[:2]
    EXACT.check(out.reshape(CLIP.shape), expected)


def test_a_filter_sees_yuv_as_rgb_and_a_new_size_is_told():
    frames = [cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_I420) for frame in CLIP // 4 + 100]
    out, err = filtered(
        "resize - --size 16x12 --set interpolation=nearest --pix-fmt yuv420p --out-pix-fmt nv12",
        np.array(frames),
    )
    assert "16x12 nv12" in err
    for before, after in zip(frames, out.reshape(5, 18, 16), strict=True):
        close(after[:12:2, ::2], before[:6])
        close(after[12::2, ::4], before[6:].reshape(2, 3, 4)[0])


def test_a_reader_that_leaves_ends_the_command():
    with subprocess.Popen(command("erode -"), **PIPES) as child:
        child.stdout.close()
        child.stdin.write(CLIP.tobytes()), child.stdin.close()
        assert child.wait(120) == 1 and child.stderr.read().decode().endswith(
            "standard output: Broken pipe\n"
        )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("box - -o out.png", "--raw 1920x1080"),
        ("box - -o -", "--raw 1920x1080"),
        ("box in.png -o - --raw 8x6", "from standard input"),
        ("box - -o - --raw 7x6 --pix-fmt nv12", "even width and height"),
        ("box - -o - --raw 90000x90000", "--max-pixels"),
        ("box - -o - --raw 8x6 --quality 80", "leave out"),
        ("gaussian_pyramid - -o - --raw 8x6 --set levels=2", "2 outputs"),
    ],
)
def test_a_wrong_command_is_refused_before_any_frame_is_read(shell, line, message):
    assert message in shell(f"run {line}", 1).err


@pytest.mark.parametrize(
    ("line", "message"),
    [("histogram -", "no frame"), ("lut - --set table=[[1,2,3]] --pix-fmt gray", "--out-pix-fmt")],
)
def test_a_result_that_the_format_cannot_hold_is_refused(line, message):
    out, err = filtered(line, CLIP, 1)
    assert not out.size and message in err
