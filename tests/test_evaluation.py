import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from cxr_ray.evaluation import thresholds
from cxr_ray.evaluation.bootstrap import BootstrapSamples, bootstrap_weights
from cxr_ray.evaluation.metrics import METRICS, class_metrics
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.summary import summarise
from cxr_ray.evaluation.thresholds import choose_thresholds, decide


def by_sklearn(truth, scores, called):
    false, true, _ = sk.roc_curve(truth, scores, drop_intermediate=False)
    return {
        "auroc": sk.roc_auc_score(truth, scores),
        "average_precision": sk.average_precision_score(truth, scores),
        "precision": sk.precision_score(truth, called, zero_division=0),
        "recall": sk.recall_score(truth, called),
        "specificity": sk.recall_score(~truth, ~called),
        "npv": sk.precision_score(~truth, ~called, zero_division=0),
        "sensitivity_at_90_specificity": true[false <= 0.1].max(),
        "f1": sk.f1_score(truth, called),
        "accuracy": sk.accuracy_score(truth, called),
        "balanced_accuracy": sk.balanced_accuracy_score(truth, called),
    }


def noisy_runs(seed, count=120, folds=3, classes=2):
    rng = np.random.default_rng(seed)
    labels = (rng.random((count, classes)) < 0.4).astype(np.int8)
    scores = labels + rng.standard_normal(labels.shape)
    parts = np.array_split(np.arange(count), folds)
    return [
        Predictions(RunId(0, n, 0), rows, labels[rows], scores[rows], scores[rows] > 0.5)
        for n, rows in enumerate(parts)
    ]


def auroc(runs, groups, classes="AB"):
    metrics = summarise(runs, BootstrapSamples.draw(runs, groups, count=300), classes).metrics
    return metrics[metrics["metric"] == "auroc"].set_index("class")


@given(seed=st.integers(0, 10**6), count=st.integers(2, 80), digits=st.integers(0, 3))
def test_every_metric_of_every_draw_is_scikit_learns_on_the_resampled_images(seed, count, digits):
    rng = np.random.default_rng(seed)
    truth, groups = rng.random(count) < 0.3, rng.integers(12, size=count)
    scores = (truth + rng.standard_normal(count)).round(digits)  # with ties
    weights = bootstrap_weights(12, 2, seed)
    values = class_metrics(truth, scores, scores > 0.8, groups, weights)
    for draw in range(3):
        rows = np.repeat(np.arange(count), weights[groups, draw].astype(int))
        if len(set(truth[rows])) < 2:
            defined = {m for m, v in zip(METRICS, values[:, draw], strict=True) if not np.isnan(v)}
            assert defined == {"recall" if label else "specificity" for label in truth[rows]}
        else:
            expected = by_sklearn(truth[rows], scores[rows], scores[rows] > 0.8)
            np.testing.assert_allclose(values[:, draw], [expected[m] for m in METRICS], atol=1e-6)


def test_a_draw_resamples_groups_once_and_averages_the_folds():
    runs, groups = noisy_runs(0), np.arange(120) // 2
    draws = []
    for weights in bootstrap_weights(60, 300, 0).T:
        folds = [
            sk.roc_auc_score(r.labels_NC[:, 0], r.scores_NC[:, 0], sample_weight=w)
            for r in runs
            for w in [weights[groups[r.rows_N]]]
        ]
        draws.append((np.mean(folds), np.std(folds, ddof=1)))
    expected = [*draws[0], *np.percentile([mean for mean, _ in draws[1:]], [2.5, 97.5])]
    row = auroc(runs, groups).loc["A"]
    assert list(row[["mean", "std", "ci_low", "ci_high"]]) == pytest.approx(expected)


def test_neither_repeats_nor_more_films_are_new_patients():
    runs, groups = noisy_runs(0), np.arange(120)
    once = auroc(runs, groups)[["ci_low", "ci_high"]]
    np.testing.assert_allclose(auroc(runs * 10, groups)[["ci_low", "ci_high"]], once)
    films = [Predictions(r.run_id, *(np.repeat(a, 5, axis=0) for a in r[1:5])) for r in runs]
    np.testing.assert_allclose(auroc(films, groups)[["ci_low", "ci_high"]], once)


