"""All the tables that the evaluation makes. Each field has the name of its file."""

from typing import NamedTuple

import pandas as pd

from cxr_ray.evaluation.audit import AuditTables


class Evaluation(NamedTuple):
    metrics: pd.DataFrame
    fold_metrics: pd.DataFrame | None  # A folder of format 1 has it only as CSV.
    audit: AuditTables | None
    # These are None without a test set, and in a folder of an earlier release.
    operating_points: pd.DataFrame | None
    decision_curve: pd.DataFrame | None
    label_review: pd.DataFrame | None
    sites: pd.DataFrame | None  # only after a split by site
