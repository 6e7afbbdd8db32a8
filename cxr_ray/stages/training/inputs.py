"""What a run reads from the store: its datasets, and a trained model's inputs."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch

from cxr_ray.cohort.cohort import Cohort
from cxr_ray.cohort.weighting import training_weights
from cxr_ray.learning.criteria import Targets
from cxr_ray.learning.dataset import Arrays, Dataset
from cxr_ray.learning.inference import batch_rows, to_network_input
from cxr_ray.learning.model import Model, ModelInputs
from cxr_ray.stages.training.runs import TrainingData
from cxr_ray.storage.array_cache import ArrayCache, CachedArrays


def network_inputs(data: TrainingData, rows: np.ndarray, view: int = 0) -> CachedArrays:
    """The pixels, or one view's activations if the study shares its frozen stages."""
    if view:  # Only training images have the augmented views.
        return data.views[view].get([data.digests[row] for row in rows])
    return _mapped(data.views[0] if data.views else data.pixels, data.digests).subset(rows)


def grid_inputs(data: TrainingData, rows: np.ndarray) -> CachedArrays:
    assert data.grids
    return _mapped(data.grids, data.digests).subset(rows)


def make_dataset(
    data: TrainingData, rows: np.ndarray, inputs: Arrays, for_training: bool = False
) -> Dataset:
    study, cohort = data.study, data.cohort
    weights_NC = training_weights(study, cohort, rows) if for_training else None
    sites_N = None if study.split.protocol == "paper" else torch.tensor(cohort.sites_N[rows])
    return Dataset(inputs, make_targets(cohort, rows, weights_NC), sites_N)


def make_targets(cohort: Cohort, rows: np.ndarray, weights_NC: np.ndarray | None) -> Targets:
    arrays = (cohort.labels_NC[rows], cohort.primary_class_N[rows], weights_NC)
    return Targets(*(torch.tensor(array) for array in arrays if array is not None))


def model_inputs(data: TrainingData, rows: np.ndarray, model: Model) -> Iterator[ModelInputs]:
    """Batches of what `Model.prepare_inputs` would compute from these images' pixels."""
    size, hardware = data.study.train.size, model.hardware
    stored = network_inputs(data, rows) if model.network else None
    grids = grid_inputs(data, rows) if model.probe else None
    for part in batch_rows(np.arange(len(rows)), size, hardware):
        yield ModelInputs(
            None if stored is None else to_network_input(stored[part], size, hardware),
            None if grids is None else torch.from_numpy(grids[part]).to(hardware.device),
        )


@lru_cache(maxsize=2)
def _mapped(cache: ArrayCache, digests: tuple[str, ...]) -> CachedArrays:
    """They stay mapped in this process, for its next run."""
    return cache.get(digests)
