"""The audit without Ray: on made-up scores, and with its probes on phantoms and real images."""

from itertools import compress

import cv2
import numpy as np
import pandas as pd
import pytest
from conftest import REAL_DATA, checked, needs_real_data
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import brier_score_loss, roc_auc_score

from benchmarks.audit.planted import confounded_findings
from cxr_ray import read_image
from cxr_ray.catalog.listing import used_images
from cxr_ray.cohort.cohort import Cohort
from cxr_ray.cohort.splits import fold_numbers
from cxr_ray.demo.phantoms import FINDINGS, Anatomy, draw_chest
from cxr_ray.evaluation.audit import AuditedImages as Part
from cxr_ray.evaluation.audit import audit
from cxr_ray.evaluation.bootstrap import BootstrapSamples, Estimate
from cxr_ray.evaluation.class_predictions import ClassPredictions
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.shortcut_features import fit_shortcut_probes
from cxr_ray.evaluation.shortcuts import Shortcut, checks_over_limit
from cxr_ray.evaluation.summary import summarise
from cxr_ray.imaging.border import border_features
from cxr_ray.imaging.lungs import find_lungs
from cxr_ray.imaging.markers import lung_field_mask
from cxr_ray.imaging.statistics import ImageStatistics, image_statistics
from cxr_ray.report.cautions import cautions
from cxr_ray.report.tables import metric_table
from cxr_ray.report.verdict import make_verdict
from cxr_ray.stages.catalog import make_cohort
from cxr_ray.study.settings import SplitSettings

COUNT = 600


def audited(labels, scores, images=None, frames=None, groups=None, films=None, **options):
    """The audit's tables, each class's checks, and the metrics."""
    labels, scores = np.column_stack(labels).astype(np.int8), np.column_stack(scores)
    count, classes = len(labels), "ABCD"[: labels.shape[1]]
    blank = {"site": "x", "view": None, "age": np.nan, "sex": None, "severity": None}
    blank |= {"source": "x", "hospital": None, "scanner": None}
    images = pd.DataFrame(blank | (images or {}), index=range(count))
    groups, sites = np.arange(count) if groups is None else groups, pd.factorize(images["site"])[0]
    images["group"] = groups
    cohort = Cohort(labels, groups, sites, np.full(count, -1), sites, groups < 0)
    folds = fold_numbers(cohort, SplitSettings(folds=3))
    runs = [
        Predictions(RunId(0, n, 0), rows, labels[rows], scores[rows], scores[rows] > 0.5)
        for n, rows in enumerate(np.flatnonzero(folds == n) for n in range(3))
    ]
    frames = np.random.default_rng(9).normal(size=(count, 20)) if frames is None else frames
    statistics = ImageStatistics(frames, np.zeros((count, 1)), np.zeros((count, 20, 20)))
    if films is not None:
        statistics = ImageStatistics.from_rows(
            np.array([image_statistics(film, find_lungs(film)) for film in films])
        )
    draws = BootstrapSamples.draw(runs, groups, count=300)
    clues = fit_shortcut_probes(images, cohort, statistics, folds)
    found, confounded = audit(Part(runs, draws), classes, clues, **options)
    metrics = summarise(runs, draws, classes, confounded=confounded).metrics
    return found, found.checks.set_index(["class", "check"]), metrics


def two_hospitals(rng, at_the_other=0.03):
    """A is common at one hospital and rare at the other. B is the same at both."""
    special = np.arange(COUNT) < 200
    first, second = (
        rng.random(COUNT) < np.where(special, 0.7, at_the_other),
        rng.random(COUNT) < 0.3,
    )
    return special, first, second, {"site": np.where(special, "special", "general")}


@settings(max_examples=25)
@given(seed=st.integers(0, 10**6))
def test_within_source_auroc_counts_exactly_the_pairs_from_one_source(seed):
    rng = np.random.default_rng(seed)
    labels, sites, groups = (
        rng.integers(-1, 2, (60, 1)),
        rng.integers(3, size=60),
        rng.integers(30, size=60),
    )
    scores = rng.random((60, 1)).round(1)
    runs = [Predictions(RunId(0, 0, 0), np.arange(60), labels, scores, scores > 0.5)]
    draws = BootstrapSamples.draw(runs, groups, count=2)
    for draw_, found in enumerate(ClassPredictions(runs, 0, draws).auroc(sites)[0]):
        weights = draws.weights_GD[draws.groups_N, draw_]
        pairs = (
            (labels == 1) * (labels == 0).T * (sites[:, None] == sites) * np.outer(weights, weights)
        )
        right = (scores > scores.T) + (scores == scores.T) / 2
        assert found == pytest.approx((pairs * right).sum() / pairs.sum())


