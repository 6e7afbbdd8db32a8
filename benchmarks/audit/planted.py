"""How many planted shortcuts the audit flags on real films, and whether it raises false alarms.

    python -m benchmarks.audit.planted NIH development
    python -m benchmarks.audit.planted NIH held-out

The films are normal ones of different patients, and their labels are coin flips. A strong shortcut
is on every positive. A weak one is fainter, and is on 85% of the positives and 10% of the
negatives. The model is a ridge regression on a frozen DenseNet-121's features of the whole image,
in a 4 × 4 grid from each stage. It needs no Ray.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from sklearn.linear_model import Ridge

from benchmarks.audit.shortcut_kinds import HALVES, through_jpeg
from cxr_ray import read_image
from cxr_ray.catalog.findings import NORMAL
from cxr_ray.catalog.listing import used_images
from cxr_ray.catalog.task import label_matrix
from cxr_ray.cohort.cohort import Cohort
from cxr_ray.cohort.splits import fold_numbers
from cxr_ray.evaluation.audit import AuditedImages, audit
from cxr_ray.evaluation.bootstrap import BootstrapSamples
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.probes import standardise
from cxr_ray.evaluation.shortcut_features import fit_shortcut_probes
from cxr_ray.imaging.lungs import find_lungs
from cxr_ray.imaging.scaling import to_square
from cxr_ray.imaging.statistics import ImageStatistics, image_statistics
from cxr_ray.stages.catalog import catalog_study, make_cohort
from cxr_ray.study.settings import SplitSettings, Study
from cxr_ray.study.study_file import load_study

FILMS = 400
UNPLANTED_DRAWS = 20
LIFTED = 0.8
SAVED_QUALITY = 92  # Every film is saved again, so that saving is no shortcut itself.
SIZE = 192


def list_nih(folder: Path | str) -> tuple[Study, pd.DataFrame]:
    study, images, *_ = catalog_study(
        load_study({"sources": {"nih": {"path": folder, "partial": True}}})
    )
    return study, used_images(images)


def statistics_of(films: Iterable[np.ndarray]) -> np.ndarray:
    return np.array([image_statistics(film, find_lungs(film)) for film in films])


@torch.inference_mode()
def features_of(network: torch.nn.Module, films: list[np.ndarray]) -> np.ndarray:
    pixels = torch.tensor(np.array([to_square(film, SIZE) for film in films])) / 64 - 2
    rows = []
    for batch in pixels[:, None].expand(-1, 3, -1, -1).split(16):
        grids = [torch.nn.functional.adaptive_avg_pool2d(x, 4).flatten(1) for x in network(batch)]
        rows.append(torch.cat(grids, dim=1))
    return torch.cat(rows).numpy()


def audit_checks(
    images: pd.DataFrame,
    cohort: Cohort,
    classes: list[str],
    statistics_ND: np.ndarray,
    features_ND: np.ndarray | None = None,
) -> pd.DataFrame:
    """The rows of audit.csv, for a model on these features, or for none."""
    folds_N = fold_numbers(cohort, SplitSettings())
    runs = []
    for fold in range(folds_N.max() + 1):
        test = np.flatnonzero(folds_N == fold)
        scores_NC = np.zeros((len(test), len(classes)))
        if features_ND is not None:
            model = Ridge(alpha=features_ND.shape[1])
            model.fit(features_ND[folds_N != fold], cohort.labels_NC[folds_N != fold, 0])
            scores_NC[:, 0] = model.predict(features_ND[test])
        runs.append(
            Predictions.without_decisions(RunId(fold=fold), test, cohort.labels_NC, scores_NC)
        )
    features = fit_shortcut_probes(
        images, cohort, ImageStatistics.from_rows(statistics_ND), folds_N
    )
    tested = AuditedImages(runs, BootstrapSamples.draw(runs, cohort.groups_N))
    return audit(tested, classes, features)[0].checks


def confounded_findings(folder: Path | str) -> list[str]:
    study, images = list_nih(folder)
    statistics_ND = statistics_of(map(read_image, images["path"]))
    checks = audit_checks(images, make_cohort(study, images), list(study.classes), statistics_ND)
    highest = checks[checks["check"].str.contains("_worst_source|attribute:")]
    print(highest.loc[highest.groupby("check")["value"].idxmax(), ["check", "class", "value"]])
    return list(checks.query("confounded")["class"].unique())


def main(folder: str, half: str) -> None:
    _, images = list_nih(folder)
    normal = images[label_matrix(images, [NORMAL])[:, 0] == 1].drop_duplicates("group")
    images = normal.sample(FILMS, random_state=list(HALVES).index(half)).reset_index(drop=True)
    originals = [read_image(path) for path in images["path"]]
    network = timm.create_model("densenet121.tv_in1k", pretrained=True, features_only=True).eval()
    clean = [through_jpeg(film, SAVED_QUALITY) for film in originals]
    clean_statistics, clean_features = statistics_of(clean), features_of(network, clean)
    rng = np.random.default_rng(list(HALVES).index(half))

    def coin_flips() -> Cohort:
        zeros_N = np.zeros(FILMS, int)
        labels_N1 = rng.integers(2, size=(FILMS, 1), dtype=np.int8)
        return Cohort(labels_N1, np.arange(FILMS), zeros_N, zeros_N - 1, zeros_N, zeros_N > 0)

    print("| Shortcut | Strength | Model's AUROC | Flagged by | Beats the probes |")
    print("|---|---|---|---|---|")
    flags_of_lifted = []
    for plant in HALVES[half]:
        for strong in (True, False):
            cohort = coin_flips()
            chances_N = np.where(cohort.labels_NC[:, 0], *((1, 0) if strong else (0.85, 0.1)))
            rows = np.flatnonzero(rng.random(FILMS) < chances_N)
            films = [through_jpeg(plant(originals[n], strong, rng), SAVED_QUALITY) for n in rows]
            statistics_ND, features_ND = clean_statistics.copy(), clean_features.copy()
            statistics_ND[rows], features_ND[rows] = (
                statistics_of(films),
                features_of(network, films),
            )
            checks = audit_checks(images, cohort, ["A"], statistics_ND, standardise(features_ND))
            auroc = checks.set_index("check")["value"]["pooled"]
            flags = checks.query("over_limit")["check"].str.replace(
                "_worst_source|attribute:", "", regex=True
            )
            beats = "yes" if checks["beats_probes"].any() else "no"
            cells = [
                plant.__name__.replace("_", " "),
                "strong" if strong else "weak",
                f"{auroc:.2f}",
            ]
            print(
                f"| {' | '.join(cells)} | {', '.join(flags) or 'nothing'} | {beats} |", flush=True
            )
            if auroc > LIFTED:
                flags_of_lifted.append(not flags.empty)
    print(
        f"Flagged {sum(flags_of_lifted)} of the {len(flags_of_lifted)} with an AUROC over {LIFTED}."
    )

    unplanted = (
        audit_checks(images, coin_flips(), ["A"], clean_statistics) for _ in range(UNPLANTED_DRAWS)
    )
    false_alarms = sum(checks["confounded"].any() for checks in unplanted)
    print(
        f"False alarms on the unplanted films: {false_alarms} in {UNPLANTED_DRAWS} draws of labels."
    )
    print("NIH's real findings that count as confounded:", confounded_findings(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
