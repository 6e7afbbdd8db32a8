"""What reduces the shortcut on nih + cohen, by probes on DenseNet-121's embeddings.

    python -m benchmarks.papers.shortcuts DATA runs/shortcuts

Each arm is a logistic regression for COVID-19 in 5 × 5 folds by patient. It calls an image at 95%
specificity on the fold's NIH images. Differences are from the default arm, on the same resamplings.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.papers.embedded import embedded
from cxr_ray.cohort.cohort import Cohort
from cxr_ray.cohort.splits import fold_numbers
from cxr_ray.cohort.weighting import site_weights
from cxr_ray.evaluation.bootstrap import BootstrapSamples, Estimate
from cxr_ray.evaluation.class_predictions import ClassPredictions
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.study.settings import SplitSettings

SPLIT = SplitSettings(folds=5, repeats=5)
COHEN, NIH = 0, 1


class Arm(NamedTuple):
    prepare: dict[str, object]
    weighted: bool = False
    cohens_negatives: bool = True


ARMS = {
    "Lung crop (the default)": Arm({}),
    "No crop": Arm({"crop": "none"}),
    "No crop, Cohen's negatives not trained on": Arm({"crop": "none"}, cohens_negatives=False),
    "Crop and CLAHE": Arm({"clahe": True}),
    "Crop and marker removal": Arm({"remove_markers": True}),
    "Crop, CLAHE and marker removal": Arm({"clahe": True, "remove_markers": True}),
    "Crop and source weights": Arm({}, weighted=True),
}


def probe(arm: Arm, cohort: Cohort, embeddings: np.ndarray) -> list[Predictions]:
    labels, sites, runs = cohort.labels_NC[:, 0], cohort.sites_N, []
    embeddings = StandardScaler().fit_transform(embeddings)
    usable = arm.cohens_negatives | (labels == 1) | (sites == NIH)
    for repeat in range(SPLIT.repeats):
        folds = fold_numbers(cohort, SPLIT, repeat)
        for fold in range(SPLIT.folds):
            train, test = (folds != fold) & usable, np.flatnonzero(folds == fold)
            weights = site_weights(labels[train], sites[train]) if arm.weighted else None
            model = LogisticRegression(C=0.01, max_iter=1000)
            model.fit(embeddings[train], labels[train], weights)
            scores = model.decision_function(embeddings[test])[:, None]
            called = scores > np.quantile(scores[sites[test] == NIH], 0.95)
            runs.append(
                Predictions(RunId(repeat, fold, 0), test, cohort.labels_NC[test], scores, called)
            )
    return runs


def main(data: str, runs: str) -> None:
    sources = {name: {"path": f"{data}/{name}", "partial": True} for name in ("nih", "cohen")}
    default = None
    print("| Arm | Pooled AUROC | Within Cohen | Difference | Negatives | Difference | Cases |")
    for name, arm in ARMS.items():
        study = {"sources": sources, "task": {"classes": ["COVID-19"]}, "prepare": arm.prepare}
        prepared, embeddings = embedded(study, Path(runs, "-".join(arm.prepare) or "default"))
        cohort = prepared.cohort
        predictions = probe(arm, cohort, embeddings)
        finding = ClassPredictions(
            predictions, 0, BootstrapSamples.draw(predictions, cohort.groups_N)
        )
        missed, called = finding.error_rates(cohort.sites_N == COHEN)
        within, pooled = finding.auroc(cohort.sites_N), finding.auroc(0 * cohort.sites_N)
        default = default or (within, called)
        cells = [
            f"{Estimate.from_samples(pooled).value:.3f}",
            f"{Estimate.from_samples(within).value:.3f}",
            "{:+.3f} ({:+.3f} to {:+.3f})".format(*Estimate.from_samples(within - default[0])),
            f"{Estimate.from_samples(called).value:.0%}",
            "{:+.0%} ({:+.0%} to {:+.0%})".format(*Estimate.from_samples(called - default[1])),
            f"{1 - Estimate.from_samples(missed).value:.0%}",
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print("In Cohen:", finding.counts(cohort.sites_N == COHEN))


if __name__ == "__main__":
    main(*sys.argv[1:])
