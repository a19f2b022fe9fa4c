"""What shows only on another OpenCL driver than PoCL."""

import os
import subprocess
import sys

from tests.platforms.pipelines import check_random_pipelines

FAILED_LINKS = """
import gc, numpy as np, pytest, pipe

for name in "abcd":
    source = f"int {name}(void); kernel void k(global int *out) {{ out[0] = {name}(); }}"
    with pytest.raises(pipe.DeviceError):
        pipe.opencl.Kernel(source, "k")(1, out=np.zeros(1, "i4"))
    gc.collect()
out = np.zeros(1, "i4")
pipe.opencl.Kernel("kernel void k(global int *out) { out[0] = 7; }", "k")(1, out=out)
assert out[0] == 7
"""


def test_random_pipelines():
    check_random_pipelines("opencl", 30)


def test_the_process_survives_kernels_that_fail_to_link():
    spoil_freed_memory = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    subprocess.run([sys.executable, "-c", FAILED_LINKS], env=os.environ | spoil_freed_memory, check=True)
