"""What the starting weights saw stays out of the test set, through any chain of models."""

import shutil

import cv2
import pandas as pd
import pytest
from conftest import ROOT, read_rows, tiny_study, write_rows

import cxr_ray
from cxr_ray import InputError
from cxr_ray.cohort.splits import holdout_mask
from cxr_ray.model_file import read_metadata, with_metadata
from cxr_ray.study.settings import SplitSettings

MODEL = "models/repeat0-fold0-seed0.safetensors"


def patients(folder, is_test, fold=None):
    splits, images = (pd.read_parquet(folder / f"{name}.parquet") for name in ("splits", "images"))
    splits = splits if fold is None else splits[splits["fold"] == fold]
    return set(splits[(splits["role"] == "test") == is_test].merge(images)["patient"])


def starting_from(model, study):
    return study | {"network": {"architecture": "tiny", "weights": str(model)}}


@pytest.fixture
def rows(phantoms):
    return [row | {"path": phantoms / row["path"]} for row in read_rows(phantoms / "labels.csv")]


@pytest.mark.parametrize("is_alone", [False, True])
def test_only_patients_that_the_parent_never_saw_are_tested(
    plain_run, plain_study, tmp_path, is_alone
):
    model = shutil.copy(plain_run / MODEL, tmp_path) if is_alone else plain_run / MODEL
    cxr_ray.run(starting_from(model, plain_study), tmp_path / "out", until="select")
    assert patients(tmp_path / "out", is_test=True) == patients(plain_run, is_test=True, fold=0)
    assert patients(tmp_path / "out", is_test=False) > patients(plain_run, is_test=False, fold=0)


def test_the_parents_folder_reveals_other_images_of_its_patients(plain_run, rows, store, tmp_path):
    for number, row in enumerate(rows):  # No file and no pixel is as the parent saw it.
        image = cxr_ray.read_image(row["path"]) // 2
        cv2.imwrite(path := str(tmp_path / f"{number}.png"), image)
        row["path"] = path
    study = tiny_study(write_rows(tmp_path / "later.csv", rows), store)
    cxr_ray.run(starting_from(plain_run / MODEL, study), tmp_path / "out", until="select")
    assert patients(tmp_path / "out", is_test=True) == patients(plain_run, is_test=True, fold=0)


def test_a_lone_file_knows_what_its_parent_saw_and_names_nobody(
    plain_run, plain_study, rows, store, tmp_path
):
    unseen = patients(plain_run, is_test=True, fold=0)
    new_rows = [row for row in rows if row["patient"] in unseen]
    child = tiny_study(write_rows(tmp_path / "new.csv", new_rows), store)
    child_run = cxr_ray.run(starting_from(plain_run / MODEL, child), tmp_path / "child").folder
    lone = shutil.copy(child_run / MODEL, tmp_path)
    assert "P00" not in str(read_metadata((child_run / MODEL).read_bytes()))

    cxr_ray.run(starting_from(lone, plain_study), tmp_path / "out", until="select")
    assert patients(tmp_path / "out", is_test=True) == patients(child_run, is_test=True, fold=0)
    with pytest.raises(InputError, match="no image is left"):
        cxr_ray.evaluate(child_run, plain_study, tmp_path / "test")


def test_too_few_unseen_patients_stop_the_study(plain_run, rows, store, tmp_path):
    seen = patients(plain_run, is_test=False, fold=0)
    table = write_rows(tmp_path / "seen.csv", [row for row in rows if row["patient"] in seen])
    with pytest.raises(InputError, match=r"network\.weights: .* Only 0 other patients remain"):
        cxr_ray.run(starting_from(plain_run / MODEL, tiny_study(table, store)), tmp_path / "out")


def test_an_old_model_is_known_by_its_run_folder(one_ray, store, tmp_path):
    old = ROOT / "tests/stored/format1"
    study = tiny_study(old / "labels.csv", store, split={"kind": "all"})
    cxr_ray.run(starting_from(old / "run" / MODEL, study), tmp_path, until="prepare")
    seen = pd.read_parquet(tmp_path / "images.parquet").query("seen_by_weights")
    assert set(seen["patient"]) == patients(old / "run", is_test=False, fold=0)


def test_a_model_without_a_record_stops_a_test_and_so_does_its_child(
    one_ray, plain_study, tmp_path
):
    old = shutil.copy(ROOT / "tests/stored/format1/run" / MODEL, tmp_path)
    study = starting_from(old, plain_study)
    with pytest.raises(InputError, match="does not record all the images"):
        cxr_ray.run(study, tmp_path / "refused")
    child = cxr_ray.run(study | {"earlier_models_saw_other_patients": True}, tmp_path / "child")
    assert "could not check" in (child.folder / "report.html").read_text()
    lone_child = shutil.copy(child.folder / MODEL, tmp_path / "child.safetensors")
    with pytest.raises(InputError, match=r"child\.safetensors does not record"):
        cxr_ray.run(starting_from(lone_child, plain_study), tmp_path / "grandchild")


def test_a_model_that_cannot_be_opened_does_not_pass_for_foreign_weights(
    plain_run, plain_study, tmp_path
):
    data = (plain_run / MODEL).read_bytes()
    newer = tmp_path / "newer.safetensors"
    newer.write_bytes(with_metadata(data, read_metadata(data) | {"format": 99}))
    with pytest.raises(InputError, match="newer cxr-ray"):
        cxr_ray.run(starting_from(newer, plain_study), tmp_path / "out")


def test_a_search_sets_aside_no_patient_that_any_of_its_weights_saw(
    plain_run, plain_study, tmp_path, monkeypatch
):
    def stop(context, prepared, *arguments):
        raise InterruptedError(prepared)

    monkeypatch.setattr("cxr_ray.tuning.search.make_plan", stop)
    tune = {"space": {"network.weights": ["random", str(plain_run / MODEL)]}}
    with pytest.raises(InterruptedError) as stopped:
        cxr_ray.tune(plain_study | {"tune": tune}, tmp_path)
    (prepared,) = stopped.value.args
    set_aside = set(prepared.used["patient"][holdout_mask(prepared.cohort, SplitSettings(), 0.5)])
    assert set_aside and set_aside <= patients(plain_run, is_test=True, fold=0)
