import json
import subprocess
import sys

import pyopencl as cl
import pytest

import pipe


def on_opencl():
    return [device for device in pipe.devices() if device.kind == "opencl"]


def test_devices_are_listed_as_a_target_counts_them():
    found, default = pipe.devices(), pipe.opencl.queue().device
    assert found[0].kind == "cpu" and found[0].limits["cores"] >= 1
    assert all(device.target.device_name == device.name for device in found)
    first = on_opencl()[0]
    assert (first.index, first.name) == (0, default.name.strip())
    assert first.is_gpu == any(device.is_gpu for device in on_opencl())
    assert first.limits["largest_allocation_bytes"] == default.max_mem_alloc_size
    assert set(first.extensions) == set(default.extensions.split())


def test_a_platform_that_the_loader_lists_twice_shows_once(monkeypatch):
    before, platforms = on_opencl(), cl.get_platforms()
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms * 2)
    assert on_opencl() == before


def test_the_command_prints_a_tree_or_json(capsys):
    from pipe.cli import main

    def output(*flags):
        with pytest.raises(SystemExit, match="0"):
            main(["devices", *flags])
        return capsys.readouterr().out

    first = on_opencl()[0]
    branch = output().split("opencl: ")[1].split("\nopengl: ")[0].split("  device 1")[0]
    assert f"  device 0: {first.name}" in branch and "largest allocation: " in branch
    assert all(branch.split().count(name) == 1 for name in first.extensions)
    assert [entry["name"] for entry in json.loads(output("--json"))] == [each.name for each in pipe.devices()]


@pytest.mark.parametrize(
    "without", ["sys.modules['pyopencl'] = None", "import pyopencl; pyopencl.get_platforms = list"]
)
def test_it_works_with_no_driver(without):
    code = f"import sys; {without}; sys.modules['moderngl'] = None; import pipe; print(pipe.devices())"
    tree = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert [line.split(":")[0] for line in tree.splitlines() if not line.startswith(" ")] == ["cpu"]
