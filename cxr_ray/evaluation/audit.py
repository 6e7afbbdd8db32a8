"""The audit: each class's shortcuts, subgroups and calibration, as three tables."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.cohort.cohort import Cohort
from cxr_ray.evaluation import shortcuts
from cxr_ray.evaluation.bootstrap import BootstrapSamples, Estimate
from cxr_ray.evaluation.class_predictions import ClassPredictions
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.reliability import reliability
from cxr_ray.evaluation.subgroups import subgroup_attributes, subgroup_table, worst_subgroup

AUDIT_FILES = ("audit", "subgroups", "calibration")  # the names of `AuditTables`' fields as files
COLUMNS = ["class", "check", "value", "confounded", "ci_low", "ci_high", "detail", "beats_probes"]
SPLIT_BY_IMAGE = "split by image"
# For each confounded class, its within-site AUROC by run and sample, or None if it may report none.
ConfoundedAurocs = dict[str, np.ndarray | None]


class AuditTables(NamedTuple):
    checks: pd.DataFrame
    subgroups: pd.DataFrame
    calibration: pd.DataFrame

    def unproven_classes(self) -> set[str]:
        """The confounded classes for which the model is not shown to use the lungs."""
        return set(self.checks.query("confounded and not beats_probes")["class"])

    def without_model(self) -> "AuditTables":
        """Only the checks of the probes, which hold even if no model was tested."""
        of_probes = self.checks[
            self.checks["check"].str.startswith(("source", "border", "metadata"))
        ]
        return AuditTables(
            of_probes.assign(beats_probes=False), self.subgroups[:0], self.calibration[:0]
        )


class AuditedImages(NamedTuple):
    runs: Sequence[Predictions]
    samples: BootstrapSamples

    @classmethod
    def for_probes(cls, cohort: Cohort, rows_N: np.ndarray, seed: int) -> "AuditedImages":
        """Images that no model was tested on, so that only the probes have scores for them."""
        no_scores_NC = np.zeros(cohort.labels_NC[rows_N].shape)
        runs = [Predictions.without_decisions(RunId(), rows_N, cohort.labels_NC, no_scores_NC)]
        return cls(runs, BootstrapSamples.draw(runs, cohort.groups_N, seed))

    def of_class(self, column: int) -> ClassPredictions:
        return ClassPredictions(self.runs, column, self.samples)


def audit(
    test: AuditedImages,
    classes: Sequence[str],
    images: pd.DataFrame,
    features: shortcuts.ShortcutFeatures,
    *,
    training: AuditedImages | None = None,
    multiclass: bool = False,
    split_by_image: bool = False,
    on_class: Callable[[], None] = lambda: None,
) -> tuple[AuditTables, ConfoundedAurocs]:
    """Audit every class.

    `training` is for a fixed split, whose test set may lack the shortcut that the model learned.
    After a split by image the model has seen its test patients, so beating a probe proves nothing.
    """
    attributes = subgroup_attributes(images)
    parts = [test, training] if training else [test]
    strongest = [
        shortcuts.strongest_shortcuts([part.of_class(column) for part in parts], features)
        for column in range(len(classes))
    ]
    rows, subgroups, calibration = [], {}, {}
    confounded_aurocs: ConfoundedAurocs = {}
    for column, is_confounded in enumerate(shortcuts.which_are_confounded(strongest, multiclass)):
        name = classes[column]
        model = test.of_class(column)
        aurocs = shortcuts.compare_with_probes(model, features)
        checks = {"source": strongest[column].site}
        checks |= {check: Estimate.from_samples(values_RD) for check, values_RD in aurocs.items()}
        checks["border_worst_source"] = strongest[column].border
        details = {"border_worst_source": strongest[column].border_site}
        details["within_source"] = SPLIT_BY_IMAGE if split_by_image else None
        beats_probes = shortcuts.beats_probes(checks) and not split_by_image
        if is_confounded:
            confounded_aurocs[name] = aurocs["within_source"] if beats_probes else None

        calibration[name], calibration_error, brier_score = reliability(model)
        checks |= {"calibration_error": Estimate(calibration_error), "brier": Estimate(brier_score)}
        # A confounded class's subgroups are judged within sites, or each would repeat the shortcut.
        strata_N = features.sites_N if is_confounded else np.zeros_like(features.sites_N)
        subgroups[name] = subgroup_table(model, attributes, strata_N)
        for figure in ("auroc", "miss_rate"):
            check = f"worst_group_{figure}"
            checks[check], details[check] = worst_subgroup(subgroups[name], figure)
        for check, (value, low, high) in checks.items():
            rows.append(
                [name, check, value, is_confounded, low, high, details.get(check), beats_probes]
            )
        on_class()
    by_class = (
        pd.concat(tables, names=["class"]).reset_index(0) for tables in (subgroups, calibration)
    )
    return AuditTables(pd.DataFrame(rows, columns=COLUMNS), *by_class), confounded_aurocs
