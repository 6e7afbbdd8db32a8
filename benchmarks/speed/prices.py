"""What the kept baselines would take on this machine, and how fast each kind of training steps."""

import gc
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.baselines import Plain, baseline_of, kept
from benchmarks.speed.nih import Nih
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.loop import Training
from cxr_ray.learning.step import TrainingStep


def seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def price(name: str, nih: Nih, weights: str, sample: int) -> float:
    """Seconds to the best validation epoch and through the test, for all the folds.

    The rates come from at most `sample` images of each role, through the baseline's own loader.
    """
    made: list[Plain] = []
    total = seconds(lambda: made.append(baseline_of(name, nih, weights)))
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
    for fold, result in enumerate(kept(name, nih, weights)):
        train, val, test = (passes[role](len(nih.rows(fold, role))) for role in work)
        total += start + result["epochs"] * (train + val) + test
    return total


def baseline_rate(baseline: Plain, steps: int) -> float:
    """Images a second, with the batches ready."""
    baseline.start(steps)
    batches = list(
        baseline.batches(np.arange(baseline.batch * 2) % len(baseline.nih.paths_N), True)
    )
    baseline.learn(batches)
    return (
        2 * baseline.batch * (steps // 2) / seconds(lambda: baseline.learn(batches * (steps // 2)))
    )


def our_rate(training: Training, steps: int) -> tuple[float, float]:
    """Images a second, with their loading and augmentation, and the seconds before that rate."""
    gc.collect()
    step, rng = TrainingStep(training, training.recipe.phases[-1]), np.random.default_rng(0)
    batch, images = training.recipe.batch_size, len(training.train.pixels)
    training.network.train()

    def run(count: int) -> None:
        for _ in range(count):
            step(rng.integers(images, size=batch), training.size, 1e-4, rng)

    before = seconds(lambda: run(2))
    return batch * steps / seconds(lambda: run(steps)), before


def operations(training: Training) -> float:
    """Of the convolutions and products in one image's training step."""
    training.network.freeze_for(training.recipe.phases[-1])
    images = torch.rand(2, 1, training.size, training.size, device=training.network.hardware.device)
    with FlopCounterMode(display=False) as counter:
        training.network(images).sum().backward()
    training.network.zero_grad()
    return counter.get_total_flops() / 2


def peak(side: int) -> float:
    """Operations a second in a large matrix product or convolution, whichever is faster."""
    hardware = Hardware.detect()
    kind = {"device": hardware.device, "dtype": getattr(torch, hardware.precision)}
    square, kernel = torch.randn(side, side, **kind), torch.randn(side, side, 1, 1, **kind)
    maps = square.view(1, side, 1, side).permute(0, 3, 1, 2)
    ways = (lambda: square @ square, lambda: torch.conv2d(maps, kernel))
    return 2 * side**3 / min(seconds(way) for way in ways for _ in range(6))
