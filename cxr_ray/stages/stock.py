"""Filling the store: Ray Data decodes in tasks and embeds in actors, and both write as they go."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from cxr_ray.cluster.calls import iterate_apart
from cxr_ray.errors import InputError, RunError
from cxr_ray.imaging.decode import DECODER_VERSION, UnreadableImage, decode, to_square
from cxr_ray.stages.context import Context
from cxr_ray.study.digests import content_digest
from cxr_ray.study.settings import Network
from cxr_ray.study.storage import Folder, key_of
from cxr_ray.study.store import Shelf

RETRIES = 2


@dataclass(frozen=True)
class Stock:
    """A study's two shelves. The pixel shelf notes each file's `picture` digest, or its `fault`."""

    pixels: Shelf
    embeddings: Shelf
    size: int
    architecture: str
    precision: str


def open_stock(context: Context, precision: str) -> Stock:
    study, store = context.study, Folder.local(context.study.store)
    preparation = [DECODER_VERSION, study.prepare.model_dump(exclude={"precision"})]
    network = [study.network.architecture, key_of(context.weights), precision]
    return Stock(
        pixels=Shelf.of(store, "pixels", preparation),
        embeddings=Shelf.of(store, "embeddings", preparation, network),
        size=study.stored_size,
        architecture=study.network.architecture,
        precision=precision,
    )


def settle_precision(context: Context) -> str:
    """Ask a worker which precision its hardware has, and whether the weights fit the network."""
    network, wanted = context.study.network, context.study.prepare.precision
    (precision,) = iterate_apart(context.cluster, _try_network, network, context.weights, wanted)
    return precision


def fill(context: Context, stock: Stock, images: pd.DataFrame) -> None:
    """Prepare those of the images, by `path` and `digest`, that the store lacks."""
    for _ in range(RETRIES):
        with suppress(RunError):  # a lost worker; what the others stored is not done again
            return _fill(context, stock, images)
    return _fill(context, stock, images)


def _fill(context: Context, stock: Stock, images: pd.DataFrame) -> None:
    stored, faults = stock.pixels.digests(), stock.pixels.notes().keys()
    done = (stored & stock.embeddings.digests()) | (faults - stored)
    todo = images.loc[~images["digest"].isin(done), ["path", "digest"]].drop_duplicates("digest")
    if todo.empty:
        return
    from cxr_ray.cluster.stream import stream

    rows = pa.Table.from_pandas(
        todo.assign(stored=todo["digest"].isin(stored)), preserve_index=False
    )
    task = partial(_pixels, stock)
    with context.terminal.bar("Preparing images", len(rows)) as bar:
        for count in stream(context.cluster, rows, task, _Embedder, (stock, context.weights)):
            bar.advance(count)


def _try_network(network: Network, weights: bytes | None, precision: str) -> Iterator[str]:
    from cxr_ray.learning.hardware import Hardware
    from cxr_ray.learning.network import pretrained

    hardware = Hardware.detect(precision)
    try:
        pretrained(network.architecture, weights, 1, hardware)
    except InputError as error:
        raise InputError(f"network.weights: {network.weights}: {error}") from None
    yield hardware.precision


def _pixels(stock: Stock, batch: pa.Table) -> pa.Table:
    rows = batch.to_pylist()
    stored = [row["digest"] for row in rows if row["stored"]]
    pixels = dict(zip(stored, stock.pixels.get(stored)[:], strict=True)) if stored else {}
    fresh, notes = {}, {}
    for row in rows:
        if row["stored"]:
            continue
        path, digest = row["path"], row["digest"]
        data = Path(path).read_bytes()
        if content_digest(io.BytesIO(data)) != digest:
            raise RunError(f"{path} changed while it was being prepared; run the command again")
        try:
            image = decode(data)
        except UnreadableImage as error:
            notes[digest] = {"fault": str(error)}
        else:
            fresh[digest] = to_square(image, stock.size)
            notes[digest] = {"picture": key_of(image.shape, image)}
    if notes:
        stock.pixels.put(list(fresh), np.array(list(fresh.values()), dtype=np.uint8), notes)
    pixels |= fresh
    column = [pixels[row["digest"]].tobytes() if row["digest"] in pixels else None for row in rows]
    return pa.table({"digest": batch["digest"], "pixels": pa.array(column, pa.binary())})


class _Embedder:
    def __init__(self, setup: tuple[Stock, bytes | None], threads: int) -> None:
        import torch

        from cxr_ray.learning.hardware import Hardware
        from cxr_ray.learning.network import pretrained

        torch.set_num_threads(threads)
        self.stock, weights = setup
        hardware = Hardware.detect(self.stock.precision)
        self.network = pretrained(self.stock.architecture, weights, 1, hardware)

    def __call__(self, batch: pa.Table) -> pa.Table:
        from cxr_ray.learning.inference import embeddings

        readable, size = batch.drop_null().to_pydict(), self.stock.size
        if readable["digest"]:
            pixels_BHW = np.frombuffer(b"".join(readable["pixels"]), np.uint8).reshape(
                -1, size, size
            )
            embeddings_BD = embeddings(self.network, pixels_BHW, size).numpy()
            self.stock.embeddings.put(readable["digest"], embeddings_BD)
        return batch.select(["digest"])
