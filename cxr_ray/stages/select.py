"""The stage `select`: split the images into folds, select in each, and write splits.parquet."""

from collections.abc import Iterable, Iterator

from cxr_ray.cluster.calls import iterate_in_worker
from cxr_ray.cohort.cohort import Cohort
from cxr_ray.cohort.splits import Fold, folds_from_arrow, folds_to_arrow, make_folds
from cxr_ray.stages.preparing.stage import PreparedImages
from cxr_ray.stages.runner import Context, Stage, StageOutput, run_stage
from cxr_ray.storage.array_cache import ArrayCache
from cxr_ray.storage.hashing import hash_values
from cxr_ray.storage.tables import from_parquet, to_parquet
from cxr_ray.study.layout import SPLITS
from cxr_ray.study.settings import Study

SELECT = Stage(
    "select",
    version=1,
    settings=("split", "select", "prepare"),
    after=("prepare",),
    reason_to_ask="has other splits than these images and weights now give",
)


def select(context: Context, prepared: PreparedImages) -> list[Fold]:
    study = context.study

    def make() -> StageOutput:
        made = make_folds(prepared.cohort, None, study.split, study.select)
        if study.select.method != "all":  # FAISS runs in a worker of its own.
            arguments = (study, prepared.cohort, prepared.load_cache().embeddings, prepared.digests)
            made = iterate_in_worker(context.cluster, _make_folds_in_worker, *arguments)
        folds = []
        count = study.split.repeats * study.split.folds_per_repeat
        with context.terminal.progress("Splitting and selecting", count) as bar:
            for fold in made:
                folds.append(fold)
                bar.advance()
        return splits_output(folds, prepared)

    run_stage(context, SELECT, make, selection_inputs(study, prepared))
    return read_folds(context, prepared)


def read_folds(context: Context, prepared: PreparedImages) -> list[Fold]:
    return folds_from_arrow(
        from_parquet(context.folder.read(SELECT.name, SPLITS)), len(prepared.cohort)
    )


def selection_inputs(study: Study, prepared: PreparedImages) -> list[object]:
    """What decides the embeddings, besides the settings, if the selection uses them."""
    if study.select.method == "all":
        return []
    embedder = prepared.preparer.embedder
    pixels = (prepared.preparer.crop_version, list(prepared.used["pixel_digest"]))
    return [*embedder.identity, pixels]


def splits_output(folds: list[Fold], prepared: PreparedImages) -> StageOutput:
    table = folds_to_arrow(folds, prepared.image_ids)
    return StageOutput({SPLITS: to_parquet(table)}, result_of_folds(folds))


def result_of_folds(folds: Iterable[Fold]) -> str:
    return hash_values(
        *(mask for fold in folds for mask in (fold.roles_N, fold.selection.selected_N))
    )


def _make_folds_in_worker(
    study: Study, cohort: Cohort, embeddings: ArrayCache, digests: list[str]
) -> Iterator[Fold]:
    return make_folds(cohort, embeddings.get(digests)[:], study.split, study.select)
