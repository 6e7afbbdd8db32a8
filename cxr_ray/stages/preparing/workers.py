"""What the workers do to fill the store: they decode and preprocess images."""

from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa

from cxr_ray.errors import RunError
from cxr_ray.finished.batches import to_pixels_column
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


def add_stored_pixels(pixels: ArrayCache, batch: pa.Table) -> pa.Table:
    images = pixels.get(batch["digest"].to_pylist())[:]
    return batch.append_column("pixels", to_pixels_column(list(images)))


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
