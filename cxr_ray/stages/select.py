"""Split and select: from the cohort to `splits.parquet`."""

from collections.abc import Iterator
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from cxr_ray.cluster.calls import iterate_in_worker
from cxr_ray.cohort.cohort import Cohort
from cxr_ray.cohort.folds import Fold, Splits, make_folds, splits_table
from cxr_ray.cohort.splits import Role
from cxr_ray.stages.context import Context
from cxr_ray.stages.preparing.stage import Prepared
from cxr_ray.study.folder import SPLITS
from cxr_ray.study.formats import for_key
from cxr_ray.study.settings import Study
from cxr_ray.study.storage import Folder, key_of
from cxr_ray.study.store import Shelf


def select(context: Context, prepared: Prepared) -> Splits:
    study, folder = context.study, context.folder
    settings = for_key(study.model_dump(include={"split", "select"}))
    key = key_of(prepared.key, prepared.precision, settings)
    if not folder.finished("select", key):
        if context.models:
            making = iter([Fold.of_tests(len(prepared.cohort))])
        elif study.select.method == "all":
            making = make_folds(prepared.cohort, None, study.split, study.select)
        else:
            arguments = (prepared.cohort, prepared.stock.embeddings, prepared.digests)
            making = iterate_in_worker(context.cluster, _folds_from_store, *arguments, study)
        made, folds = [], study.split.repeats * study.split.folds_per_repeat
        with context.terminal.bar("Splitting and selecting", folds) as bar:
            for fold in making:
                made.append(fold)
                bar.advance(1)
        folder.files.write_table(SPLITS, splits_table(made, prepared.image_ids))
        folder.finish("select", key, [SPLITS])

    return read_splits(folder.files, study, key)


def read_splits(files: Folder, study: Study, key: str = "") -> Splits:
    folds = list(product(range(study.split.repeats), range(study.split.folds_per_repeat)))
    table = files.read_table(SPLITS, ["role", "selected", "discarded"])
    roles = pc.index_in(table["role"], pa.array([role.name for role in Role])).cast(pa.int8())
    columns = (roles, table["selected"], table["discarded"])
    roles_FN, selected_FN, discarded_FN = (c.to_numpy().reshape(len(folds), -1) for c in columns)
    return Splits(folds, roles_FN, selected_FN, discarded_FN, key)


def _folds_from_store(
    cohort: Cohort, embeddings: Shelf, digests: list[str], study: Study
) -> Iterator[Fold]:
    return make_folds(cohort, embeddings.get(digests)[:], study.split, study.select)
