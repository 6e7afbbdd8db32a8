"""This needs a Mac with Apple silicon."""

import pytest
import torch
from spots import CPU, training

from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.loop import fit


@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs Apple's GPU")
def test_apples_gpu_steps_as_the_cpu_does():
    losses = [
        [epoch.train_loss for epoch in fit(training(epochs=2, rate=1e-3, hardware=hardware))]
        for hardware in (CPU, Hardware.detect(device="mps"))
    ]
    assert losses[1] == pytest.approx(losses[0], rel=2e-3)
