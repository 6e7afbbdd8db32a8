"""Filling the store with what a study lacks, through Ray Data."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd
import pyarrow as pa

from cxr_ray.cluster.calls import call_in_worker
from cxr_ray.cluster.failures import retry_on_worker_loss
from cxr_ray.imaging.frame import FRAME_VERSION
from cxr_ray.imaging.preparation import IMAGING_VERSION
from cxr_ray.learning.schedule import image_size
from cxr_ray.stages.context import Context
from cxr_ray.stages.preparing.workers import Embedder, Stock, prepare_batch, try_networks
from cxr_ray.stages.survey import recipe_of
from cxr_ray.study.settings import Prepare
from cxr_ray.study.storage import Folder, key_of
from cxr_ray.study.store import Shelf


def open_stock(context: Context, precision: str | None) -> Stock:
    study, store = context.study, Folder(context.study.store)
    whole = Prepare(size=study.prepare.size, crop="none")
    embedded = whole if study.prepare.embed == "whole" else study.prepare
    embedder, weights = context.embedder
    network = [embedder.architecture, key_of(weights), precision]
    return Stock(
        sketches=Shelf.of(store, "sketches", IMAGING_VERSION),
        frames=Shelf.of(store, "frames", IMAGING_VERSION, FRAME_VERSION),
        pixels=Shelf.of(store, "pixels", IMAGING_VERSION, study.prepare.of_pixels),
        embeddings=Shelf.of(store, "embeddings", IMAGING_VERSION, embedded.of_pixels, network),
        prepared=study.prepare,
        embedded=embedded,
        size=study.stored_size,
        architecture=embedder.architecture,
        precision=precision,
    )


def settle_precision(context: Context) -> str:
    """Ask a worker which precision its hardware has, and whether the weights fit the network."""
    study = context.study
    sizes = [study.train.size, image_size(recipe_of(study).phases[-1], 0, study.train.size)]
    networks = {"network": (study.network, context.weights, sizes)}
    if study.embedder:
        networks["embedder"] = (*context.embedder, [study.stored_size])
    with context.terminal.timed("Trying the network"):
        arguments = (networks, study.prepare.precision, context.cluster.device())
        precision, hardware = call_in_worker(context.cluster, try_networks, *arguments)
    if context.needs_embeddings:
        context.terminal.device("Embedding", hardware)
    return precision


def fill(context: Context, stock: Stock, images: pd.DataFrame) -> None:
    """Every image with a `digest` gets a sketch. Those not excluded go on the other shelves too."""
    if (todo := _lacking(context, stock, images)).empty:
        return
    from cxr_ray.cluster.stream import stream_batches

    def rest(after_a_loss: bool) -> Iterator[int]:
        """What was stored is not done again. The cause of a loss may have been a file."""
        nonlocal todo
        if after_a_loss and not todo.equals(todo := _lacking(context, stock, images)):
            yield 0  # some of the work was stored, so the loss does not count against it
        if len(todo):
            rows = pa.Table.from_pandas(todo, preserve_index=False)
            task = partial(prepare_batch, replace(stock, guarded=after_a_loss))
            actor = Embedder if todo["embedding"].any() else None
            setup = stock, context.embedder[1]
            yield from map(len, stream_batches(context.cluster, rows, task, actor, setup))

    with context.terminal.bar("Preparing images", len(todo)) as bar:
        for count in retry_on_worker_loss(rest):
            bar.advance(count)


def _lacking(context: Context, stock: Stock, images: pd.DataFrame) -> pd.DataFrame:
    files = images[images["digest"].notna()]
    digests, notes = files["digest"], stock.sketches.notes()
    faulty = digests.isin({digest for digest, note in notes.items() if "fault" in note})
    wanted = digests.isin(digests[files["excluded"].isna()]) & ~faulty
    needs = pd.DataFrame(
        {
            "sketch": ~digests.isin(set(notes)),
            "frame": wanted & ~digests.isin(stock.frames.digests()),
            "pixels": wanted & ~digests.isin(stock.pixels.digests()),
            "embedding": wanted
            & ~digests.isin(stock.embeddings.digests())
            & context.needs_embeddings,
        }
    )
    todo = files[["path", "digest", "inverted"]].join(needs)[needs.any(axis=1)]
    return todo.drop_duplicates("digest")
