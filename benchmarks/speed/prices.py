"""What the plain baseline's kept trainings would take on this machine."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.speed.baselines import Plain, kept_plain
from benchmarks.speed.nih import Nih


def seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def plain_price(nih: Nih, weights: str, sample: int) -> float:
    """Seconds to the best validation epoch and through the test, for all the folds.

    The rates come from at most `sample` images of each role, through the baseline's own loader.
    """
    made: list[Plain] = []
    total = seconds(lambda: made.append(Plain(nih, weights)))
    (baseline,), first = made, nih.rows(0, "train")
    start = seconds(lambda: baseline.start(math.ceil(len(first) / baseline.batch)))
    work = {"train": lambda rows: baseline.learn(baseline.batches(rows, True))}
    work |= dict.fromkeys(("val", "test"), baseline.logits)
    passes = {}
    for role, do in work.items():
        rows = nih.rows(0, role)[:sample]
        few = rows[: baseline.batch + len(rows) % baseline.batch]
        if role != "test":
            do(few)  # a first call costs more
        # A loader's start is paid once in a pass, however long that is.
        short, long = seconds(partial(do, few)), seconds(partial(do, rows))
        passes[role] = np.polynomial.Polynomial.fit([len(few), len(rows)], [short, long], 1)
    for fold, result in enumerate(kept_plain(nih, weights)):
        train, val, test = (passes[role](len(nih.rows(fold, role))) for role in work)
        total += start + result["epochs"] * (train + val) + test
    return total
