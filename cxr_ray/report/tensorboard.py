"""A run's losses as a TensorBoard log. A step is an epoch, and the clock counts training time."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from cxr_ray.learning.schedule import Epoch

TAGS = {"train_loss": "loss/train", "val_loss": "loss/validation", "size": "image_size"}
LOG_PREFIX = "events.out.tfevents."  # The writer's own name for a log would reveal the host's name.


def event_log(history: Sequence[Epoch], first_epoch: int = 1) -> bytes:
    from tensorboardX import SummaryWriter

    with tempfile.TemporaryDirectory(prefix="cxr-ray-") as scratch:
        with SummaryWriter(scratch) as writer:
            clock = 0.0
            for number, epoch in enumerate(history, start=1):
                clock += epoch.seconds
                for field, tag in TAGS.items() if number >= first_epoch else ():
                    writer.add_scalar(tag, getattr(epoch, field), number, clock)
        (log,) = Path(scratch).iterdir()
        return log.read_bytes()
