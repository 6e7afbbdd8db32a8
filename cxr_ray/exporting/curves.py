"""Each run's learning curves as a TensorBoard log."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from cxr_ray.finished.study import FinishedStudy
from cxr_ray.learning.schedule import Epoch

TAGS = {"train_loss": "loss/train", "val_loss": "loss/validation", "size": "image_size"}
LOG_NAME = "events.out.tfevents.0"  # The writer's own name for it would reveal the host's name.


def tensorboard_logs(finished: FinishedStudy) -> Iterator[tuple[str, bytes]]:
    """Each log's path and content. A step is an epoch, and the clock counts seconds of training."""
    from tensorboardX import SummaryWriter

    for run in (run for run in finished.runs if run["history"]):  # A probe has no epochs.
        (model_file,) = (file for file in run["files"] if file.startswith("models/"))
        with tempfile.TemporaryDirectory(prefix="cxr-ray-") as scratch:
            with SummaryWriter(scratch) as writer:
                clock = 0.0
                for number, epoch in enumerate(map(Epoch._make, run["history"]), start=1):
                    clock += epoch.seconds
                    for field, tag in TAGS.items():
                        writer.add_scalar(tag, getattr(epoch, field), number, clock)
            (log,) = Path(scratch).iterdir()
            yield f"{Path(model_file).stem}/{LOG_NAME}", log.read_bytes()
