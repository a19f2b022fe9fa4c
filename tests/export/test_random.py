import pytest

from tests.export.fuzzing import check


@pytest.mark.parametrize(
    ("kind", "count", "device"), [("portable", 6, "cpu"), ("cpu", 2, "cpu"), ("opencl", 2, "opencl")]
)
def test_random_pipelines_agree_with_the_reference(kind, count, device, tmp_path):
    used = [check(seed, kind, tmp_path / str(seed)) for seed in range(count)]
    assert sum(device in devices for devices in used) >= count / 2
