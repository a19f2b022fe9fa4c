"""No result depends on how the process has set up NumPy, or on its locale."""

import locale
import subprocess

import numpy as np
import pytest

import pipe
from tests.robustness import children

x, y = pipe.vars("x y")


def check_constants(target):
    src, (scaled, whole, tiny) = pipe.ImageParam(pipe.Float(32), 2, "src"), pipe.funcs("scaled whole tiny")
    scaled[x, y] = src[x, y] * 1.2345678
    whole[x, y] = pipe.i32(src[x, y] * 2147483000.0)
    tiny[x, y] = src[x, y] + pipe.f32(1e-30) * pipe.f32(1e-30) + pipe.exp(pipe.f32(-200))
    results = pipe.compile([scaled, whole, tiny], target)(np.ones((4, 4), np.float32))
    assert [each[0, 0] for each in results] == [np.float32(1.2345678), 2147483008, 1]


@pytest.mark.parametrize("options", [{"legacy": "1.13"}, {"precision": 2, "suppress": True}])
def test_print_options(options, every_target):
    with np.printoptions(**options):
        check_constants(every_target)


def test_floating_point_errors_that_raise(every_target):
    with np.errstate(all="raise"):
        check_constants(every_target)


def in_a_locale(target):
    locale.setlocale(locale.LC_ALL, "commas")
    assert locale.str(1.5) == "1,5"
    check_constants(target)


def test_a_locale_with_decimal_commas(compiled_target, tmp_path):
    source, charmap = tmp_path / "source", tmp_path / "charmap"
    source.write_text('LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n')
    characters = "".join(f"<U{code:04X}> /x{code:02x}\n" for code in range(128))
    charmap.write_text(f"<code_set_name> ASCII\n<escape_char> /\nCHARMAP\n{characters}END CHARMAP\n")
    # It warns of the categories that are left out, and ends with 1.
    subprocess.run(["localedef", "-c", "-i", source, "-f", charmap, tmp_path / "commas"], capture_output=True)
    children.run(in_a_locale, compiled_target, LOCPATH=tmp_path)
