"""The stage `prepare`: read the files into the store, group copies, and write images.parquet."""

import uuid
from collections.abc import Iterable
from functools import partial

import pandas as pd
import pyarrow as pa

from cxr_ray.catalog.held_out import keep_patients_on_one_side
from cxr_ray.catalog.images_file import hash_columns, images_from_arrow, images_to_arrow
from cxr_ray.catalog.listing import require_files, used_images
from cxr_ray.catalog.pixel_views import exclude_other_views
from cxr_ray.catalog.records import UNREADABLE
from cxr_ray.errors import InputError, RunError, os_error_text
from cxr_ray.finished.models import TrainedModels
from cxr_ray.finished.training_history import TrainingHistory
from cxr_ray.imaging.decode import DECODER_VERSION
from cxr_ray.stages import catalog
from cxr_ray.stages.preparing.grouping import group_duplicates, identify_exposures
from cxr_ray.stages.preparing.preparer import ImagePreparer
from cxr_ray.stages.preparing.unseen import group_and_find_seen
from cxr_ray.stages.preparing.workers import ImageCache, with_display_suffixes
from cxr_ray.stages.runner import Context, Stage, StageOutput, run_stage
from cxr_ray.storage.file_digests import file_digests
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.hashing import hash_values
from cxr_ray.storage.tables import from_parquet, to_parquet
from cxr_ray.study.layout import IMAGES

PREPARE = Stage(
    "prepare",
    version=3,
    settings=("sources", "patient_ids", "task", "prepare", "split.kind", "split.test"),
    reason_to_ask="was made from other images or labels",
)
COLUMNS_FOR_LATER_STAGES = "image_id source site patient group labels ruled_out normal digest"
COLUMNS_FOR_LATER_STAGES += " view age sex severity given_role"


class PreparedImages:
    def __init__(
        self, preparer: ImagePreparer, images: pd.DataFrame, history: TrainingHistory
    ) -> None:
        self.history = history  # what the starting weights, or the models under test, have seen
        self.preparer = preparer
        self.images = images  # all the listed ones
        self.used = used_images(images)  # The rest have this order too.
        self.image_ids = pa.array(self.used["image_id"].to_numpy(object), pa.string())
        self.digests: list[str] = list(self.used["digest"])
        self.cohort = catalog.make_cohort(preparer.context.study, images)
        self._is_cached = False

    def load_cache(self) -> ImageCache:
        """Fill the store again, in case it was emptied or damaged since this stage ran."""
        if not self._is_cached and (faults := self.preparer.fill(self.used)):
            path = self.used.set_index("digest")["path"][min(faults)]
            raise RunError(f"{path} was decoded before, but now: {faults[min(faults)]}")
        self._is_cached = True
        return self.preparer.open_cache()


def prepare(
    context: Context,
    listed: pd.DataFrame,
    models: TrainedModels | None = None,
    other_weights: Iterable[str] = (),
    has_scores: bool = False,
) -> PreparedImages:
    """With `models`, the images are prepared as for those, and what they have seen is left out.

    `other_weights` are the starting weights that a search tries besides the study's own.
    `has_scores` says that the scores come from a file, so that no network is needed.
    """
    history = TrainingHistory()
    if models:
        history.add_models(models)
        preparer = ImagePreparer(
            context, trains=False, crop_version=models.metadata[0]["imaging_version"]
        )
    elif has_scores:
        preparer = ImagePreparer(context, trains=False)
    else:
        history.add_starting_weights(context.study, other_weights)
        preparer = ImagePreparer(context)
    has_test_set = bool(models or context.study.tune) or context.study.split.kind != "all"
    if has_test_set and not context.study.earlier_models_saw_other_patients:
        history.require_known()
    images = _with_file_digests(context, listed)
    table = images_to_arrow(images).drop_columns("box")
    listing_hash = hash_columns(table, table.column_names)
    inputs = [listing_hash, DECODER_VERSION, preparer.crop_version, history.checksums]
    # The decoder's libraries may be better now, which no key can show.
    had_faults = context.folder.published.get(PREPARE.name, {}).get("has_faults", False)
    retry_files = context.folder.update and had_faults
    make = partial(_make, preparer, images, history, is_test_only=bool(models) or has_scores)
    run_stage(context, PREPARE, make, inputs, force=retry_files)
    table = from_parquet(context.folder.read(PREPARE.name, IMAGES))
    return PreparedImages(preparer, images_from_arrow(table), history)