def test_a_model_that_knows_only_the_hospital_gets_no_figure():
    rng = np.random.default_rng(0)
    special, first, second, images = two_hospitals(rng)
    scores = [special + rng.normal(0, 0.1, COUNT), second + rng.normal(0, 0.5, COUNT)]
    found, checks, metrics = audited([first, second], scores, images)
    assert checks["confounded"].groupby("class").all().to_dict() == {"A": True, "B": False}
    assert min(checks["value"]["A"][["source", "metadata", "pooled"]]) > 0.85
    assert checks["value"]["A", "within_source"] == pytest.approx(0.5, abs=0.1)

    rows = metrics.set_index(["class", "metric"])
    assert all(name.endswith("_pooled") for name in rows.loc["A"].dropna(subset="mean").index)
    assert "not shown to use the lungs" in rows["note"]["A", "auroc"]
    assert rows["mean"]["A", "auroc_pooled"] == pytest.approx(checks["value"]["A", "pooled"])
    assert (rows["mean"]["mean", "auroc"], rows["classes"]["mean", "auroc"]) == (
        rows["mean"]["B", "auroc"],
        "B",
    )
    assert rows["classes"]["mean", "auroc_pooled"] == "A|B"
    assert "0." not in " ".join(metric_table(metrics, "auroc").loc["A"])
    assert make_verdict(metrics, found).headline == "The model is not shown to use the lungs for A."
    assert found.subgroups[found.subgroups["class"] == "A"]["auroc"].max() < 0.7


def test_a_model_that_beats_both_probes_leads_with_its_within_source_figure():
    rng = np.random.default_rng(1)
    special, first, _, images = two_hospitals(rng)
    scores = 5 * special + first + rng.normal(0, 0.8, COUNT)
    found, checks, metrics = audited([first], [scores], images)
    auroc = metrics[metrics["metric"] == "auroc"]
    within = checks.loc["A", "within_source"]
    assert list(auroc["mean"]) == pytest.approx([within["value"]] * 2)
    assert list(auroc["ci_low"]) == pytest.approx([within["ci_low"]] * 2)
    assert 0.7 < within["value"] < checks["value"]["A", "pooled"] - 0.05
    assert "Use that figure" in make_verdict(metrics, found).points[0]


@pytest.mark.parametrize("clue", ["view", "frame"])
def test_a_model_no_better_than_a_probe_within_the_source_gets_no_figure(clue):
    rng = np.random.default_rng(2)
    special, first, _, images = two_hospitals(rng, at_the_other=0)
    hint = first ^ (rng.random(COUNT) < 0.2)
    images |= {"view": np.where(hint, "AP", "PA")} if clue == "view" else {}
    frames = np.column_stack([hint * (clue == "frame"), rng.normal(size=COUNT)])
    _, checks, metrics = audited(
        [first], [1.0 * special + hint + rng.normal(0, 0.1, COUNT)], images, frames
    )
    assert checks["ci_low"]["A", "within_source"] > 0.6
    assert metrics[metrics["metric"] == "auroc"]["mean"].isna().all()
    if clue == "view":
        assert checks["value"]["A", "within_source_view"] == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize(("patients", "judged"), [(9, False), (10, True)])
def test_a_source_needs_ten_patients_of_each_label_however_many_films(patients, judged):
    groups = np.r_[np.arange(100), 100 + np.arange(90) % patients, 200 + np.arange(300)]
    labels = groups < 100
    images = {"site": np.where(groups < 200, "special", "general")}
    _, checks, metrics = audited([labels], [labels * 1.0], images, groups=groups)
    assert checks["confounded"].all()
    assert (checks["value"]["A", "within_source"] == 1) == judged
    assert metrics[metrics["metric"] == "auroc"]["mean"].notna().all() == judged


def test_a_split_by_image_cannot_show_that_the_lungs_are_used():
    special, first, _, images = two_hospitals(np.random.default_rng(1))
    found, _, metrics = audited([first], [1.0 * special + first], images, split_by_image=True)
    assert metrics[metrics["metric"] == "auroc"]["mean"].isna().all()
    assert "Split by image" in make_verdict(metrics, found).points[0]


