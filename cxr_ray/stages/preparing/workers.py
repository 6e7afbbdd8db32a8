"""What the workers do to fill the store: tasks decode and preprocess images, and actors embed them.

PyTorch is imported inside the functions that need it, so the driver and the tasks never load it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa

from cxr_ray.cluster.placement import Placement
from cxr_ray.errors import InputError, RunError
from cxr_ray.finished.batches import from_pixels_column, to_pixels_column
from cxr_ray.imaging.copy_detection import lung_thumbnail
from cxr_ray.imaging.decode import decode
from cxr_ray.imaging.file_checks import UnreadableImage
from cxr_ray.imaging.isolated_decoder import decode_isolated
from cxr_ray.imaging.lungs import find_lungs, is_clearly_frontal, turn_upright
from cxr_ray.imaging.preprocessing import Preprocessing
from cxr_ray.imaging.scaling import shrink
from cxr_ray.imaging.sidecar import decode_with_sidecar, read_sidecar
from cxr_ray.imaging.statistics import image_statistics
from cxr_ray.storage.array_cache import ArrayCache
from cxr_ray.storage.hashing import hash_bytes, hash_values
from cxr_ray.storage.paths import as_path
from cxr_ray.study.settings import NetworkSettings

# A file's digest gets these endings if its source says how to show it. They start with a hyphen.
WINDOW_SUFFIX = "-window"  # The `display_digest` of the JSON file beside it follows.
INVERTED_SUFFIX = "-inverted"


@dataclass(frozen=True)
class ImageCache:
    """The parts of the store that one study uses."""

    thumbnails: ArrayCache  # Its notes have each file's `pixel_digest`, `box` and more.
    statistics: ArrayCache
    pixels: ArrayCache
    embeddings: ArrayCache
    preprocessing: Preprocessing
    embedding_preprocessing: Preprocessing


@dataclass(frozen=True)
class PretrainedNetwork:
    setting: str  # `network` or `embedder`, for messages
    settings: NetworkSettings
    weights: bytes | None


def prepare_batch(cache: ImageCache, isolate_decoder: bool, batch: pa.Table) -> pa.Table:
    """Store what each row lacks. It has a flag for each of `cache`'s four kinds of array.

    Returns each row's `digest`, the `fault` of a file that cannot be decoded, and the `pixels` of
    an image that needs an embedding.
    """
    cv2.setNumThreads(1)
    rows = batch.to_pylist()
    embeds_stored_pixels = cache.embedding_preprocessing == cache.preprocessing
    to_embed = {}
    if embeds_stored_pixels:  # A file that needs only its embedding is not decoded again.
        ready = [
            r["digest"] for r in rows if not (r["thumbnails"] or r["statistics"] or r["pixels"])
        ]
        to_embed = dict(zip(ready, cache.pixels.get(ready)[:], strict=True)) if ready else {}
    thumbnails, notes, statistics, pixels, faults = {}, {}, {}, {}, {}
    for row in [row for row in rows if row["digest"] not in to_embed]:
        digest = row["digest"]
        try:
            image = read_listed_file(row["path"], digest, isolate_decoder)
        except UnreadableImage as error:
            faults[digest] = str(error)
            continue
        small = shrink(image)
        lungs = find_lungs(small, cache.preprocessing.crop_version)
        if row["thumbnails"]:
            upright, upright_lungs = turn_upright(small, lungs, cache.preprocessing.crop_version)
            thumbnails[digest] = lung_thumbnail(upright, upright_lungs)
            notes[digest] = {
                "pixel_digest": hash_values(image.shape, image),
                "box": lungs.crop_box(),
                "is_turned": upright is not small,
                "is_frontal": is_clearly_frontal(upright, upright_lungs),
            }
        if row["statistics"]:
            statistics[digest] = image_statistics(image, lungs)
        if row["pixels"]:
            pixels[digest] = cache.preprocessing.apply(image, lungs)
        if row["embeddings"] and row["pixels"] and embeds_stored_pixels:
            to_embed[digest] = pixels[digest]
        elif row["embeddings"]:
            to_embed[digest] = cache.embedding_preprocessing.apply(image, lungs)
    cache.pixels.put(pixels)
    cache.statistics.put(statistics)
    cache.thumbnails.put(thumbnails, notes)
    digests = batch["digest"].to_pylist()
    fault_column = pa.array(list(map(faults.get, digests)), pa.string())
    pixels_column = to_pixels_column(list(map(to_embed.get, digests)))
    return pa.table({"digest": batch["digest"], "fault": fault_column, "pixels": pixels_column})


def with_display_suffixes(digests: pd.Series, images: pd.DataFrame) -> pd.Series:
    rows = images.loc[digests.index]
    windows = rows["window"].map(lambda digest: WINDOW_SUFFIX + digest if digest else "")
    return digests + windows + rows["inverted"].map({True: INVERTED_SUFFIX, False: ""})


def digest_of_content(digest: str) -> str:
    return digest.partition("-")[0]


def read_listed_file(path: str, digest: str, isolate_decoder: bool = False) -> np.ndarray:
    data = as_path(path).read_bytes()
    if hash_bytes(data) != digest_of_content(digest):
        raise RunError(f"{path} changed while it was being prepared; run the command again")
    if WINDOW_SUFFIX in digest:
        image = decode_with_sidecar(
            data, read_sidecar(as_path(path).with_suffix(".json").read_bytes())
        )
    else:
        image = decode_isolated(data) if isolate_decoder else decode(data)
    return 255 - image if digest.endswith(INVERTED_SUFFIX) else image


def try_networks(
    trials: Sequence[tuple[PretrainedNetwork, list[int]]], precision: str, device: str
) -> str:
    """Check that each network takes its weights and its image sizes. Returns the precision."""
    from cxr_ray.learning.classifier import Classifier
    from cxr_ray.learning.densenet import DENSENETS
    from cxr_ray.learning.hardware import Hardware
    from cxr_ray.learning.inference import logits

    hardware = Hardware.detect(precision, device)
    for pretrained, sizes in trials:
        name, settings = pretrained.setting, pretrained.settings
        try:
            network = Classifier(settings.architecture, 1, hardware).load_backbone(
                pretrained.weights
            )
            if settings.architecture not in DENSENETS:  # DenseNet takes any size.
                for size in sizes:
                    logits(network, np.zeros((1, size, size), np.uint8), size)
        except InputError as error:
            raise InputError(f"{name}.weights: {settings.weights}: {error}") from None
        except (AssertionError, RuntimeError) as error:
            raise InputError(
                f"{name}: {settings.architecture} fails here or at this size ({error}). "
                "If it takes one size only, set train.size to that, and train.grow_from to 1."
            ) from None
    return hardware.precision


class EmbeddingActor:
    def __init__(
        self, placement: Placement, cache: ImageCache, embedder: PretrainedNetwork, precision: str
    ) -> None:
        import torch

        from cxr_ray.learning.classifier import Classifier
        from cxr_ray.learning.hardware import Hardware

        torch.set_num_threads(placement.threads)
        self._cache = cache
        self._network = Classifier(
            embedder.settings.architecture, 1, Hardware.detect(precision, placement.device)
        )
        self._network.load_backbone(embedder.weights)

    def __call__(self, batch: pa.Table) -> pa.Table:
        from cxr_ray.learning.inference import embeddings

        if digests := batch.filter(batch["pixels"].is_valid())["digest"].to_pylist():
            size = self._cache.preprocessing.size
            embeddings_BD = embeddings(self._network, from_pixels_column(batch), size).numpy()
            self._cache.embeddings.put(dict(zip(digests, embeddings_BD, strict=True)))
        hardware = pa.repeat(str(self._network.hardware), len(batch))
        return batch.drop_columns("pixels").append_column("hardware", hardware)