def test_the_interval_covers_the_true_auroc_about_95_times_in_100():
    true = 0.76025  # of two unit normals one apart
    rows = [auroc(noisy_runs(seed, 300, classes=1), np.arange(300), "A") for seed in range(100)]
    assert 88 <= sum(row["ci_low"]["A"] < true < row["ci_high"]["A"] for row in rows) <= 99


def test_unknown_labels_are_left_out():
    runs = noisy_runs(0, folds=1)
    runs[0].labels_NC[:50, 0] = -1
    expected = sk.roc_auc_score(runs[0].labels_NC[50:, 0], runs[0].scores_NC[50:, 0])
    assert auroc(runs, np.arange(120))["mean"]["A"] == pytest.approx(expected)


def test_a_fold_that_lacks_a_class_is_undefined_and_the_mean_names_its_classes():
    runs = noisy_runs(0, classes=3)
    runs[0].labels_NC[:, 1] = 0
    for run in runs:
        run.labels_NC[:, 2] = 0
    table = auroc(runs, np.arange(120), "ABC")
    others = [sk.roc_auc_score(run.labels_NC[:, 1], run.scores_NC[:, 1]) for run in runs[1:]]
    assert list(table["runs"]) == [3, 2, 0, 3]
    assert table["mean"]["B"] == pytest.approx(np.mean(others))
    assert table.loc["C", ["mean", "std", "ci_low", "ci_high"]].isna().all()
    assert table["mean"]["mean"] == pytest.approx(table["mean"][["A", "B"]].mean())
    assert table["classes"]["mean"] == "A|B"
    first = summarise(
        runs, BootstrapSamples.draw(runs, np.arange(120), count=9), "ABC"
    ).fold_metrics.query("fold == 0")
    assert first[first["class"] == "B"]["value"].isna().all()
    means = first[first["class"] == "mean"].set_index("metric")["classes"]
    assert (means.pop("specificity"), set(means)) == ("A|C", {"A"})


def test_top_1_accuracy_accepts_a_second_finding():
    labels = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 1], [0, 1, 0]], dtype=np.int8)
    scores = np.eye(3)[[1, 0, 2, 0]]
    run = Predictions(RunId(0, 0, 0), np.arange(4), labels, scores, decide(scores, None, True))
    metrics = summarise(
        [run], BootstrapSamples.draw([run], np.arange(4)), "ABC", multiclass=True
    ).metrics
    assert list(metrics.query("metric == 'top1_accuracy'")["mean"]) == [0.75]


def test_a_threshold_splits_the_gap_or_falls_back_to_the_prevalence():
    labels = np.array([[0, 0], [0, 0], [1, 0], [1, -1], [-1, 0]])
    scores = np.array([[0.1, 0.2, 0.6, 0.9, 0.5]] * 2).T
    assert choose_thresholds(labels, scores, np.array([0.3, 0.07])) == pytest.approx([0.4, 0.07])


def test_many_rare_classes_still_give_the_mean_an_interval():
    (run,) = noisy_runs(0, folds=1, classes=26)
    run.labels_NC[:, 1:] = np.eye(120, 25)
    mean = auroc([run], np.arange(120), "ABCDEFGHIJKLMNOPQRSTUVWXYZ").loc["mean"]
    assert mean["ci_low"] < mean["mean"] < mean["ci_high"]


def test_a_test_set_of_positives_alone_still_has_a_recall():
    (run,) = noisy_runs(0, folds=1, classes=1)
    run.labels_NC[:] = 1
    metrics = summarise([run], BootstrapSamples.draw([run], np.arange(120)), "A").metrics.dropna(
        subset="mean"
    )
    assert set(metrics["metric"]) == {"recall", "sensitivity"}
    assert metrics["mean"].iloc[0] == pytest.approx(run.predicted_NC.mean())


def test_the_roc_curve_is_scikit_learns():
    from sklearn.metrics import roc_curve

    rng = np.random.default_rng(0)
    labels, scores = rng.integers(2, size=200), rng.random(200).round(1)
    expected = roc_curve(labels, scores, drop_intermediate=False)
    np.testing.assert_allclose(thresholds.roc_curve(labels, scores), expected)
