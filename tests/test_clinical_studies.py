"""Operating points, units, sites, other models' scores and the learning curve, from end to end."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from conftest import command, save_study, stamps, tiny_study, write_phantoms
from sklearn.metrics import roc_auc_score

import cxr_ray
from cxr_ray.model_file import read_metadata

pytestmark = pytest.mark.usefixtures("one_ray")
SITES = ["East", "North", "West"]
CLASS = "Cardiomegaly"


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    root = tmp_path_factory.mktemp("export")
    write_phantoms(root, patients=150, size=64)
    table = pd.read_csv(root / "labels.csv")
    numbers = table["patient"].str[1:].astype(int)
    visits = table.groupby("patient").cumcount()
    table["hospital"] = np.array(SITES)[(numbers + (visits == 2)) % 3]
    table["accession"] = 10 * numbers + visits // 2
    table["date"] = (2017 + numbers % 4 + visits // 2).astype(str) + "-06-01"
    table["Ward"] = np.where(numbers % 5 < 2, "ICU", "General")
    table.to_csv(root / "labels.csv", index=False)
    return table.assign(
        label=table["labels"].str.contains(CLASS),
        path=f"{root}/" + table["path"],
        table=root / "labels.csv",
    )


@pytest.fixture(scope="module")
def study(export, store):
    train = {"recipe": "probe", "size": 32, "precision": "float32"}
    study = tiny_study(export["table"][0], store, train=train, task={"classes": [CLASS]})
    study["sources"]["ward"]["attributes"] = ["Ward"]
    return study | {"split": {"folds": 2, "val": 0.4}}


@pytest.fixture(scope="module")
def finished(study, tmp_path_factory):
    return cxr_ray.run(study, tmp_path_factory.mktemp("run")).folder


def figures(folder):
    return pd.read_csv(folder / "metrics.csv").set_index(["class", "metric"]).loc[CLASS]["mean"]


def headers(folder):
    return [read_metadata(file.read_bytes()) for file in sorted(folder.glob("models/*"))]


def test_a_new_operating_point_trains_nothing_and_reaches_the_model(finished, study, tmp_path):
    out = shutil.copytree(finished, tmp_path / "run")
    found = {}
    for rule in ("sensitivity: 0.95", "specificity: 0.99", "threshold: 0.4", ""):
        cxr_ray.run(study, out, overrides=[f"evaluation={{{rule}}}"], update=True)
        found[rule[:4]] = cxr_ray.load_model(out).thresholds[CLASS]
        predictions = pd.read_parquet(out / "predictions.parquet")
        stored = np.array([header["thresholds"][0] for header in headers(out)])
        assert (
            predictions["called"] == (predictions["score"] >= stored[predictions["fold"]])
        ).all()
        if rule.startswith("s"):
            assert figures(out)[rule.split(":")[0]] > 0.85
        assert [x["checksum"] for x in headers(out)] == [x["checksum"] for x in headers(finished)]
        assert "Training 2 runs" not in (out / "log.txt").read_text().rpartition("started.")[2]
    assert found["sens"] < found["spec"] and found["thre"] == 0.4
    assert found[""] == cxr_ray.load_model(finished).thresholds[CLASS]
    assert not (out / "previous").exists()


def test_thresholds_that_are_assigned_to_a_model_take_effect(finished, export):
    model = cxr_ray.load_model(finished)
    paths = list(export["path"][:20])
    model.thresholds = {CLASS: 0}
    assert set(model.predict(paths)["called"]) == {CLASS}
    model.thresholds[CLASS] = 1.1
    assert set(model.predict(paths)["called"]) == {""}
    for wrong in ({"Mas": 0.5}, {CLASS: "high"}, 0.5):
        with pytest.raises(cxr_ray.InputError, match="thresholds"):
            model.thresholds = wrong


def test_an_external_test_refuses_to_move_the_thresholds(finished, study, tmp_path):
    with pytest.raises(cxr_ray.InputError, match="keeps the models' thresholds"):
        cxr_ray.evaluate(finished, study, tmp_path, overrides=["evaluation.sensitivity=0.9"])


def test_each_site_is_held_out_and_gets_its_row_and_the_forest_plot(study, tmp_path):
    out = cxr_ray.run(study, tmp_path, overrides=["split={kind: site}"]).folder
    images = pd.read_parquet(out / "images.parquet").set_index("image_id")
    predictions = pd.read_parquet(out / "predictions.parquet").join(images["site"], on="image_id")
    sites = pd.read_csv(out / "sites.csv").set_index(["site", "class", "metric"])
    assert predictions.groupby("fold")["site"].agg(set).tolist() == [{site} for site in SITES]
    for site, rows in predictions.groupby("site"):
        row = sites.loc[site, CLASS, "auroc"]
        assert row["mean"] == pytest.approx(roc_auc_score(rows["label"], rows["score"]))
        assert row["positives"] == rows["label"].sum()
    assert all(site in (out / f"figures/sites-{CLASS}.svg").read_text() for site in SITES)
    assert "visited several sites" in (out / "report.html").read_text()
    before = stamps(out)
    cxr_ray.run(out / "study.yaml", out)
    assert stamps(out) == before and len(cxr_ray.load_model(out / "models").classes) == 1


@pytest.fixture(scope="module")
def vendor(export, tmp_path_factory):
    """Scores from 0 to about 100, for all but the first three images."""
    noise = np.random.default_rng(0).normal(size=len(export))
    scores = export.assign(**{CLASS: 40 + 15 * (export["label"] + noise)})[3:]
    file = tmp_path_factory.mktemp("vendor") / "scores.csv"
    scores[["path", CLASS]].to_csv(file, index=False)
    return file, scores


def test_any_models_scores_get_the_figures_and_stand_beside_ours(vendor, study, finished, tmp_path):
    file, scores = vendor
    overrides = ["evaluation.sensitivity=0.9", "report.images=true"]
    out = cxr_ray.score(file, study, tmp_path, overrides=overrides).folder
    assert figures(out)["auroc"] == pytest.approx(roc_auc_score(scores["label"], scores[CLASS]))
    assert 0.85 < figures(out)["sensitivity"] < 0.96 and np.isnan(figures(out)["calibration_slope"])
    assert {"Ward", "site"} <= set(pd.read_csv(out / "subgroups.csv")["attribute"])
    report = (out / "report.html").read_text()
    assert "3 of the study&#39;s images have no score" in report and "cannot check" in report
    assert "DenseNet" not in report and not (out / "models").exists()

    ours = pd.read_parquet(finished / "predictions.parquet")
    paths = pd.read_parquet(finished / "images.parquet").set_index("image_id")["path"]
    both = ours.join(paths, on="image_id").merge(scores[["path", CLASS, "hospital"]])
    for folders, sign in (([finished, out], 1), ([out, finished], -1)):
        difference = cxr_ray.compare(folders).query("`class` == @CLASS")["difference"].iloc[1]
        wanted = auroc_within_sites(both, CLASS) - auroc_within_sites(both, "score")
        assert difference == pytest.approx(sign * wanted)


def auroc_within_sites(table, column):
    by_fold = []
    for _, fold in table.groupby("fold"):
        sites = [rows for _, rows in fold.groupby("hospital")]
        pairs = [rows["label"].sum() * (1 - rows["label"]).sum() for rows in sites]
        by_fold.append(
            np.average([roc_auc_score(x["label"], x[column]) for x in sites], weights=pairs)
        )
    return np.mean(by_fold)


@pytest.mark.parametrize(("unit", "column"), [("exam", "accession"), ("patient", "patient")])
def test_an_exam_or_a_patient_counts_once(vendor, study, tmp_path, unit, column):
    file, scores = vendor
    out = cxr_ray.score(file, study, tmp_path, overrides=[f"evaluation.unit={unit}"]).folder
    cases = scores.groupby(column).agg({"label": "max", CLASS: "mean"})
    assert figures(out)["auroc"] == pytest.approx(roc_auc_score(cases["label"], cases[CLASS]))
    wards = pd.read_csv(out / "subgroups.csv").query("attribute == 'Ward'")
    assert wards[["positives", "negatives"]].to_numpy().sum() == len(cases)


def test_by_time_a_vendors_threshold_comes_only_from_the_earlier_period(vendor, study, tmp_path):
    file, scores = vendor
    overrides = ["split={kind: time, test_from: 2020-01-01}", "evaluation.sensitivity=0.5"]
    out = cxr_ray.score(file, study, tmp_path, overrides=overrides).folder
    is_later = scores["date"] >= "2020"
    earlier = scores[~scores["patient"].isin(scores["patient"][is_later]) & scores["label"]]
    predictions = pd.read_parquet(out / "predictions.parquet")
    assert len(predictions) == is_later.sum()
    (threshold,) = set(predictions["threshold"])
    assert threshold == pytest.approx(earlier[CLASS].quantile(0.5, "lower"))


def test_a_vendor_that_reads_the_hospital_is_caught(export, study, tmp_path):
    rng = np.random.default_rng(0)
    in_east = export["hospital"] == "East"
    is_positive = rng.random(len(export)) < np.where(in_east, 0.85, 0.1)
    table = export[["path", "patient", "hospital", "Ward"]].assign(
        **{CLASS: is_positive.astype(int)}
    )
    table.to_csv(tmp_path / "labels.csv", index=False)
    table[["path"]].assign(score=in_east + rng.random(len(export))).to_csv(tmp_path / "s.csv")
    overrides = [f"sources.ward.path={tmp_path / 'labels.csv'}"]
    out = cxr_ray.score(tmp_path / "s.csv", study, tmp_path / "out", overrides=overrides).folder
    assert figures(out)["auroc_pooled"] > 0.8 and figures(out)[["auroc", "ppv"]].isna().all()
    assert "not shown to use the lungs" in (out / "report.html").read_text()


def test_the_curve_trains_on_more_and_more_patients(study, tmp_path, capsys):
    table = cxr_ray.curve(study, tmp_path)
    saved = pd.read_csv(tmp_path / "curve.csv")
    assert list(saved)[:5] == ["patients", "class", "auroc", "ci_low", "ci_high"]
    rows = saved[saved["class"] == CLASS]
    np.testing.assert_allclose(rows["patients"], [19, 38, 75], atol=2)
    assert (rows["ci_low"] <= rows["auroc"]).all() and rows["auroc"].nunique() > 1
    assert "Going from" in capsys.readouterr().out and CLASS in (tmp_path / "curve.svg").read_text()
    before = stamps(tmp_path, "*.safetensors")
    pd.testing.assert_frame_equal(cxr_ray.curve(study, tmp_path), table)
    assert stamps(tmp_path, "*.safetensors") == before


def test_check_says_how_wide_the_intervals_will_be(study, export, tmp_path):
    printed = command("check", save_study(tmp_path / "study.yaml", study), "--json").stdout
    expected = json.loads(printed)["expected_intervals"][CLASS]
    assert expected["positive_patients"] == export[export["label"]]["patient"].nunique()
    assert 0.07 < expected["auroc_half_width"] < 0.11


def test_from_128_pixels_the_cases_have_heat_maps_that_claim_no_lesion(study, tmp_path):
    overrides = ["train.size=128", "report.images=true", "task.most_per_class=25"]
    page = (cxr_ray.run(study, tmp_path, overrides=overrides).folder / "cases.html").read_text()
    assert page.count('alt="Heat map. It does not locate a lesion."') >= 2