def test_a_split_by_image_is_not_said_to_be_behind_probes_that_it_beats():
    labels = np.arange(COUNT) % 3 == 0
    found, _, metrics = audited([labels], [labels * 1.0], split_by_image=True)
    assert "not clearly better" not in " ".join(make_verdict(metrics, found).points)


def test_exclusive_classes_do_not_profit_from_a_confounded_one():
    classes = np.arange(COUNT) % 4
    images = {"site": np.where(classes == 3, "adults", "children")}
    scores = [(classes == 3) == (n == 3) for n in range(4)] + np.random.default_rng(0).normal(
        0, 0.1, (4, COUNT)
    )
    _, checks, metrics = audited(
        [classes == n for n in range(4)], list(scores), images, multiclass=True
    )
    assert checks["value"]["A", "source"] == pytest.approx(2 / 3, abs=0.02)
    assert metrics[metrics["metric"] == "auroc"]["mean"].isna().all()


def test_a_perfect_probe_never_gets_a_calm_verdict():
    few = np.arange(100) < 7
    frames = np.column_stack([few, np.random.default_rng(0).normal(size=100)])
    found, checks, metrics = audited([few], [few * 1.0], frames=frames)
    assert checks["confounded"].all() and make_verdict(metrics, found).alarming
    half = np.arange(100) < 50
    found, _, metrics = audited([half], [half * 1.0], {"view": np.where(half, "AP", "PA")})
    assert make_verdict(metrics, found).headline.startswith("For A, the model does not clearly")


def test_one_patients_free_text_names_no_subgroup():
    labels = np.arange(100) < 50
    severity = ["see record 4711"] * 6 + ["mild"] * 44 + [None] * 50
    found, *_ = audited(
        [labels], [labels * 1.0], {"severity": severity}, groups=np.arange(100).clip(5)
    )
    assert list(found.subgroups.query("attribute == 'severity'")["subgroup"]) == ["mild", "other"]


def test_subgroups_have_their_counts_and_the_worst_is_the_worst_large_one():
    rng = np.random.default_rng(3)
    labels, sex = rng.random(COUNT) < 0.4, rng.choice(["F", "M"], COUNT)
    age = np.where(np.arange(COUNT) < 14, 3, rng.uniform(40, 59, COUNT))
    severity = np.where(labels, rng.integers(19, size=COUNT).astype(str), None)
    scores = np.where(
        age < 18, 1.0 - labels, labels * np.where(sex == "F", 0.55, 1) + rng.normal(0, 0.3, COUNT)
    )
    found, checks, metrics = audited(
        [labels], [scores], {"sex": sex, "age": age, "severity": severity}
    )
    table = found.subgroups.set_index(["attribute", "subgroup"])
    women, row = sex == "F", table.loc["sex", "F"]
    assert (row["positives"], row["negatives"]) == ((labels & women).sum(), (~labels & women).sum())
    assert row["auroc"] == pytest.approx(roc_auc_score(labels[women], scores[women]), abs=0.02)
    assert row["miss_rate"] == pytest.approx((scores[labels & women] <= 0.5).mean(), abs=0.02)
    assert row["miss_rate_low"] < row["miss_rate"] < row["miss_rate_high"]
    assert table["auroc"]["age", "under 18"] == 0 and not table["judged"]["age", "under 18"]
    assert set(checks["detail"]["A"][["worst_group_auroc", "worst_group_miss_rate"]]) == {"sex: F"}
    assert "(sex: F)" in make_verdict(metrics, found).points[-1]
    bands = table.loc["severity"]
    assert [int(name.split("–")[0]) for name in bands.index] == sorted(
        int(name.split("–")[0]) for name in bands.index
    )
    assert len(bands) == 3 and bands["positives"].sum() == labels.sum()
    assert (bands["negatives"] == (~labels).sum()).all()


def test_calibration_error_is_small_only_for_true_probabilities():
    rng = np.random.default_rng(4)
    truth = rng.random(5000)
    labels = rng.random(5000) < truth
    found, checks, _ = audited([labels, labels], [truth, truth**3])
    assert checks["value"]["A", "calibration_error"] < 0.03
    assert checks["value"]["B", "calibration_error"] == pytest.approx(0.25, abs=0.02)
    assert checks["value"]["B", "brier"] == pytest.approx(brier_score_loss(labels, truth**3))
    assert set(found.calibration.groupby("class")["predictions"].sum()) == {5000}


