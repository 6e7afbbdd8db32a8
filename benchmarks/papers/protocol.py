"""What the VarPEDIS paper's protocol adds to AUROC, by probes on DenseNet-121's embeddings.

    python -m benchmarks.papers.protocol DATA runs/protocol

The images and the rule are those of results/varpedis-small.yaml. Each of ten seeds selects anew and
draws five folds. A probe needs no validation part, so all arms train on about as many images.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.papers.embedded import embedded
from cxr_ray.cohort.cohort import Cohort
from cxr_ray.cohort.selection import select_training_images
from cxr_ray.cohort.splits import fold_numbers
from cxr_ray.evaluation.bootstrap import (
    BootstrapSamples,
    Estimate,
    bootstrap_weights,
    mean_of_defined,
)
from cxr_ray.evaluation.class_predictions import ClassPredictions
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.probes import embedding_probe_scores, standardise
from cxr_ray.study.settings import SelectSettings, SplitSettings
from cxr_ray.study.study_file import load_study

STUDY = Path(__file__).parents[2] / "results/varpedis-small.yaml"
SEEDS, FOLDS = 10, 5
Parts = Iterator[tuple[np.ndarray, np.ndarray]]  # each fold's training and test rows


def split_first(cohort: Cohort, embeddings: np.ndarray, rule: SelectSettings, seed: int) -> Parts:
    """The rule's sizes shrink by the fifth that the other arms give up to testing."""
    sizes = rule.model_dump(include={"min_bucket", "per_bucket", "keep_all_up_to"})
    rule = rule.model_copy(update={name: n - n // FOLDS for name, n in sizes.items()})
    folds_N, rng = (
        fold_numbers(cohort, SplitSettings(folds=FOLDS), seed),
        np.random.default_rng(seed),
    )
    for fold in range(FOLDS):
        kept_N = select_training_images(cohort, embeddings, folds_N != fold, rule, rng).selected_N
        yield np.flatnonzero(kept_N), np.flatnonzero(folds_N == fold)


def select_first(
    cohort: Cohort, embeddings: np.ndarray, rule: SelectSettings, seed: int, by_image: bool = False
) -> Parts:
    everyone_N, rng = np.ones(len(cohort), dtype=bool), np.random.default_rng(seed)
    rows = np.flatnonzero(
        select_training_images(cohort, embeddings, everyone_N, rule, rng).selected_N
    )
    kept = replace(cohort.subset(rows), groups_N=rows) if by_image else cohort.subset(rows)
    folds_N = fold_numbers(kept, SplitSettings(folds=FOLDS), seed)
    return ((rows[folds_N != fold], rows[folds_N == fold]) for fold in range(FOLDS))


ARMS = {
    "Split by patient, then select": split_first,
    "Select, then split by patient": select_first,
    "Select, then split by image": lambda *given: select_first(*given, by_image=True),
}


def main(data: str, runs: str) -> None:
    study = load_study(STUDY, [f"sources.{name}.path={data}/{name}" for name in ("nih", "cohen")])
    prepared, embeddings = embedded(study.model_dump(), Path(runs))
    cohort, features = prepared.cohort, standardise(embeddings)
    groups_N, labels_NC = cohort.groups_N, cohort.labels_NC
    draws = BootstrapSamples(
        groups_N, bootstrap_weights(groups_N.max() + 1)
    )  # They are the same for every arm.

    def arm(parts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        tested = [
            Predictions.without_decisions(
                RunId(0, n, 0),
                test,
                labels_NC,
                embedding_probe_scores(features, labels_NC, train, test),
            )
            for n, (train, test) in enumerate(parts)
        ]
        findings = (ClassPredictions(tested, column, draws) for column in range(labels_NC.shape[1]))
        return np.array([mean_of_defined(finding.auroc(0 * groups_N)) for finding in findings])

    print("| Arm | Trained on | Tested | Of patients trained on | Mean AUROC | Adds |")
    columns = {}
    for name, make in ARMS.items():
        parts = [
            part for seed in range(SEEDS) for part in make(cohort, embeddings, study.select, seed)
        ]
        columns[name] = arm(parts)
        value, gain = (
            Estimate.from_samples(columns[name] - base)
            for base in (0, next(iter(columns.values())))
        )
        train, test = np.mean([list(map(len, part)) for part in parts], axis=0)
        leak = np.mean([np.isin(groups_N[test], groups_N[train]).mean() for train, test in parts])
        print(
            f"| {name} | {train:.0f} | {test:.0f} | {leak:.0%} | {value.value:.3f} | "
            f"{gain.value:+.3f} ({gain.low:+.3f} to {gain.high:+.3f}) |"
        )
    for name, *values in zip(study.classes, *columns.values(), strict=True):
        print(name, *(f"{values_D[0]:.3f}" for values_D in values))


if __name__ == "__main__":
    main(*sys.argv[1:])
