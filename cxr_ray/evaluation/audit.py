"""The audit: each class's shortcuts, subgroups and calibration, as three tables."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.cohort.cohort import Cohort
from cxr_ray.evaluation import marks, shortcuts
from cxr_ray.evaluation.bootstrap import BootstrapSamples, Estimate
from cxr_ray.evaluation.class_predictions import ClassPredictions
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.reliability import reliability
from cxr_ray.evaluation.shortcut_features import PROBES, ShortcutFeatures
from cxr_ray.evaluation.subgroups import subgroup_table, worst_subgroup
from cxr_ray.evaluation.units import Units
from cxr_ray.imaging.scaling import Box

AUDIT_FILES = ("audit", "subgroups", "calibration")  # the names of `AuditTables`' fields as files
COLUMNS = ["class", "check", "value", "confounded", "ci_low", "ci_high", "detail", "beats_probes"]
COLUMNS += ["over_limit"]
MARK = "mark" + shortcuts.WORST_SOURCE
MARK_BOX = ("mark_left", "mark_top", "mark_right", "mark_bottom")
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

    def mark_boxes(self) -> pd.DataFrame:
        """For each class that a mark predicts, the columns `MARK_BOX` and the mark's `site`."""
        rows = self.checks[self.checks["check"].isin(MARK_BOX)]
        boxes = rows.pivot(index="class", columns="check", values="value").reindex(columns=MARK_BOX)
        return boxes.assign(site=rows.groupby("class")["detail"].first())

    def without_model(self) -> "AuditTables":
        """Only the checks of the probes, which hold even if no model was tested."""
        prefixes = (shortcuts.SOURCE, shortcuts.ATTRIBUTE, *PROBES)
        of_probes = self.checks[self.checks["check"].str.startswith(prefixes)]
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
    features: ShortcutFeatures,
    *,
    training: AuditedImages | None = None,
    units: Units | None = None,
    multiclass: bool = False,
    split_by_image: bool = False,
    on_class: Callable[[], None] = lambda: None,
) -> tuple[AuditTables, ConfoundedAurocs]:
    """Audit every class.

    `training` is for a fixed split, whose test set may lack the shortcut that the model learned.
    After a split by image the model has seen its test patients, so beating a probe proves nothing.
    The probes see single images, so the model is compared with them by image. Its subgroups, its
    calibration and the figure that a confounded class may report are by `units`, if given.
    """
    cases = test._replace(runs=units.join_runs(test.runs, multiclass)) if units else test
    attributes = units.common_attributes(features.subgroups) if units else features.subgroups
    parts = [test, training] if training else [test]
    found = [
        shortcuts.find_shortcuts([part.of_class(column) for part in parts], features)
        for column in range(len(classes))
    ]
    rows, subgroups, calibration = [], {}, {}
    confounded_aurocs: ConfoundedAurocs = {}
    for column, over_limit in enumerate(shortcuts.checks_over_limit(found, multiclass)):
        name = classes[column]
        model = test.of_class(column)
        is_confounded = bool(over_limit)
        matched_N = shortcuts.matched_strata(model, features, over_limit)
        aurocs = shortcuts.compare_with_probes(model, features, matched_N)
        checks = {check: Estimate.from_samples(values_RD) for check, values_RD in aurocs.items()}
        details = {"within_source": SPLIT_BY_IMAGE if split_by_image else None}
        for check, shortcut in found[column].items():
            checks[check] = shortcut.auroc
            details[check] = features.site_names.get(shortcut.site)
        if MARK in over_limit:
            box = _mark_box(parts, column, features, found[column][MARK].site)
            checks |= dict(zip(MARK_BOX, map(Estimate, box), strict=True))
            details |= dict.fromkeys(MARK_BOX, details[MARK])
        lower_ends = {check: estimate.low for check, estimate in checks.items()}
        beats_probes = not shortcuts.unbeaten(lower_ends) and not split_by_image
        if units:
            model = cases.of_class(column)
            matched_N = units.common_strata(matched_N)
        if is_confounded:
            within_site_RD = model.auroc(model.large_strata(matched_N))
            confounded_aurocs[name] = within_site_RD if beats_probes else None

        calibration[name], calibration_error, brier_score = reliability(model)
        checks |= {"calibration_error": Estimate(calibration_error), "brier": Estimate(brier_score)}
        # A confounded class's subgroups count only matched pairs, or they repeat the shortcut.
        strata_N = matched_N if is_confounded else np.zeros_like(matched_N)
        subgroups[name] = subgroup_table(model, attributes, strata_N)
        for figure in ("auroc", "miss_rate"):
            check = f"worst_group_{figure}"
            checks[check], details[check] = worst_subgroup(subgroups[name], figure)
        for check, (value, low, high) in checks.items():
            row = [name, check, value, is_confounded, low, high, details.get(check)]
            rows.append([*row, beats_probes, check in over_limit])
        on_class()
    by_class = (
        pd.concat(tables, names=["class"]).reset_index(0) for tables in (subgroups, calibration)
    )
    return AuditTables(pd.DataFrame(rows, columns=COLUMNS), *by_class), confounded_aurocs


def _mark_box(
    parts: Sequence[AuditedImages], column: int, features: ShortcutFeatures, site: int | None
) -> Box:
    labels_N = np.max([part.of_class(column).labels_N for part in parts], axis=0)
    in_site_N = features.sites_N == site
    return marks.best_window(features.edges_NHW[in_site_N], labels_N[in_site_N]).box
