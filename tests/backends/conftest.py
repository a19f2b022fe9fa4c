from dataclasses import replace

import pytest

from pipe.backends.cpu.machine import Processor, host


@pytest.fixture(params=["avx512vbmi", "avx512bw", "avx2", "avx2 with quick gathers", "plain"])
def feature(request, monkeypatch, tmp_path):
    """The newest that the compiler may use."""
    name = request.param.split()[0]
    if name != "plain" and name not in host().features:
        pytest.skip(f"this processor has no {name}")
    newer = {"avx512vbmi": "none", "avx512bw": "avx512vbmi", "avx2": "avx512", "plain": "avx"}[name]
    kept = {f for f in host().features if not f.startswith(newer) and f not in ("adx", "sse4a")}
    older = replace(host(), features=frozenset(kept | ({"adx"} if "quick" in request.param else set())))
    described = Processor.described
    monkeypatch.setattr(Processor, "described", lambda _, threads: described(older, threads))
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path))
    return request.param
