"""The statistics that clinicians ask for, against statsmodels, scikit-learn and simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn import metrics as reference
from statsmodels.stats.proportion import proportion_confint

from benchmarks.audit.coverage import coverage
from cxr_ray.evaluation import precision
from cxr_ray.evaluation.bootstrap import BootstrapSamples
from cxr_ray.evaluation.class_predictions import EXCLUDED, ClassPredictions
from cxr_ray.evaluation.decisions import CELLS, decision_curves, operating_points
from cxr_ray.evaluation.label_review import rank_labels
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.subgroups import subgroup_table
from cxr_ray.evaluation.summary import summarise
from cxr_ray.evaluation.thresholds import cases_needed_for, thresholds_for_targets
from cxr_ray.evaluation.units import Units
from cxr_ray.study.settings import EvaluationSettings

COUNT = 900
GROUPS = np.arange(COUNT) // 3


def one_run(labels, scores, threshold=0.3):
    arrays = (np.arange(len(labels)), labels[:, None].astype(np.int8), scores[:, None])
    return [Predictions.from_thresholds(RunId(), *arrays, [threshold], multiclass=False)]


def figures(runs, groups=GROUPS, **options):
    table = summarise(runs, BootstrapSamples.draw(runs, groups), ["A"], **options).metrics
    return table[table["class"] == "A"].set_index("metric")


@pytest.fixture
def miscalibrated():
    rng = np.random.default_rng(0)
    risks = rng.normal(-1, 1.2, COUNT // 3)[GROUPS]
    labels = (rng.random(COUNT // 3)[GROUPS] < expit(risks)).astype(int)
    return labels, expit(0.5 * risks + 0.3 + rng.normal(0, 0.1, COUNT))


def test_calibration_and_its_intervals_are_those_of_statsmodels(miscalibrated):
    labels, scores = miscalibrated
    ours = figures(one_run(labels, scores))
    by_patient = {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS}, "disp": False}
    fits = {
        "slope": sm.Logit(labels, sm.add_constant(logit(scores))).fit(**by_patient),
        "intercept": sm.Logit(labels, np.ones(COUNT), offset=logit(scores)).fit(**by_patient),
    }
    for name, fit in fits.items():
        row = ours.loc[f"calibration_{name}"]
        assert row["mean"] == pytest.approx(fit.params[-1], abs=1e-4)
        interval = row[["ci_low", "ci_high"]].to_numpy(float)
        np.testing.assert_allclose(interval, fit.conf_int()[-1], atol=0.3 * fit.bse[-1])


def test_scores_that_separate_the_labels_or_are_no_probabilities_have_no_slope(miscalibrated):
    labels, scores = miscalibrated
    separated = figures(one_run(labels, 0.2 + 0.6 * labels))["mean"]
    assert np.isnan(separated["calibration_slope"]) and separated["calibration_intercept"] < 0
    percentages = one_run(labels, 100 * scores)
    assert figures(percentages)["mean"].filter(like="calibration").isna().all()
    assert decision_curves(percentages, BootstrapSamples.draw(percentages, GROUPS), ["A"]).empty


def test_the_operating_point_is_that_of_scikit_learn(miscalibrated):
    labels, scores = miscalibrated
    predicted = scores >= 0.45
    runs = one_run(labels, scores, 0.45)
    point = operating_points(runs, ["A"]).iloc[0]
    assert list(point[CELLS]) == list(reference.confusion_matrix(labels, predicted).ravel())
    assert (point["threshold"], point["prevalence"]) == (0.45, labels.mean())
    ours = figures(runs, prevalence_C=[0.02])["mean"]
    at_two_percent = np.where(labels, 0.02 / labels.mean(), 0.98 / (1 - labels.mean()))
    for name, label in (("ppv", 1), ("npv", 0)):
        for suffix, weights in (("", None), ("_at_prevalence", at_two_percent)):
            wanted = reference.precision_score(
                labels, predicted, pos_label=label, sample_weight=weights
            )
            assert ours[name + suffix] == pytest.approx(wanted)
    assert ours["sensitivity"] == pytest.approx(reference.recall_score(labels, predicted))


def test_finding_all_of_a_few_positives_gives_jeffreys_interval_and_not_a_point():
    labels = np.arange(200) < 20
    row = figures(one_run(labels, 0.1 + 0.8 * labels), np.arange(200)).loc["sensitivity"]
    assert row["mean"] == row["ci_high"] == 1
    assert row["ci_low"] == pytest.approx(
        proportion_confint(20, 20, method="jeffreys")[0], abs=0.03
    )


def test_net_benefit_is_true_positives_less_weighted_false_ones(miscalibrated):
    labels, scores = miscalibrated
    scores = scores.round(2)  # A score that equals a threshold is acted on.
    runs = one_run(np.where(np.arange(COUNT) < 30, -1, labels), scores)
    curve = decision_curves(runs, BootstrapSamples.draw(runs, GROUPS), ["A"]).set_index("threshold")
    for risk in (0.01, 0.4, 0.57, 0.99):
        _, fp, _, tp = reference.confusion_matrix(
            labels[30:], scores[30:] >= risk, normalize="all"
        ).ravel()
        assert curve["net_benefit"][risk] == pytest.approx(tp - fp * risk / (1 - risk))
        prevalence = labels[30:].mean()
        assert curve["treat_all"][risk] == pytest.approx((prevalence - risk) / (1 - risk))


def test_a_gap_is_the_difference_from_the_largest_subgroup():
    rng = np.random.default_rng(0)
    labels = rng.random(COUNT) < 0.4
    is_old = GROUPS % 3 == 0
    scores = expit(np.where(is_old, 0.5, 3) * labels + rng.normal(size=COUNT) - 1)
    runs = one_run(labels, scores, 0.5)
    model = ClassPredictions(runs, 0, BootstrapSamples.draw(runs, GROUPS))
    scanners = pd.DataFrame({"scanner": np.where(is_old, "Old", "Zenith")})
    old, new = subgroup_table(model, scanners, 0 * GROUPS).itertuples()
    aurocs = [reference.roc_auc_score(labels[rows], scores[rows]) for rows in (is_old, ~is_old)]
    assert (old.reference, old.auroc_gap) == ("Zenith", pytest.approx(aurocs[0] - aurocs[1]))
    assert old.auroc_gap_low < old.auroc_gap < old.auroc_gap_high < 0 < old.miss_rate_gap_low
    assert np.isnan(new.auroc_gap)


def test_the_intervals_hold_the_truth_about_95_times_in_100():
    shares = coverage(patients=300, studies=100)
    assert shares.min() >= 0.87 and 0.92 <= shares.mean() <= 0.98, shares


@given(st.lists(st.integers(0, 9), min_size=1, max_size=60), st.floats(0.05, 0.99))
def test_a_threshold_meets_its_target_on_validation_data_even_with_ties(values, target):
    scores = np.array(values, float)[:, None]
    for setting, label in (("sensitivity", 1), ("specificity", 0)):
        settings = EvaluationSettings(**{setting: target})
        (threshold,) = thresholds_for_targets(settings, ["A"], 0 * scores + label, scores, [-1])
        assert ((scores >= threshold) == label).mean() >= target - 1e-9


@pytest.mark.parametrize("positives", [cases_needed_for(0.95), 20, 59, 200])
def test_a_threshold_meets_its_target_on_new_data_on_average(positives):
    scores = np.random.default_rng(0).random((positives, 2000))  # Each column is one study.
    settings = EvaluationSettings(sensitivity=0.95)
    names = ["A"] * 2000
    thresholds = thresholds_for_targets(settings, names, 0 * scores + 1, scores, [0] * 2000)
    assert 0.947 < 1 - np.mean(thresholds) < 0.957


def test_a_case_is_positive_by_any_image_and_negative_only_by_all():
    images = pd.DataFrame(
        {
            "image_id": list("abcdefg"),
            "group": list("ppppqqr"),
            "exam": ["1", "1", None, None, "1", "1", None],
            "date": [None, None, "2020-01-01", "2020-01-01", None, None, None],
        }
    )
    runs = one_run(np.array([1, 0, 0, 0, 0, -1, 0]), np.array([0.9, 0.1, 0.2, 0.2, 0.1, 0.7, 0.3]))
    (exams,) = Units.of_images(images, "exam").join_runs(runs, multiclass=False)
    assert exams.labels_NC.ravel().tolist() == [1, 0, -1, 0]
    np.testing.assert_allclose(exams.scores_NC.ravel(), [0.5, 0.2, 0.4, 0.3])
    assert exams.predicted_NC.ravel().tolist() == [True, False, True, True]
    patients = Units.of_images(images, "patient")
    assert patients.join_runs(runs, multiclass=False)[0].rows_N.tolist() == [0, 4, 6]
    assert patients.common_strata(np.array([0, 0, 0, 1, 1, 1, 0])).tolist() == [EXCLUDED] * 4 + [
        1,
        1,
        0,
    ]


@pytest.mark.parametrize("to_scale", [expit, lambda logits: 50 + 7 * logits])
def test_flipped_labels_lead_the_review_on_any_scale(to_scale):
    rng = np.random.default_rng(0)
    truth = rng.random(COUNT) < 0.3
    is_flipped = rng.random(COUNT) < 0.06
    labels = np.where(np.arange(COUNT) < 9, -1, truth ^ is_flipped)
    runs = one_run(labels, to_scale(6 * truth - 3 + rng.normal(size=COUNT)))
    review = rank_labels(runs * 2, pd.DataFrame({"image_id": range(COUNT)}), ["A"])
    assert list(review["rank"]) == list(range(1, COUNT - 8))
    assert is_flipped[list(review["image_id"][: is_flipped.sum()])].mean() > 0.85


def test_the_expected_widths_are_close_to_real_ones():
    rng = np.random.default_rng(0)
    labels = np.arange(COUNT) < 200
    row = figures(one_run(labels, 1.19 * labels + rng.normal(size=COUNT)), np.arange(COUNT)).loc[
        "auroc"
    ]
    assert precision.auroc_half_width(200, 700) == pytest.approx(
        (row["ci_high"] - row["ci_low"]) / 2, rel=0.2
    )
    low, high = proportion_confint(45, 50, method="wilson")
    assert precision.sensitivity_half_width(50) == pytest.approx((high - low) / 2, abs=1e-4)


def found_positives_in_five_folds(positives, misses=0):
    """A hundred patients, of whom the first few are positive. The very first are missed."""
    labels_N1 = (np.arange(100) < positives).astype(np.int8)[:, None]
    scores_N1 = labels_N1 * (np.arange(100) >= misses)[:, None].astype(float)
    runs = []
    for repeat, fold in np.ndindex(2, 5):
        rows = np.arange(fold, 100, 5)
        arrays = (rows, labels_N1[rows], scores_N1[rows], [0.5])
        runs.append(Predictions.from_thresholds(RunId(repeat, fold, 0), *arrays, multiclass=False))
    return runs, BootstrapSamples.draw(runs, np.arange(100))


@pytest.mark.parametrize("positives", [1, 2, 5])
def test_folds_without_a_positive_do_not_narrow_an_interval(positives):
    runs, samples = found_positives_in_five_folds(positives)
    low, _ = proportion_confint(positives, positives, method="jeffreys")
    wards = pd.DataFrame({"ward": ["east"] * 100})
    subgroup = subgroup_table(ClassPredictions(runs, 0, samples), wards, np.zeros(100, int))
    assert 1 - subgroup["miss_rate_high"][0] < low + 0.05
    metrics = summarise(runs, samples, ["A"]).metrics.set_index(["class", "metric"])
    assert metrics["ci_low"]["A", "sensitivity"] == pytest.approx(low, abs=0.07)


def test_a_subgroups_rate_is_that_of_its_counts():
    runs, samples = found_positives_in_five_folds(6, misses=1)
    wards = pd.DataFrame({"ward": ["east"] * 100})
    subgroup = subgroup_table(ClassPredictions(runs, 0, samples), wards, np.zeros(100, int))
    assert subgroup["miss_rate"][0] == pytest.approx(1 / 6)
