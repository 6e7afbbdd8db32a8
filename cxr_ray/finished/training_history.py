"""The images that have influenced a model: in its own training, or in that of its starting weights.

A model's file lists digests of those images. Its run folder, if that is at hand, also has their
patients' ids and their paths, which reveal other images of those patients and changed copies.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from cxr_ray.errors import InputError
from cxr_ray.finished.models import TrainedModels, find_models
from cxr_ray.model_file import is_our_model
from cxr_ray.study.settings import Study
from cxr_ray.study.weights import find_weights, is_path

DIGEST_LENGTH = 12  # That many hexadecimal digits tell millions of images apart.


@dataclass
class TrainingHistory:
    checksums: list[str] = field(default_factory=list)  # of the models added so far
    digests: set[str] = field(default_factory=set)  # from `short_digests`
    studies: list[tuple[Study, pd.DataFrame]] = field(default_factory=list)  # with the images seen
    # The files of models whose images are not all known, such as an old one without its folder.
    unknown_models: list[str] = field(default_factory=list)

    def add_models(self, models: TrainedModels) -> None:
        """Add what these models saw, and what the models before them saw."""
        if models.metadata[0]["checksum"] in self.checksums:
            return
        self.checksums += [metadata["checksum"] for metadata in models.metadata]
        for metadata in models.metadata:
            self.digests.update(metadata.get("seen_digests", "").split())
        in_folder = models.with_run_folder()
        for path, metadata in zip(models.paths, models.metadata, strict=True):
            has_record = "seen_digests" in metadata or in_folder.origin
            if not has_record or metadata.get("has_unknown_ancestor"):
                self.unknown_models.append(path)
        if not in_folder.origin:
            return
        numbers = (re.findall(r"repeat(\d+)-fold(\d+)", path)[-1] for path in in_folder.paths)
        seen = in_folder.origin.images_seen_in_training({(int(r), int(f)) for r, f in numbers})
        self.studies.append((in_folder.origin.study, seen))
        self.digests.update(short_digests(seen))
        self.add_starting_weights(in_folder.origin.study)

    def add_starting_weights(self, study: Study, other_weights: Iterable[str] = ()) -> None:
        """`other_weights` are those that a search tries besides the study's own."""
        own_weights = [network.weights for network in (study.network, study.embedder) if network]
        for weights in filter(_is_our_model, [*own_weights, *other_weights]):
            self.add_models(find_models(weights))

    def require_known(self) -> None:
        if self.unknown_models:
            raise InputError(
                f"{self.unknown_models[0]} does not record all the images that it or its starting "
                "weights were trained on, so this study might test on them. Give a model from an "
                "earlier release by its path inside its run folder. If you know that it saw none "
                "of this study's patients, set `earlier_models_saw_other_patients: true`."
            )

    def contains(self, images: pd.DataFrame) -> pd.Series:
        """Whether each image has the same file or the same pixels as one that was seen."""
        matches = [_shortened(images[name]).isin(self.digests) for name in _digest_columns(images)]
        return pd.concat(matches, axis=1).any(axis=1)


def short_digests(images: pd.DataFrame) -> set[str]:
    """Shortened digests of the images' files and pixels. Neither reveals a patient's id."""
    return {x for name in _digest_columns(images) for x in _shortened(images[name]).dropna()}


def _is_our_model(weights: str) -> bool:
    """False also for a missing file, since an earlier study's starting weights may be gone."""
    try:
        return is_path(weights) and is_our_model(find_weights(weights).read_bytes())
    except (FileNotFoundError, InputError):
        return False


def _digest_columns(images: pd.DataFrame) -> Iterable[str]:
    return images.columns.intersection(["digest", "pixel_digest"])


def _shortened(digests: pd.Series) -> pd.Series:
    return digests.astype("str").str[:DIGEST_LENGTH]
