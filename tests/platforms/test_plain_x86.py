"""Code for an x86-64 with no F16C, which any x86-64 can run as an export."""

import platform

import pytest

from tests.export.running import Job, shell
from tests.platforms.pipelines import check_half_casts


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs x86-64 code")
def test_casts_to_and_from_halves_need_no_library(tmp_path_factory):
    def run(cast, values):
        folder = tmp_path_factory.mktemp("cast")
        with Job(cast, folder, "x86-64-linux", strict=True) as job:
            assert "hf" not in shell("nm", "--undefined-only", folder / "job_kernels.o")
            return job(values)

    check_half_casts(run)
