"""What the workers do to fill the store: tasks decode and prepare, and actors embed."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from cxr_ray.cluster.placement import Placement
from cxr_ray.errors import InputError, RunError
from cxr_ray.imaging.decode import decode
from cxr_ray.imaging.frame import frame_features
from cxr_ray.imaging.guarded import decode_guarded
from cxr_ray.imaging.likeness import sketch
from cxr_ray.imaging.limits import UnreadableImage
from cxr_ray.imaging.lungs import find_lungs
from cxr_ray.imaging.preparation import prepare_image
from cxr_ray.imaging.scaling import reduced
from cxr_ray.stages.batches import pixels_column, pixels_of
from cxr_ray.study.digests import content_digest
from cxr_ray.study.places import place
from cxr_ray.study.settings import Network, Prepare
from cxr_ray.study.storage import key_of
from cxr_ray.study.store import Shelf

INVERTED = "-inverted"  # ends the digest of a file that its source says to turn round


@dataclass(frozen=True)
class Stock:
    """A study's shelves. `sketches` notes a file's `fault`, or its `picture` digest and `lungs`."""

    sketches: Shelf
    frames: Shelf
    pixels: Shelf
    embeddings: Shelf
    prepared: Prepare
    embedded: Prepare
    size: int
    architecture: str
    precision: str | None  # None if the study has no network of its own
    guarded: bool = False  # against files that crash the decoder


def prepare_batch(stock: Stock, batch: pa.Table) -> pa.Table:
    """Store what each row needs, and pass on the pixels of those that need an embedding."""
    cv2.setNumThreads(1)
    rows, alike = batch.to_pylist(), stock.embedded.of_pixels == stock.prepared.of_pixels
    stored = [
        row["digest"]
        for row in rows
        if alike and not (row["sketch"] or row["frame"] or row["pixels"])
    ]
    to_embed = dict(zip(stored, stock.pixels.get(stored)[:], strict=True)) if stored else {}
    sketches, frames, pixels = {}, {}, {}
    notes: dict[str, Any] = {}
    for row in rows:
        if (digest := row["digest"]) in to_embed:
            continue
        try:
            image = read_listed(row["path"], digest, row["inverted"], stock.guarded)
        except UnreadableImage as error:
            notes[digest] = {"fault": str(error)}
            continue
        small = reduced(image)
        lungs = find_lungs(small)
        if row["sketch"]:
            sketches[digest] = sketch(small, lungs)
            notes[digest] = {"picture": key_of(image.shape, image), "lungs": lungs.crop}
        if row["frame"]:
            frames[digest] = frame_features(small, lungs)
        if row["pixels"]:
            pixels[digest] = prepare_image(image, lungs, stock.prepared, stock.size)
        if row["embedding"] and alike and row["pixels"]:
            to_embed[digest] = pixels[digest]
        elif row["embedding"]:
            to_embed[digest] = prepare_image(image, lungs, stock.embedded, stock.size)
    for shelf, arrays in ((stock.pixels, pixels), (stock.frames, frames)):
        if arrays:
            shelf.put(list(arrays), np.stack(list(arrays.values())))
    if notes:
        stock.sketches.put(list(sketches), np.array(list(sketches.values()), np.uint8), notes)
    column = pixels_column([to_embed.get(row["digest"]) for row in rows])
    return pa.table({"digest": batch["digest"], "pixels": column})


def read_listed(path: str, digest: str, inverted: bool, guarded: bool = False) -> np.ndarray:
    data = place(path).read_bytes()
    if content_digest(data) != digest.removesuffix(INVERTED):
        raise RunError(f"{path} changed while it was being prepared; run the command again")
    image = decode_guarded(data) if guarded else decode(data)
    return 255 - image if inverted else image


# PyTorch is imported only below, so that the driver and the decoding tasks never load it.


def try_networks(
    networks: dict[str, tuple[Network, bytes | None, list[int]]], precision: str, device: str
) -> tuple[str, str]:
    """Each by its setting, with its weights and its image sizes.

    Gives the hardware's precision, and its description.
    """
    from cxr_ray.learning.densenet import SHAPES
    from cxr_ray.learning.hardware import Hardware
    from cxr_ray.learning.inference import logits
    from cxr_ray.learning.network import pretrained

    hardware = Hardware.detect(precision, device)
    for name, (settings, weights, sizes) in networks.items():
        try:
            network = pretrained(settings.architecture, weights, 1, hardware)
            for size in () if settings.architecture in SHAPES else sizes:
                logits(network, np.zeros((1, size, size), np.uint8), size)
        except InputError as error:
            raise InputError(f"{name}.weights: {settings.weights}: {error}") from None
        except (AssertionError, RuntimeError) as error:
            raise InputError(
                f"{name}: {settings.architecture} fails here or at this size ({error}). "
                "If it takes one size only, set train.size to that, and train.grow_from to 1."
            ) from None
    return hardware.precision, str(hardware)


class Embedder:
    def __init__(self, setup: tuple[Stock, bytes | None], placement: Placement) -> None:
        import torch

        from cxr_ray.learning.hardware import Hardware
        from cxr_ray.learning.network import pretrained

        torch.set_num_threads(placement.threads)
        self.stock, weights = setup
        hardware = Hardware.detect(self.stock.precision or "auto", placement.device)
        self.network = pretrained(self.stock.architecture, weights, 1, hardware)

    def __call__(self, batch: pa.Table) -> pa.Table:
        from cxr_ray.learning.inference import embeddings

        if digests := batch.drop_null()["digest"].to_pylist():
            embeddings_BD = embeddings(self.network, pixels_of(batch), self.stock.size)
            self.stock.embeddings.put(digests, embeddings_BD.numpy())
        return batch.select(["digest"])