def result_of_images(table: pa.Table) -> str:
    """A hash of all in images.parquet that the splits, the models and the metrics depend on."""
    is_used = table["excluded"].is_null().to_pylist()
    columns = COLUMNS_FOR_LATER_STAGES.split()
    if "seen_by_weights" in table.column_names and any(table["seen_by_weights"].to_pylist()):
        columns.append("seen_by_weights")
    return hash_values(hash_columns(table, columns), is_used)


def _make(
    preparer: ImagePreparer, images: pd.DataFrame, history: TrainingHistory, is_test_only: bool
) -> StageOutput:
    study = preparer.context.study
    require_files(images, study.sources)
    faults = preparer.fill(images)
    images = _exclude_unreadable(images, images["digest"].map(faults))
    require_files(images, study.sources)
    notes_by_digest = preparer.open_cache().thumbnails.notes()
    decoded = pd.DataFrame(
        [notes_by_digest.get(d, {}) for d in images["digest"]],
        columns=["pixel_digest", "box", "is_turned", "is_frontal"],
    )
    boxes = decoded["box"].dropna().map(preparer.preprocessing.box)
    images = images.assign(pixel_digest=decoded["pixel_digest"], box=boxes)
    images["is_upright"] = decoded["is_turned"].ne(True)
    images = exclude_other_views(images, decoded["is_frontal"])

    notes: list[str] = []
    if history.checksums:
        images, reasons, notes = group_and_find_seen(preparer, images, history)
        if is_test_only:
            images["excluded"] = images["excluded"].fillna(reasons)
        else:
            images["seen_by_weights"] = reasons.notna()
    else:
        images = group_duplicates(
            images, identify_exposures(preparer, images), study.split.is_given
        )
    # Copies may have shown that two patients on different sides of the split are one.
    images = keep_patients_on_one_side(study, catalog.restrict_to_task(images, study.task))
    require_usable = catalog.require_testable if is_test_only else catalog.require_trainable
    require_usable(study, images)
    table = images_to_arrow(images)
    details = {"notes": notes, "has_faults": bool(faults)}
    return StageOutput({IMAGES: to_parquet(table)}, result_of_images(table), details)


def _with_file_digests(context: Context, images: pd.DataFrame) -> pd.DataFrame:
    store = Folder(context.study.store)
    try:
        store.create_private()
        test_file = f".{uuid.uuid4().hex}"
        store.write(test_file, b"")
        store.delete(test_file)
    except OSError as error:
        raise InputError(f"store: cannot write to {store.path}: {os_error_text(error)}") from None
    if PREPARE.name not in context.folder.published:
        context.cluster.nodes()  # This reports a path that the nodes cannot see before long work.
    paths = images.loc[images["has_frontal_file"], "path"]
    with context.terminal.progress("Reading files", len(paths)) as bar:
        results = pd.Series(
            file_digests(list(paths), store / "digests", bar.advance), paths.index, object
        )
    errors = results[[isinstance(result, OSError) for result in results]]
    images = images.assign(digest=with_display_suffixes(results.drop(errors.index), images))
    return _exclude_unreadable(images, errors.map(os_error_text))


def _exclude_unreadable(images: pd.DataFrame, causes: pd.Series) -> pd.DataFrame:
    reasons = causes.dropna().map(lambda cause: f"{UNREADABLE}: {cause}").reindex(images.index)
    return images.assign(excluded=images["excluded"].fillna(reasons.astype(object)))
