"""What a worker, or a lone process, does to get finished models' answers for batches of pixels."""

from math import isqrt
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cxr_ray.cluster.placement import Placement
from cxr_ray.stages.batches import pixels_of
from cxr_ray.study.places import place


class Request(NamedTuple):
    models: list[str]
    heat: bool = False


class Scorer:
    """Swaps a batch's `pixels` for `scores`, `distance` and `heat`. Null pixels give nulls."""

    def __init__(self, request: Request, placement: Placement | None = None) -> None:
        import torch  # only here, so that the driver and the decoding tasks never load it

        from cxr_ray.learning.ensemble import Ensemble

        if placement:
            torch.set_num_threads(placement.threads)
        self.request = request
        files = [place(path).read_bytes() for path in request.models]
        self.ensemble = Ensemble(files, placement.device if placement else "auto")

    def __call__(self, batch: pa.Table) -> pa.Table:
        rows = batch.to_pylist()
        if readable := [row for row in rows if row["pixels"]]:
            answer = self.ensemble(pixels_of(batch), self.request.heat)
            for n, row in enumerate(readable):
                row["scores"], row["distance"] = answer.scores_NC[n], float(answer.distance_N[n])
                row["heat"] = None if answer.heat_NCHW is None else answer.heat_NCHW[n].ravel()
        kinds = {
            "scores": pa.list_(pa.float64()),
            "distance": pa.float64(),
            "heat": pa.list_(pa.float32()),
        }
        for name, kind in kinds.items():
            batch = batch.append_column(name, pa.array([row.get(name) for row in rows], kind))
        hardware = pa.repeat(str(self.ensemble.hardware), len(batch))
        return batch.drop_columns("pixels").append_column("hardware", hardware)


def heat_maps(values: list[float], classes: int) -> np.ndarray:
    """A row's `heat`, as a square for each class."""
    side = isqrt(len(values) // classes)
    return np.array(values, dtype=np.float32).reshape(classes, side, side)
