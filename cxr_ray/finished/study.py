"""The settings and tables of a finished run folder, of any format. Nothing here changes a file."""

from collections.abc import Callable, Collection

import pandas as pd

from cxr_ray.catalog.images_file import images_from_arrow
from cxr_ray.errors import InputError
from cxr_ray.evaluation.audit import AUDIT_FILES, AuditTables
from cxr_ray.evaluation.results import Evaluation
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.tables import from_parquet
from cxr_ray.study import layout
from cxr_ray.study.old_formats import stored_study, upgrade_audit, upgrade_run


def typed_table_file(name: str) -> str:
    """Each CSV file of the evaluation has a copy that keeps its types and its unescaped text."""
    return f"{layout.STATE}/{name}.parquet"


def read_evaluation(read: Callable[[str], bytes | None]) -> Evaluation:
    """`read` gives the content of one of the stage's files, or None if it has no such file."""
    tables = {}
    for name in {*Evaluation._fields, *AUDIT_FILES}:
        if data := read(typed_table_file(name)):
            tables[name] = from_parquet(data).to_pandas()
    if "audit" in tables:
        tables["audit"] = upgrade_audit(tables["audit"])
    audit = AuditTables(*map(tables.get, AUDIT_FILES)) if "audit" in tables else None
    return Evaluation(*map(tables.get, Evaluation._fields))._replace(audit=audit)


class FinishedStudy:
    def __init__(self, files: Folder) -> None:
        manifests = layout.read_manifests(files)
        if not {"settings", "train"} <= manifests.keys() or files.size(layout.PUBLISHING):
            raise InputError(f"{files.path} is no finished run folder; `cxr-ray run` finishes one")
        self.files = files
        self.study = stored_study(manifests["settings"])
        self.has_given_scores = manifests["train"].get("given_scores", False)  # by `cxr-ray score`
        self.runs = list(map(upgrade_run, layout.run_manifests(manifests).values()))

    def read(self, stage: str, file: str) -> bytes:
        data = layout.read_output(self.files, stage, file)
        if data is None:
            raise InputError(f"{self.files.path} lacks its {file}; `cxr-ray run` makes it again")
        return data

    def images(self) -> pd.DataFrame:
        return images_from_arrow(from_parquet(self.read("prepare", layout.IMAGES)))

    def evaluation(self) -> Evaluation:
        return read_evaluation(lambda file: layout.read_output(self.files, "evaluate", file))

    def images_seen_in_training(self, folds: Collection[tuple[int, int]]) -> pd.DataFrame:
        """Every listed image of the groups that these folds trained or validated on.

        Each fold is given as its repeat and its number.
        """
        images = self.images()
        columns = ["repeat", "fold", "image_id", "role"]
        splits = from_parquet(self.read("select", layout.SPLITS), columns).to_pandas()
        in_folds = pd.MultiIndex.from_frame(splits[["repeat", "fold"]]).isin(folds)
        seen_ids = splits.loc[in_folds & (splits["role"] != "test"), "image_id"].unique()
        seen_groups = images.loc[images["image_id"].isin(seen_ids), "group"].unique()
        return images[images["group"].isin(seen_groups)]
