"""Filling the store, through Ray Data, with whatever one study needs and the store lacks."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
import pyarrow as pa

from cxr_ray.cluster.calls import call_in_worker
from cxr_ray.cluster.failures import retry_on_worker_loss
from cxr_ray.imaging.copy_detection import THUMBNAIL_VERSION
from cxr_ray.imaging.decode import DECODER_VERSION
from cxr_ray.imaging.lungs import CROP_VERSION
from cxr_ray.imaging.preprocessing import Preprocessing
from cxr_ray.imaging.statistics import STATISTICS_VERSION
from cxr_ray.learning.schedule import image_size
from cxr_ray.stages.preparing import workers
from cxr_ray.stages.preparing.workers import ImageCache, PretrainedNetwork
from cxr_ray.stages.runner import Context
from cxr_ray.storage.array_cache import ArrayCache
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.hashing import hash_values
from cxr_ray.study.weights import read_weights


class ImagePreparer:
    """`trains` is false in a test of finished models, which also gives their `crop_version`."""

    def __init__(
        self, context: Context, trains: bool = True, crop_version: str = CROP_VERSION
    ) -> None:
        study = context.study
        self.context = context
        self.crop_version = crop_version
        self.preprocessing = Preprocessing(
            **study.prepare.pixel_settings, crop_version=crop_version
        )
        self._trains = trains
        # Selection needs embeddings, and so do a search's probes and the report's nearest images.
        self._embeds = trains and bool(
            study.select.method != "all" or study.tune or study.report.images
        )
        self._network = self.embedder = PretrainedNetwork("network", study.network, context.weights)
        if study.embedder:
            self.embedder = PretrainedNetwork(
                "embedder", study.embedder, read_weights(study.embedder.weights)
            )
        self._precision: str = study.prepare.precision
        self._cache: ImageCache | None = None
        self._verified_shards: set[str] = set()

    def open_cache(self) -> ImageCache:
        """The first call may start a worker, to try the networks before any long work."""
        if self._cache:
            return self._cache
        if self._trains:
            self._try_networks()
        study = self.context.study

        def part(kind: str, *settings: object) -> ArrayCache:
            key = hash_values(DECODER_VERSION, self.crop_version, *settings)
            return ArrayCache(Folder(study.store) / f"{kind}-{key}")

        whole_image = Preprocessing(study.stored_size, crop_version=self.crop_version)
        for_embedding = whole_image if study.prepare.embed == "whole" else self.preprocessing
        embedder = (self.embedder.settings.architecture, self.embedder.weights, self._precision)
        self._cache = ImageCache(
            thumbnails=part("thumbnails", THUMBNAIL_VERSION),
            statistics=part("statistics", STATISTICS_VERSION),
            pixels=part("pixels", self.preprocessing),
            embeddings=part("embeddings", for_embedding, *embedder),
            preprocessing=self.preprocessing,
            embedding_preprocessing=for_embedding,
        )
        return self._cache

    def fill(self, images: pd.DataFrame) -> dict[str, str]:
        """Every image with a `digest` gets a thumbnail, and those not excluded get all the rest.

        Returns why files cannot be decoded, by digest. That is not stored, so that the next study
        tries them again, perhaps with a better decoder.
        """
        cache = self.open_cache()
        files = images.dropna(subset="digest")
        for arrays in (cache.thumbnails, cache.statistics, cache.pixels, cache.embeddings):
            arrays.remove_damaged(set(files["digest"]), self._verified_shards)
        faults: dict[str, str] = {}
        missing = self._missing_work(files)
        if missing.empty:
            return faults
        from cxr_ray.cluster.stream import stream_batches  # Ray Data is slow to import.

        def remaining_batches(is_retry: bool) -> Iterator[list[dict[str, str]]]:
            nonlocal missing
            if is_retry:
                before, missing = missing, self._missing_work(files[~files["digest"].isin(faults)])
                if not missing.equals(before):
                    yield []  # Some work was stored, which counts as progress.
            if missing.empty:
                return
            # A file may have crashed the lost worker, so a retry decodes in a process of its own.
            task = partial(workers.prepare_batch, cache, is_retry)
            actor = workers.EmbeddingActor if missing["embeddings"].any() else None
            rows = pa.Table.from_pandas(missing, preserve_index=False)
            actor_arguments = (cache, self.embedder, self._precision)
            for batch in stream_batches(self.context.cluster, rows, task, actor, actor_arguments):
                if actor:
                    self.context.terminal.note_device("Embedding", batch["hardware"][0].as_py())
                yield batch.select(["digest", "fault"]).to_pylist()

        self.context.folder.has_worked = True
        with self.context.terminal.progress("Preparing images", len(missing)) as bar:
            for rows in retry_on_worker_loss(remaining_batches):
                faults |= {row["digest"]: row["fault"] for row in rows if row["fault"]}
                bar.advance(len(rows))
        return faults

    def _missing_work(self, files: pd.DataFrame) -> pd.DataFrame:
        """A row for each file that lacks something, with a flag for each kind of array."""
        cache = self.open_cache()
        digests = files["digest"]
        is_used = digests.isin(digests[files["excluded"].isna()])
        flags = pd.DataFrame({"thumbnails": ~digests.isin(cache.thumbnails.digests())})
        flags["statistics"] = is_used & ~digests.isin(cache.statistics.digests())
        flags["pixels"] = is_used & ~digests.isin(cache.pixels.digests())
        flags["embeddings"] = is_used & self._embeds & ~digests.isin(cache.embeddings.digests())
        return files[["path", "digest"]].join(flags)[flags.any(axis=1)].drop_duplicates("digest")

    def _try_networks(self) -> None:
        """A worker checks the networks, and says which precision `auto` is on its hardware."""
        study = self.context.study
        first_size = image_size(study.recipe.phases[-1], 0, study.train.size)
        trials = [(self._network, [study.train.size, first_size])]
        if study.embedder:
            trials.append((self.embedder, [study.stored_size]))
        trials = [
            (network, sizes) for network, sizes in trials if not network.settings.is_known_to_work
        ]
        if trials or (self._embeds and self._precision == "auto"):
            cluster = self.context.cluster
            with self.context.terminal.timed("Trying the network"):
                arguments = (trials, self._precision, cluster.device())
                self._precision = call_in_worker(cluster, workers.try_networks, *arguments)
