"""`cxr-ray curve`: AUROC against the number of patients that a model learns from.

Each point is an ordinary study with `split.train_share`, in a subfolder. All have the same test
sets, and each keeps the patients of the smaller ones.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from cxr_ray import pipeline
from cxr_ray.catalog.listing import used_images
from cxr_ray.cluster.cluster import Cluster
from cxr_ray.cluster.path_check import SharedPaths
from cxr_ray.cohort.cohort import Role
from cxr_ray.cohort.splits import make_folds
from cxr_ray.comparison import compare
from cxr_ray.errors import InputError
from cxr_ray.finished.study import FinishedStudy
from cxr_ray.report.cautions import seen_set_cautions
from cxr_ray.report.learning_curve import curve_table, describe_curve
from cxr_ray.report.terminal import Terminal
from cxr_ray.stages import catalog
from cxr_ray.stages.evaluate import NO_CLEAN_TEST
from cxr_ray.stages.follow_weights import follow_weights
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.paths import PathLike
from cxr_ray.storage.tables import from_parquet, to_csv
from cxr_ray.study.layout import SPLITS
from cxr_ray.study.run_folder import claim_folder
from cxr_ray.study.settings import SelectSettings, Study
from cxr_ray.study.study_file import StudySource, load_study

SHARES = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16)
MIN_PATIENTS = 15  # A smaller share gets no point.
TABLE_FILE = "curve.csv"
PLOT_FILE = "curve.svg"
# In `compare`'s table, `ci_low` and `ci_high` bound the difference. In curve.csv they bound AUROC.
NEW_COLUMN_NAMES = {"auroc_low": "ci_low", "auroc_high": "ci_high"}
NEW_COLUMN_NAMES |= {"ci_low": "difference_low", "ci_high": "difference_high"}
COLUMNS = ["patients", "class", "auroc", "ci_low", "ci_high"]
COLUMNS += ["difference", "difference_low", "difference_high", "detail"]


def curve(
    study: StudySource,
    out: PathLike,
    *,
    overrides: Sequence[str] = (),
    address: str | None = None,
    update: bool = False,
    quiet: bool = False,
) -> pd.DataFrame:
    """Train on all the patients, on half of them and so on, and return the table of curve.csv."""
    terminal = Terminal(quiet)
    given = load_study(study, overrides)
    listed = catalog.catalog_with_notes(given, terminal)
    catalog.require_trainable(listed.study, listed.images)
    shares = _choose_shares(listed)
    with (
        claim_folder(out) as root,
        Cluster(address, given.resources, terminal, SharedPaths()) as cluster,
    ):
        cluster.nodes()  # This starts Ray now, so that all the studies share it.
        folders = []
        for share in shares:
            folders.append(root.path_of(f"share-{share:g}"))
            terminal.note(f"Training on {share:.0%} of the patients, into {folders[-1]}")
            settings = _with_share(given, listed.study, share)
            pipeline.run(settings, folders[-1], address=address, update=update, quiet=True)
        table = compare(folders, quiet=True).rename(columns=NEW_COLUMN_NAMES)
        if table.empty:
            raise InputError(
                "no class can have a curve: each is confounded, or has too few test patients. "
                f"{folders[0]}/report.html has the details."
            )
        table["patients"] = table["run"].map(
            {folder: _count_patients(folder) for folder in folders}
        )
        table = table[table["class"].isin([*listed.study.classes, "mean"])]
        table = table[COLUMNS].sort_values("patients", kind="stable", ignore_index=True)
        if cautions := seen_set_cautions(listed.study, used_images(listed.images)):
            table["note"] = NO_CLEAN_TEST
        from cxr_ray.report.figures import learning_curve_figure  # Matplotlib is slow to import.

        root.write(TABLE_FILE, to_csv(table))
        root.write(PLOT_FILE, learning_curve_figure(table, "No clean test" if cautions else ""))
    terminal.print_table("Patients", curve_table(table))
    terminal.print(
        *cautions, *describe_curve(table), f"Curve: {root.path_of(PLOT_FILE)} and {TABLE_FILE}"
    )
    return table


def _choose_shares(listed: catalog.Catalog) -> list[float]:
    split = listed.study.split
    if split.kind == "all" or split.protocol == "paper" or split.train_share:
        raise InputError(
            "a curve needs a test set and a split by patient, and sets split.train_share itself; "
            "remove the study's `split`, or choose another"
        )
    cohort = catalog.make_cohort(listed.study, listed.images)
    fold = next(make_folds(cohort, None, split, SelectSettings()))
    patients = len(set(cohort.groups_N[fold.roles_N != Role.test]))
    if patients < 2 * MIN_PATIENTS:
        raise InputError(
            f"a curve needs {2 * MIN_PATIENTS} patients outside the test set, and has {patients}"
        )
    return [share for share in SHARES if share * patients >= MIN_PATIENTS]


def _with_share(given: Study, settled: Study, share: float) -> dict[str, Any]:
    """The settings of one point of the curve.

    Only the point with all the patients is audited. A class that fails that audit gets no curve.
    """
    values: dict[str, Any] = follow_weights(given).model_dump() | {
        "split": settled.split.model_dump(),
        "tune": None,
    }
    if share < 1:
        values["split"]["train_share"] = share
        values |= {"audit": {"enabled": False}, "report": {"images": False}, "tracking": {}}
    return values


def _count_patients(folder: str) -> int:
    """The number of patients that an average fold trained or validated on."""
    finished = FinishedStudy(Folder(folder))
    splits = from_parquet(finished.read("select", SPLITS)).to_pandas()
    used = splits[splits["role"].isin([Role.train.name, Role.val.name])]
    groups = used["image_id"].map(finished.images().set_index("image_id")["group"])
    return round(groups.groupby([used["repeat"], used["fold"]]).nunique().mean())