def test_the_frame_holds_nothing_of_the_lungs():
    rng = np.random.default_rng(0)
    film = draw_chest(Anatomy.random(rng), [], rng, 160)
    lungs = find_lungs(film)._replace(boxes_24=np.array([[0, 0, 0.45, 0.97], [0.55, 0.02, 1, 1]]))
    changed = np.where(
        lung_field_mask(lungs.separate_boxes(0), film.shape),
        rng.integers(256, size=film.shape),
        film,
    )
    assert lungs.is_chest and np.isfinite(border_features(film, lungs)).all()
    np.testing.assert_array_equal(
        border_features(changed.astype(np.uint8), lungs), border_features(film, lungs)
    )


@pytest.mark.parametrize("mark", [None, "square", "letter"])
def test_a_corner_mark_in_a_single_source_is_caught(mark):
    rng = np.random.default_rng(5)
    labels, films = np.arange(150) % 3 == 0, []
    for label in labels:
        film = draw_chest(Anatomy.random(rng), ["Effusion"] * int(label), rng, 128)
        if label and mark == "square":
            film[-7:-2, 2:7] = 255
        if label and mark == "letter":
            cv2.putText(film, "R", (int(rng.integers(104, 116)), 20), 0, 0.4, 255)
        films.append(film)
    _, checks, metrics = audited([labels], [labels * 1.0], films=films)
    assert checks["confounded"].all() == (checks["value"]["A", "border"] > 0.9) == bool(mark)
    assert metrics[metrics["metric"] == "auroc"]["mean"].isna().all() == bool(mark)


def normal_films(rng, count=150, size=224):
    return [draw_chest(Anatomy.random(rng), [], rng, size) for _ in range(count)]


@pytest.mark.parametrize("marked_label", [True, False])
@pytest.mark.parametrize(("x", "y", "level"), [(0.5, 0.2, 255), (0.3, 0.4, 255), (0.6, 0.85, 0)])
def test_a_mark_inside_the_image_is_caught_and_its_place_is_given(x, y, level, marked_label):
    rng = np.random.default_rng(6)
    films, labels = normal_films(rng, 80), rng.random(80) < 0.5
    for film in compress(films, labels == marked_label):
        row, column = int(224 * y), int(224 * x)
        film[row - 4 : row + 4, column - 4 : column + 4] = level
    found, checks, metrics = audited([labels], [labels * 1.0], films=films)
    assert checks["over_limit"]["A", "mark_worst_source"]
    left, top, right, bottom, _ = found.mark_boxes().loc["A"]
    assert abs((left + right) / 2 - x) <= 0.1 and abs((top + bottom) / 2 - y) <= 0.1
    assert make_verdict(metrics, found).headline == "The model is not shown to use the lungs for A."
    assert f"{left:.0%} to {right:.0%} of the width" in cautions(found)[0]


def test_drawn_diseases_are_neither_marks_nor_technique():
    rng = np.random.default_rng(7)
    labels = rng.random((4, 240)) < 0.3
    films = [draw_chest(Anatomy.random(rng), np.array(FINDINGS)[has], rng, 224) for has in labels.T]
    found, checks, metrics = audited(list(labels), list(labels * 1.0), films=films)
    assert not checks["confounded"].any() and "hidden source" not in set(
        found.subgroups["attribute"]
    )
    assert not make_verdict(metrics, found).alarming and not cautions(found)


def two_places(rng, count=COUNT):
    """85% of one place's images are positive, and 15% of the other's."""
    is_second = rng.random(count) < 0.5
    return is_second, rng.random(count) < np.where(is_second, 0.85, 0.15)


@pytest.mark.parametrize(("column", "name"), [("scanner", "scanner"), ("attribute:Ward", "Ward")])
@pytest.mark.parametrize("skill", [0, 1.5])
def test_an_attribute_confounds_as_a_source_does_and_the_figure_is_within_it(column, name, skill):
    rng = np.random.default_rng(8)
    is_second, labels = two_places(rng)
    scores = 9 * is_second + skill * labels + rng.normal(size=COUNT)
    found, checks, metrics = audited([labels], [scores], {column: np.where(is_second, "b", "a")})
    values = checks["value"]["A"]
    within = np.mean([roc_auc_score(labels[x], scores[x]) for x in (is_second, ~is_second)])
    assert list(checks["over_limit"]["A"].loc[lambda x: x].index) == [f"attribute:{name}"]
    assert values[f"attribute:{name}"] == pytest.approx(0.85, abs=0.04)
    assert values[f"within:{name}"] == values["within_source"] == pytest.approx(within, abs=0.03)
    reported = metrics.set_index(["class", "metric"])["mean"]["A", "auroc"]
    assert reported == values["within_source"] if skill else np.isnan(reported)
    assert list(found.subgroups.query("attribute == @name")["subgroup"]) == ["a", "b"]
    assert f"{name} alone predicts it" in cautions(found)[0]


