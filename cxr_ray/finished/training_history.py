"""The images that have influenced a model: in its own training, or in that of its starting weights.

A model's file lists digests of those images. Its run folder, if that is at hand, also has their
patients' ids and their paths, which reveal other images of those patients and changed copies.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from cxr_ray.errors import InputError
from cxr_ray.finished.models import TrainedModels, open_models
from cxr_ray.study.settings import Study

DIGEST_LENGTH = 12  # That many hexadecimal digits tell millions of images apart.


@dataclass
class TrainingHistory:
    checksums: list[str] = field(default_factory=list)  # of the models that it covers
    digests: set[str] = field(default_factory=set)  # from `short_digests`
    studies: list[tuple[Study, pd.DataFrame]] = field(default_factory=list)  # with the images seen
    is_complete: bool = True  # It is not, if an old model file lies outside its run folder.

    def add_models(self, models: TrainedModels) -> None:
        """Add what these models saw, and what the models before them saw."""
        if models.metadata[0]["checksum"] in self.checksums:
            return
        self.checksums += [metadata["checksum"] for metadata in models.metadata]
        for metadata in models.metadata:
            self.digests.update(metadata.get("seen_digests", "").split())
        in_folder = models.with_run_folder()
        if not in_folder.origin:
            self.is_complete &= all("seen_digests" in metadata for metadata in models.metadata)
            return
        numbers = (re.findall(r"repeat(\d+)-fold(\d+)", path)[-1] for path in in_folder.paths)
        seen = in_folder.origin.images_seen_in_training({(int(r), int(f)) for r, f in numbers})
        self.studies.append((in_folder.origin.study, seen))
        self.digests.update(short_digests(seen))
        self.add_starting_weights(in_folder.origin.study)

    def add_starting_weights(self, study: Study) -> None:
        for network in filter(None, (study.network, study.embedder)):
            if network.weights.endswith(".safetensors"):
                try:
                    models = open_models([network.weights])
                except InputError:  # The file is not one of our models, or it has gone.
                    continue
                self.add_models(models)

    def contains(self, images: pd.DataFrame) -> pd.Series:
        """Whether each image has the same file or the same pixels as one that was seen."""
        matches = [_shortened(images[name]).isin(self.digests) for name in _digest_columns(images)]
        return pd.concat(matches, axis=1).any(axis=1)


def short_digests(images: pd.DataFrame) -> set[str]:
    """Those of the images' files and of their pixels. Neither reveals a patient's id."""
    return {x for name in _digest_columns(images) for x in _shortened(images[name]).dropna()}


def _digest_columns(images: pd.DataFrame) -> Iterable[str]:
    return images.columns.intersection(["digest", "pixel_digest"])


def _shortened(digests: pd.Series) -> pd.Series:
    return digests.astype("str").str[:DIGEST_LENGTH]
