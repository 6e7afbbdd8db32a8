"""Each run's learning curves as a TensorBoard log."""

from collections.abc import Iterator
from pathlib import Path

from cxr_ray.finished.study import FinishedStudy
from cxr_ray.learning.schedule import Epoch
from cxr_ray.report.tensorboard import LOG_PREFIX, event_log

LOG_NAME = f"{LOG_PREFIX}0"


def tensorboard_logs(finished: FinishedStudy) -> Iterator[tuple[str, bytes]]:
    """Each log's path and content."""
    for run in (run for run in finished.runs if run["history"]):  # A probe has no epochs.
        (model_file,) = (file for file in run["files"] if file.startswith("models/"))
        history = list(map(Epoch._make, run["history"]))
        yield f"{Path(model_file).stem}/{LOG_NAME}", event_log(history)
