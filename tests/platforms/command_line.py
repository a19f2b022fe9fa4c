"""The command line on another system."""

import subprocess
import sys

from numpy.testing import assert_array_equal

import pipe
from tests.export.pipelines import image, reference


def test_a_filter_runs_on_a_file_with_an_unusual_name_and_replaces_its_result(tmp_path):
    pixels, source, result = image((40, 50, 3)), tmp_path / "größe 写真.png", tmp_path / "résultat.png"
    pipe.save(source, pixels)
    for size in (3, 5):
        arguments = ["run", "box", source, "-o", result, "--set", f"size={size}", "--overwrite"]
        subprocess.run([sys.executable, "-m", "pipe", *arguments], check=True)
        assert_array_equal(pipe.load(result), reference(pipe.filters.box(pixels, size)))
    assert set(tmp_path.iterdir()) == {source, result}