def test_a_source_that_no_column_names_is_found_from_the_pixels():
    rng = np.random.default_rng(9)
    is_second, labels = two_places(rng, 200)
    films = normal_films(rng, 200, 128)
    films = [
        cv2.blur(film, (3, 3)) if x else film for film, x in zip(films, is_second, strict=True)
    ]
    found, checks, metrics = audited([labels], [is_second + rng.normal(0, 0.1, 200)], films=films)
    hidden = found.subgroups.query("attribute == 'hidden source'")
    sizes = hidden["positives"] + hidden["negatives"]
    assert sorted(sizes) == sorted([is_second.sum(), (~is_second).sum()])
    assert checks["over_limit"]["A", "attribute:hidden source"]
    assert make_verdict(metrics, found).headline == "The model is not shown to use the lungs for A."


@pytest.mark.parametrize("column", ["site", "scanner"])
def test_many_small_places_and_a_rare_class_raise_no_false_alarm(column):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        labels, places = rng.random(300) < 0.06, rng.integers(20, size=300).astype(str)
        _, checks, _ = audited([labels], [labels * 1.0], {column: places})
        assert not checks["confounded"].any()


def test_a_model_that_reads_a_mark_better_than_the_probe_gets_no_figure_from_that_source():
    rng = np.random.default_rng(10)
    labels = rng.random(COUNT) < 0.5
    is_marked_site = np.arange(COUNT) < 300
    frames = (2.5 * labels * is_marked_site + rng.normal(size=COUNT))[:, None]
    scores = np.where(is_marked_site, 9, 1.5) * labels + rng.normal(size=COUNT)
    _, checks, metrics = audited(
        [labels], [scores], {"site": np.where(is_marked_site, "a", "b")}, frames
    )
    clean = roc_auc_score(labels[~is_marked_site], scores[~is_marked_site])
    assert checks["confounded"].all()
    assert metrics[metrics["metric"] == "auroc"]["mean"].iloc[0] == pytest.approx(clean, abs=0.02)
    marked = is_marked_site
    _, checks, metrics = audited([labels[marked]], [scores[marked]], frames=frames[marked])
    assert checks["value"]["A", "pooled"] > checks["ci_high"]["A", "border"]
    assert metrics[metrics["metric"] == "auroc"]["mean"].isna().all()


@pytest.mark.slow
@needs_real_data
def test_no_real_finding_of_nih_is_confounded():
    assert confounded_findings(REAL_DATA / "nih") == []


@pytest.mark.slow
@needs_real_data
@pytest.mark.parametrize(
    ("other", "finding", "as_one_source", "caught"),
    [
        ("cohen", "COVID-19", False, True),
        ("hannover", "COVID-19", True, True),
        ("kermany", "Child", True, True),
        (None, "Effusion", False, False),
    ],
)
def test_the_real_mixes_are_caught_and_nih_effusion_is_not(other, finding, as_one_source, caught):
    sources = {
        name: {"path": REAL_DATA / name, "partial": True} for name in filter(None, ["nih", other])
    }
    if other == "kermany":
        for name, label in (("nih", "Adult"), ("kermany", "Child")):
            sources[name]["filter"] = {"label": "No Finding", "relabel": label}
    found = checked({"sources": sources, "task": {"classes": [finding], "most_per_class": 300}})
    images = used_images(found.images)
    cohort = make_cohort(found.study, found.images)
    films = map(read_image, images["path"])
    about = {"site": "one" if as_one_source else images["site"]}
    _, checks, _ = audited(
        list(cohort.labels_NC.T),
        [np.zeros(len(images))],
        about,
        groups=cohort.groups_N,
        films=films,
    )
    assert checks["confounded"].all() == caught
    assert (checks["value"]["A", "border"] > 0.85) == caught


def test_a_shortcut_lowers_the_limit_of_other_exclusive_classes_only_within_its_site():
    def technique(auroc, site):
        return {"technique": Shortcut(Estimate(auroc, auroc - 0.05, auroc + 0.05), 0.78, site)}

    classes = [technique(0.9, site=0), technique(0.65, site=0), technique(0.65, site=1)]
    assert checks_over_limit(classes, multiclass=True) == [["technique"], ["technique"], []]
