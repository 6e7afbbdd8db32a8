"""Split and select: from the cohort to `splits.parquet`."""

from collections.abc import Iterator
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from cxr_ray.cluster.calls import iterate_apart
from cxr_ray.cohort.cohort import Cohort
from cxr_ray.cohort.folds import Fold, Splits, make_folds, splits_table
from cxr_ray.cohort.splits import Role
from cxr_ray.stages.context import Context
from cxr_ray.stages.prepare import Prepared
from cxr_ray.study.settings import Study
from cxr_ray.study.storage import key_of
from cxr_ray.study.store import Shelf

SPLITS = "splits.parquet"


def select(context: Context, prepared: Prepared) -> Splits:
    study, folder = context.study, context.folder
    folds = list(product(range(study.split.repeats), range(study.split.folds_per_repeat)))
    key = key_of(prepared.key, prepared.precision, study.model_dump(include={"split", "select"}))
    if not folder.finished("select", key):
        if study.select.method == "all":
            making = make_folds(prepared.cohort, None, study.split, study.select)
        else:
            arguments = (prepared.cohort, prepared.stock.embeddings, list(prepared.used["digest"]))
            making = iterate_apart(context.cluster, _folds_from_store, *arguments, study)
        made = []
        with context.terminal.bar("Splitting and selecting", len(folds)) as bar:
            for fold in making:
                made.append(fold)
                bar.advance(1)
        folder.files.write_table(SPLITS, splits_table(made, prepared.image_ids))
        folder.finish("select", key, [SPLITS])

    table = folder.files.read_table(SPLITS, ["role", "selected", "discarded"])
    roles = pc.index_in(table["role"], pa.array([role.name for role in Role])).cast(pa.int8())
    columns = (roles, table["selected"], table["discarded"])
    roles_FN, selected_FN, discarded_FN = (c.to_numpy().reshape(len(folds), -1) for c in columns)
    return Splits(folds, roles_FN, selected_FN, discarded_FN, key)


def _folds_from_store(
    cohort: Cohort, embeddings: Shelf, digests: list[str], study: Study
) -> Iterator[Fold]:
    return make_folds(cohort, embeddings.get(digests)[:], study.split, study.select)
