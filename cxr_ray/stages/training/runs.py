"""A study's training runs: one for each repeat, fold and seed. Each is stored under its own key."""

from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.cluster.placement import TrainingDemand
from cxr_ray.cohort.cohort import Cohort, Role
from cxr_ray.cohort.redraw import redraw_strata
from cxr_ray.cohort.splits import Fold
from cxr_ray.evaluation.predictions import RunId
from cxr_ray.learning.schedule import Epoch, best_epoch
from cxr_ray.own_code import source_digests
from cxr_ray.stages.preparing.stage import PreparedImages
from cxr_ray.stages.runner import Context, Stage
from cxr_ray.storage.array_cache import ArrayCache
from cxr_ray.storage.folder import Manifest
from cxr_ray.storage.hashing import hash_values
from cxr_ray.study.layout import STATE
from cxr_ray.study.settings import Study

# It follows no stage. Its key has the images themselves, so more seeds or repeats keep old runs.
RUN = Stage(
    "run",
    version=1,
    settings=(
        "task.kind",
        "task.classes",
        "network",
        "train",
        "select.redraw",
        "split.seed",
        "split.protocol",
    ),
    ignored_settings=("train.seeds", "network.weights", "network.trained_on"),
)
# A run's memory on the CPU is PyTorch itself, and what DenseNet-121 keeps for the backward pass.
BASE_MEMORY = 1.2e9
MEMORY_PER_PIXEL = 3000
PROBE_MEMORY = 1.3e9  # at most, for its system of equations and the copies that solving it makes


class TrainingRun(NamedTuple):
    id: RunId
    key: str
    train_rows: np.ndarray
    val_rows: np.ndarray
    test_rows: np.ndarray
    strata_N: np.ndarray | None = None  # for `select.redraw`, as `redraw_strata` gives them

    @property
    def name(self) -> str:
        """Its name in the run folder."""
        return f"runs/{self.key}"

    @property
    def possible_train_rows(self) -> np.ndarray:
        return self.train_rows if self.strata_N is None else np.flatnonzero(self.strata_N >= 0)

    @property
    def model_file(self) -> str:
        return f"models/{self.id}.safetensors"

    @property
    def validation_file(self) -> str:
        """The scores of its validation images, from which any threshold can be chosen."""
        return f"{STATE}/{self.name}.validation.npy"


@dataclass(frozen=True)
class TrainingData:
    """What all the runs of a study have in common. It is sent to each node once."""

    study: Study
    weights: bytes | None
    pixels: ArrayCache
    digests: tuple[str, ...]
    cohort: Cohort
    grids: ArrayCache | None = None  # for a probe
    views: tuple[ArrayCache, ...] = ()  # the shared stages' activations, first of the image itself
    # For a model's record of the images that it saw. A search's trials keep no model, so lack them.
    image_digests: pd.DataFrame | None = None
    inherited_digests: frozenset[str] = frozenset()
    has_unknown_ancestor: bool = False


def common_key(context: Context, prepared: PreparedImages) -> str:
    """A key of all that decides a run's model, except for its fold and its seed."""
    images = (list(prepared.used["pixel_digest"]), prepared.preparer.preprocessing)
    labels_and_sites = (prepared.cohort.labels_NC, prepared.cohort.sites_N)
    return RUN.key(
        context,
        images,
        *labels_and_sites,
        context.weights,
        asdict(context.study.recipe),
        *source_digests(*context.study.own_code.values()),
    )


def plan_runs(study: Study, cohort: Cohort, folds: list[Fold], common: str) -> list[TrainingRun]:
    runs = []
    for fold in folds:
        masks = (fold.selection.selected_N, fold.roles_N == Role.val, fold.roles_N == Role.test)
        train_rows, val_rows, test_rows = map(np.flatnonzero, masks)
        strata_N = None
        if study.select.redraw:
            strata_N = redraw_strata(cohort, fold.roles_N == Role.train, fold.selection)
        for seed in range(study.train.seeds):
            run_id = RunId(fold.repeat, fold.number, seed)
            key = hash_values(common, run_id, fold.roles_N, fold.selection.selected_N)
            runs.append(TrainingRun(run_id, key, train_rows, val_rows, test_rows, strata_N))
    return runs


def training_demand(study: Study) -> TrainingDemand:
    pixels = study.recipe.batch_size * study.train.size**2
    for_network = MEMORY_PER_PIXEL * pixels if study.recipe.phases else 0
    for_probe = PROBE_MEMORY if study.has_probe else 0
    return TrainingDemand(BASE_MEMORY + max(for_network, for_probe), pixels)


def history_table(manifests: dict[RunId, Manifest]) -> pd.DataFrame:
    """The table of history.csv. A probe alone has no epochs, and so no rows."""
    rows = []
    for run_id, manifest in manifests.items():
        epochs = [Epoch(*values) for values in manifest["history"]]
        best = best_epoch(epochs) if epochs else None
        for number, epoch in enumerate(epochs, start=1):
            rows.append(
                {**run_id._asdict(), "epoch": number, **epoch._asdict(), "kept": epoch is best}
            )
    return pd.DataFrame(rows, columns=[*RunId._fields, "epoch", *Epoch._fields, "kept"])
