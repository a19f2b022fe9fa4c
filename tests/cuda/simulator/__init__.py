"""A CUDA driver for machines that have none, which runs kernels as C++ on the host."""

import os
import shutil
import subprocess
from pathlib import Path

_HERE = Path(__file__).parent
_COMPILER = "g++ -std=c++17 -fPIC -w -Wno-narrowing -ffp-contract=off -fno-gnu-unique"
_CHECKS = "-fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error"


def environment(folder):
    """Builds the simulator in a folder, and gives the environment in which a process uses it."""
    shutil.copy(_HERE / "kernel.h", folder)
    kernels = f"{_COMPILER} {_CHECKS}"
    subprocess.run([*kernels.split(), "-x", "c++-header", "kernel.h"], cwd=folder, check=True)
    libraries = {"libcuda.so.1": "driver.cpp", "libnvrtc.so.13": "nvrtc.cpp"}
    for library, source in libraries.items():
        options = ["-shared", f"-Wl,-soname,{library}", f'-DFOLDER="{folder}"', f'-DCOMPILER="{kernels}"']
        subprocess.run([*_COMPILER.split(), *options, _HERE / source, "-o", library], cwd=folder, check=True)
    return os.environ | {"LD_PRELOAD": " ".join(str(Path(folder, library)) for library in libraries)}
