import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from cxr_ray.evaluation.differences import paired_differences
from cxr_ray.evaluation.predictions import Predictions, RunId

COUNT = 400
RNG = np.random.default_rng(0)
LABELS = (RNG.random((COUNT, 2)) < 0.4).astype(np.int8)
NOISE = RNG.standard_normal(LABELS.shape)
IMAGES = pd.DataFrame(
    {
        "group": np.arange(COUNT) // 2,
        "site": "x",
        "hospital": None,
        "scanner": None,
        "sex": np.repeat(["F", "M"], COUNT // 2),
    }
    | dict.fromkeys(("age", "view", "severity"))
)


def model(*strengths):
    """A training for each strength of the signal."""
    return [
        Predictions.without_decisions(
            RunId(0, 0, seed), np.arange(COUNT), LABELS, strength * LABELS + NOISE
        )
        for seed, strength in enumerate(strengths)
    ]


def second(first, other, images=IMAGES, **options):
    table = paired_differences({"a": first, "b": other}, images, ["A", "B"], **options)
    return table[table["run"] == "b"].set_index("class")


def test_a_small_paired_gain_is_seen_although_the_two_intervals_overlap():
    row = second(model(1), model(1.1)).loc["mean"]
    expected = roc_auc_score(LABELS, 1.1 * LABELS + NOISE) - roc_auc_score(LABELS, LABELS + NOISE)
    assert row["difference"] == pytest.approx(expected)
    assert (
        0 < row["ci_low"] < expected < row["ci_high"] and row["auroc_low"] < row["auroc"] - expected
    )


def test_the_spread_between_seeds_widens_the_interval():
    steady, wild = (
        second(model(1, 1, 1), model(*s)).loc["mean"] for s in ([1.1] * 3, [0.7, 1.1, 1.6])
    )
    assert wild["ci_low"] < 0 < steady["ci_low"] and wild["trainings"] == 3


def test_a_gain_overall_can_hide_a_loss_in_the_worst_subgroup():
    strength = np.where(IMAGES[["sex"]] == "F", 0.6, 3)
    rows = second(model(1), model(strength))
    assert rows["ci_high"]["worst subgroup"] < 0 < rows["ci_low"]["mean"]
    assert rows["detail"]["worst subgroup"] == "sex: F"


def test_recognising_the_source_is_no_gain_and_an_unproven_class_gets_no_figure():
    site = (LABELS[:, 0] == 1) ^ (np.arange(COUNT) % 5 == 0)
    (plain,) = model(1)
    cheating = plain._replace(scores_NC=plain.scores_NC + 9 * site[:, None])
    rows = second([plain], [cheating], IMAGES.assign(site=site), unproven=["B"])
    assert list(rows.loc["mean", ["difference", "ci_low", "ci_high", "detail"]]) == [0, 0, 0, "A"]
    assert np.isnan(rows["auroc"]["B"])


def test_a_class_with_a_few_patients_gets_no_figure():
    (run,) = model(1)
    run = run._replace(labels_NC=np.column_stack([LABELS[:, 0], np.arange(COUNT) < 8]))
    rows = second([run], [run])
    assert (rows["detail"]["B"], rows["detail"]["mean"]) == ("too few patients", "A")


def test_a_subgroup_is_not_the_worst_for_having_a_hard_class():
    women = (IMAGES["sex"] == "F").to_numpy()
    (run,) = model(np.column_stack([np.where(women, 1.2, 4), np.zeros(COUNT)]))
    run.labels_NC[women, 1] = -1
    rows = second([run], [run])
    assert rows["detail"]["worst subgroup"] == "sex: F"
    assert rows["auroc"]["worst subgroup"] < rows["auroc"]["mean"]
