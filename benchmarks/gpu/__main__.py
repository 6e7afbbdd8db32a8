"""The whole product on one GPU, and its speed beside both baselines.

    make gpu-check NIH=FOLDER OUT=FOLDER

Without a GPU it rehearses the same checks on the CPU, at a small size. Each result is added to
gpu.csv as soon as it is known, and everything that the commands print goes to log.txt.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.gpu import product, speed
from benchmarks.gpu.bench import FAILED, Bench

# In order of value. The checks of one group are not timed, so they may run at the same time.
GROUPS = [
    [product.study],
    [product.tune, product.gpu_tests, product.resume, product.ray_train, product.predict],
    [speed.training_and_embedding],
    [speed.study_from_files],
    [speed.one_run_on_a_card],
]
SECONDS_ON_A_GPU = 460
SECONDS_ON_A_CPU = 1800
CPUS_FOR_EACH_CHECK = 3


def run_until(deadline: float, bench: Bench, check) -> None:
    """Each check has a process of its own, so that one that hangs or crashes costs no other."""
    started = time.monotonic()
    if started > deadline:
        bench.record(check.__name__, "not run, since time ran out", "", FAILED)
        return
    process = multiprocessing.get_context("spawn").Process(target=bench.run_logged, args=(check,))
    process.start()
    process.join(deadline - started)
    if process.is_alive():
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.Error):
                member.kill()
        bench.record(check.__name__, "stopped, since time ran out", "", FAILED)
    elif process.exitcode:
        bench.record(check.__name__, "ended with an error; see log.txt", "", FAILED)
    print(f"{check.__name__}: {time.monotonic() - started:.0f} s", flush=True)


def main() -> None:
    names = [check.__name__ for group in GROUPS for check in group]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nih", type=Path, help="a folder with NIH's table and some of its images")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--checks", nargs="*", choices=names, help="by default, all of them")
    arguments = parser.parse_args()
    wanted = set(arguments.checks or names)
    if "predict" in wanted:
        wanted.add("study")
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as work:
        bench = Bench.create(arguments.nih.resolve(), arguments.out.resolve(), Path(work))
        deadline = started + (SECONDS_ON_A_GPU if bench.has_gpu else SECONDS_ON_A_CPU)
        at_once = max(1, len(os.sched_getaffinity(0)) // CPUS_FOR_EACH_CHECK)
        for group in GROUPS:
            checks = [check for check in group if check.__name__ in wanted]
            with ThreadPoolExecutor(at_once) as pool:
                list(pool.map(partial(run_until, deadline, bench), checks))
    table = bench.results()
    print(table.drop(columns=["device", "torch"]).to_string(index=False))
    print(f"On {bench.device}, in {time.monotonic() - started:.0f} s. Results: {bench.out}")
    sys.exit(int((table["verdict"] == FAILED).any()))


if __name__ == "__main__":
    main()
