"""Run folders as released versions wrote them. They are never edited or made again."""

import shutil

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, stamps
from sklearn.metrics import roc_auc_score

import cxr_ray
from cxr_ray import InputError
from cxr_ray.imaging import lungs
from cxr_ray.model_file import tensor_checksum
from cxr_ray.report.cautions import AUDIT_UNKNOWN
from cxr_ray.storage.folder import FORMAT_VERSION

STORED = ROOT / "tests/stored"
FOLD_1 = "models/repeat0-fold1-seed0.safetensors"
each_format = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
# The studies of formats 1 and 2 had these defaults. The changelog tells users to set them.
OLD_RECIPE = ["train.frozen_stages=0", "train.grow_from=0.6"]
OLD_DEFAULTS = {1: OLD_RECIPE, 2: [*OLD_RECIPE, "train.epochs=8"]}


def assert_predicts_its_stored_scores(run):
    predictions = pd.read_parquet(run / "predictions.parquet").query("fold == 1")
    scores = predictions.pivot(index="image_id", columns="class")["score"]
    files = [STORED / "format1" / name.removeprefix("ward/") for name in scores.index]
    found = cxr_ray.load_model(run / FOLD_1).predict(files)
    np.testing.assert_allclose(found[list(scores)], scores, atol=1e-5)


@each_format
def test_a_model_predicts_the_scores_that_its_folder_holds(version):
    assert_predicts_its_stored_scores(STORED / f"format{version}/run")


@each_format
def test_a_model_keeps_its_crop_when_new_studies_get_another(version, monkeypatch):
    old_crop = lungs.LOCATORS[lungs.CROP_VERSION]
    monkeypatch.setitem(lungs.LOCATORS, "2-new", old_crop._replace(margin=0, max_error=9))
    monkeypatch.setattr(lungs, "CROP_VERSION", "2-new")
    monkeypatch.setattr(lungs.find_lungs, "__defaults__", ("2-new",))
    assert_predicts_its_stored_scores(STORED / f"format{version}/run")


def test_an_old_model_has_the_cautions_of_its_own_folder_and_of_no_other(tmp_path):
    own = cxr_ray.load_model(STORED / "format3/run" / FOLD_1).cautions
    assert own == cxr_ray.load_model(STORED / "format3/run").cautions != [AUDIT_UNKNOWN]
    other = shutil.copytree(STORED / "format2/run", tmp_path / "other")
    for name in ("visitor.safetensors", "repeat0-fold1-seed0.safetensors"):
        copy = shutil.copy(STORED / "format3/run" / FOLD_1, other / "models" / name)
        assert cxr_ray.load_model(copy).cautions == [AUDIT_UNKNOWN]


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_compare_gives_the_difference_to_the_first_format(version, monkeypatch):
    monkeypatch.setattr("cxr_ray.evaluation.within_site.MIN_GROUPS_IN_A_SITE", 2)
    runs = [STORED / f"format{number}/run" for number in (1, version)]
    table = cxr_ray.compare(runs, quiet=True).dropna(subset="difference").set_index("class")
    name = table.index[0]

    def auroc(run):
        predictions = pd.read_parquet(run / "predictions.parquet")
        folds = predictions[predictions["class"] == name].groupby("fold")
        return np.nanmean([roc_auc_score(fold["label"], fold["score"]) for _, fold in folds])

    assert auroc(runs[1]) != auroc(runs[0])
    assert table["difference"][name] == pytest.approx(auroc(runs[1]) - auroc(runs[0]))


def weights_of(run):
    return {file.name: tensor_checksum(file.read_bytes()) for file in run.glob("models/*")}


@each_format
def test_a_study_goes_on_without_training_and_gets_todays_metrics(
    one_ray, store, version, tmp_path
):
    folder = shutil.copytree(STORED, tmp_path / "stored") / f"format{version}"
    study, run = folder / "study.yaml", folder / "run"
    settings = [f"store={store}", "report.images=false", "resources.runs_at_once=1"]
    settings += OLD_DEFAULTS.get(version, [])
    predictions, models = pd.read_parquet(run / "predictions.parquet"), stamps(run / "models")
    (run / "metrics.csv").unlink()
    if version in (2, 3):
        # They started from a model of format 1, and test on its images. With that model's run
        # folder at hand the leak would be seen, and they would be trained again. This test is
        # about the migration, so it hides the leak.
        settings.append("earlier_models_saw_other_patients=true")
        shutil.rmtree(folder.parent / "format1/run/.cxr-ray")
    with pytest.raises(InputError, match="--update"):  # The folder has moved.
        cxr_ray.run(study, run, overrides=settings)

    result = cxr_ray.run(study, run, overrides=settings, update=True)
    assert len(result.audit)
    if version < 4:
        assert stamps(run / "models") == models
    else:  # Its files hold the audit's cautions, which may be newer.
        assert weights_of(run) == weights_of(STORED / f"format{version}/run")
    assert (run / "metrics.csv").exists() and not (run / "previous").exists()
    with_old_columns = pd.read_parquet(run / "predictions.parquet", columns=list(predictions))
    pd.testing.assert_frame_equal(with_old_columns, predictions)
    assert_predicts_its_stored_scores(run)
    before = stamps(run)
    cxr_ray.run(study, run, overrides=settings)
    assert stamps(run) == before

    if version == 3:
        cxr_ray.run(study, run, overrides=[*settings, "train.seeds=2"], update=True)
        assert models.items() < stamps(run / "models").items()
        assert cxr_ray.load_model(shutil.copytree(run / "models", tmp_path / "loose")).classes
    if thresholds := cxr_ray.load_model(run).thresholds:
        cxr_ray.run(study, run, overrides=[*settings, "evaluation.specificity=0.99"], update=True)
        assert cxr_ray.load_model(run).thresholds != thresholds
        assert weights_of(run) == weights_of(STORED / f"format{version}/run")
        assert_predicts_its_stored_scores(run)
