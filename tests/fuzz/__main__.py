"""python -m tests.fuzz --target cpu --cases 5000"""

import argparse
import math
import os
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pipe.backends.base import BACKENDS
from tests.fuzz.families import FAMILIES
from tests.fuzz.shrinking import shrink
from tests.fuzz.workers import Worker


def _parse():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description="Check random pipelines.")
    parser.add_argument("--target", choices=[*BACKENDS, "cpu", "halide", "reference"], default="cpu")
    parser.add_argument("--family", choices=FAMILIES, help="make only cases of this kind")
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the first case; the others follow it")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no case after this long")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=60, help="seconds until a case counts as hung")
    parser.add_argument("--shrink", type=float, default=0, metavar="SECONDS", help="to spend on each failure")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write each failure there as a program")
    parser.add_argument("--show", action="store_true", help="print each case as a program")
    return parser.parse_args()


def _work(seeds, options, deadline):
    results = []
    with Worker(options.timeout) as worker:
        while time.monotonic() < deadline and (seed := next(seeds, None)) is not None:
            results.append(result := worker.run(seed, options.target, options.family))
            case, outcome = result.case, result.outcome
            if outcome.failed:
                if case and options.shrink and outcome.kind != "hang":
                    case, outcome = shrink(case, outcome, worker.check, options.shrink)
                last_line = outcome.detail.strip().rpartition("\n")[2]
                print(f"seed {seed}: {outcome.kind}: {last_line[:160]}", flush=True)
            notes = "".join(f"# {line}\n" for line in [outcome.kind, *outcome.detail.splitlines()])
            if options.show:
                print(f"{notes}{case or ''}", flush=True)
            if outcome.failed and options.save:
                options.save.mkdir(parents=True, exist_ok=True)
                (options.save / f"{options.target}_{seed}.py").write_text(f"{notes}{case or ''}")
    return results


def _commonest(title, messages):
    for message, count in Counter(re.sub(r"\d+", "N", m.strip())[:150] for m in messages).most_common(6):
        print(f"  {title} {count} times: {message}")


def _summarise(results, seconds):
    kinds = defaultdict(list)
    for result in results:
        kinds[result.outcome.kind].append(result)
    cases = [result.case for result in results if result.case]
    scheduled = [case for case in cases if case.directives]
    refusals = [message for result in results for message in result.refusals]
    devices = Counter(device for result in results for device in result.outcome.devices)
    print(f"{len(results)} cases in {seconds:.0f} s: {len(kinds['agrees'])} agree")
    print(f"  by family: {dict(Counter(case.family for case in cases))}")
    print(f"  {sum(case.strict for case in cases)} strict; cases with a stage placed: {dict(devices)}")
    kept = sum(len(case.directives) for case in scheduled)
    print(f"  {len(scheduled)} scheduled by hand, with {kept} directives obeyed and {len(refusals)} dropped")
    _commonest("refused", refusals)
    if kinds["undefined"]:
        print(f"  {len(kinds['undefined'])} have no answer in Halide")
        _commonest("Halide said", [result.outcome.detail for result in kinds["undefined"]])
    for kind, group in kinds.items():
        if group and group[0].outcome.failed:
            print(f"FAILED {len(group)}, {kind}: seeds {' '.join(str(r.seed) for r in group[:30])}")


def main():
    options, start = _parse(), time.monotonic()
    seeds = iter(range(options.seed, options.seed + options.cases))
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as threads:
        os.environ.update(PIPE_CACHE_DIR=cache, POCL_CACHE_DIR=cache, PYOPENCL_NO_CACHE="1", PIPE_VERIFY="1")
        os.environ["PIPE_TRACEBACK"] = "1"  # Failures are sorted by the function that raised them.
        parts = [threads.submit(_work, seeds, options, start + options.seconds) for _ in range(options.jobs)]
        results = sorted((result for part in parts for result in part.result()), key=lambda r: r.seed)
    _summarise(results, time.monotonic() - start)
    return any(result.outcome.failed for result in results)


if __name__ == "__main__":
    sys.exit(main())
