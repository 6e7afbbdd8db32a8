"""Filling the store, through Ray Data, with whatever one study needs and the store lacks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import pandas as pd
import pyarrow as pa

from cxr_ray.cluster.calls import call_in_worker, import_on_idle_workers
from cxr_ray.cluster.failures import retry_on_worker_loss
from cxr_ray.imaging.copy_detection import THUMBNAIL_VERSION
from cxr_ray.imaging.decode import DECODER_VERSION
from cxr_ray.imaging.lungs import CROP_VERSION
from cxr_ray.imaging.preprocessing import Preprocessing
from cxr_ray.imaging.statistics import STATISTICS_VERSION
from cxr_ray.learning.schedule import image_size
from cxr_ray.recipes import MAX_VIEWS
from cxr_ray.stages.preparing import frozen, workers
from cxr_ray.stages.preparing.frozen import FrozenPass, FrozenPassWorker, PretrainedNetwork
from cxr_ray.stages.preparing.workers import ImageCache
from cxr_ray.stages.runner import Context
from cxr_ray.storage.array_cache import ArrayCache
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.hashing import hash_values
from cxr_ray.study.weights import read_weights

FROZEN_VERSION = 1  # Raise it when grid features or activations change, to invalidate them.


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
        # Selection needs embeddings. A search may select, and the report shows nearest images.
        needs_embeddings = study.select.method != "all" or study.tune or study.report.images
        self._has_one_pass_for_all = bool(
            (study.has_probe or study.tune)
            and not study.embedder
            and (study.prepare.embed, study.stored_size) == ("prepared", study.train.size)
            and study.prepare.precision == study.train.precision
        )
        self._embeds = trains and bool(needs_embeddings or self._has_one_pass_for_all)
        self._audits = bool(study.audit.enabled or study.tune)
        self._network = self.embedder = PretrainedNetwork("network", study.network, context.weights)
        if study.embedder:
            self.embedder = PretrainedNetwork(
                "embedder", study.embedder, read_weights(study.embedder.weights)
            )
        self._automatic_precision: str | None = None
        self._cache: ImageCache | None = None
        self._verified_shards: set[str] = set()

    def open_cache(self) -> ImageCache:
        """The first call may start a worker, to try the networks before any long work."""
        if self._cache:
            return self._cache
        if self._trains:
            self._try_networks()
        study = self.context.study
        whole_image = Preprocessing(study.stored_size, crop_version=self.crop_version)
        for_embedding = whole_image if study.prepare.embed == "whole" else self.preprocessing
        precision = self._precision(study.prepare.precision) if self._embeds else None
        embedder = (*self.embedder.identity, precision) if self._trains else ()
        self._cache = ImageCache(
            thumbnails=self._part("thumbnails", THUMBNAIL_VERSION),
            statistics=self._part("statistics", STATISTICS_VERSION),
            pixels=self._part("pixels", self.preprocessing),
            embeddings=self._part("embeddings", for_embedding, *embedder),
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
            actor = FrozenPassWorker if missing["embeddings"].any() else None
            rows = pa.Table.from_pandas(missing, preserve_index=False)
            arguments = (self._embedding_pass(),) if actor else ()
            for batch in stream_batches(self.context.cluster, rows, task, actor, arguments):
                if actor:
                    self.context.terminal.note_device("Embedding", batch["hardware"][0].as_py())
                yield batch.select(["digest", "fault"]).to_pylist()

        self.context.folder.has_worked = True
        with self.context.terminal.progress("Preparing images", len(missing)) as bar:
            for rows in retry_on_worker_loss(remaining_batches):
                faults |= {row["digest"]: row["fault"] for row in rows if row["fault"]}
                bar.advance(len(rows))
        return faults

    @cached_property
    def training_pass(self) -> FrozenPass:
        """All that the study's runs and a search's probes take from the frozen network."""
        study = self.context.study
        precision = self._precision(study.train.precision)
        network = self._network.identity
        key = (FROZEN_VERSION, self.preprocessing, study.train.size, *network, precision)
        # A search's trials fine-tune from the pixels, since they may differ in size and stages.
        stages = 0 if study.tune else study.shared_stages
        views = range(min(study.train.epochs or 0, MAX_VIEWS) if stages else 0)
        return FrozenPass(
            network=self._network,
            precision=precision,
            size=study.train.size,
            grids=self._part("grids", *key) if study.has_probe or study.tune else None,
            shared_stages=stages,
            views={view: self._part("activations", *key, stages, view) for view in views},
        )

    def fill_for_training(self, digests: list[str], training_digests: list[str]) -> None:
        """Store what `training_pass` lacks. Only training images need the augmented views."""
        self._run_pass(self.training_pass.without_augmented_views(), digests)
        self._run_pass(self.training_pass.only_augmented_views(), training_digests)

    def _run_pass(self, plan: FrozenPass, digests: list[str]) -> None:
        missing: set[str] = set()
        for cache in plan.outputs():
            cache.remove_damaged(set(digests), self._verified_shards)
            missing |= set(digests) - cache.digests()
        if not missing:
            return
        from cxr_ray.cluster.stream import stream_numbered_rows  # Ray Data is slow to import.

        in_order = [digest for digest in digests if digest in missing]
        rows = pa.table({"row": range(len(in_order)), "digest": in_order})
        task = partial(workers.add_stored_pixels, self.open_cache().pixels)
        self.context.folder.has_worked = True
        cluster = self.context.cluster
        with self.context.terminal.progress("Running the frozen network", len(rows)) as bar:
            for batch in stream_numbered_rows(cluster, rows, task, FrozenPassWorker, (plan,)):
                bar.advance(len(batch))

    def _embedding_pass(self) -> FrozenPass:
        """If training needs the same network's pass over the same pixels, one pass serves both."""
        study, cache = self.context.study, self.open_cache()
        if self._has_one_pass_for_all:
            return replace(
                self.training_pass.without_augmented_views(), embeddings=cache.embeddings
            )
        return FrozenPass(
            network=self.embedder,
            precision=self._precision(study.prepare.precision),
            size=study.stored_size,
            embeddings=cache.embeddings,
        )

    def _part(self, kind: str, *settings: object) -> ArrayCache:
        key = hash_values(DECODER_VERSION, self.crop_version, *settings)
        return ArrayCache(Folder(self.context.study.store) / f"{kind}-{key}")

    def _precision(self, setting: str) -> str:
        if setting != "auto":
            return setting
        return self._automatic_precision or self._run_trials([])

    def _missing_work(self, files: pd.DataFrame) -> pd.DataFrame:
        """A row for each file that lacks something, with a flag for each kind of array."""
        cache = self.open_cache()
        digests = files["digest"]
        is_used = digests.isin(digests[files["excluded"].isna()])
        flags = pd.DataFrame({"thumbnails": ~digests.isin(cache.thumbnails.digests())})
        flags["statistics"] = is_used & self._audits & ~digests.isin(cache.statistics.digests())
        flags["pixels"] = is_used & ~digests.isin(cache.pixels.digests())
        flags["embeddings"] = is_used & self._embeds & ~digests.isin(cache.embeddings.digests())
        return files[["path", "digest"]].join(flags)[flags.any(axis=1)].drop_duplicates("digest")

    def _try_networks(self) -> None:
        study = self.context.study
        first_sizes = [image_size(phase, 0, study.train.size) for phase in study.recipe.phases]
        trials = [(self._network, sorted({study.train.size, *first_sizes}))]
        if study.embedder:
            trials.append((self.embedder, [study.stored_size]))
        trials = [
            (network, sizes) for network, sizes in trials if not network.settings.is_known_to_work
        ]
        if trials:
            self._run_trials(trials)

    def _run_trials(self, trials: list[tuple[PretrainedNetwork, list[int]]]) -> str:
        """A worker tries these networks, and says which precision `auto` is on its hardware."""
        cluster, study = self.context.cluster, self.context.study
        needs_grids = study.has_probe or bool(study.tune)
        arguments = (trials, study.prepare.precision, cluster.device(), needs_grids)
        with self.context.terminal.timed("Trying the network"):
            if self._embeds or study.has_probe or study.shared_stages:
                # The other workers will soon need PyTorch too, and have nothing to do meanwhile.
                import_on_idle_workers(cluster, frozen.modules_to_run(self._network))
            self._automatic_precision = call_in_worker(cluster, frozen.try_networks, *arguments)
        return self._automatic_precision
