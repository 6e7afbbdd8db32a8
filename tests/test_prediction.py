"""Finished models on new images: predict, evaluate, and a held-out source."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from conftest import (
    ROOT,
    command,
    dicom,
    read_rows,
    stamps,
    tiny_study,
    write_phantoms,
    write_rows,
)

import cxr_ray
from cxr_ray import InputError
from cxr_ray.prediction import model as prediction
from cxr_ray.stages.preparing import unseen

pytestmark = pytest.mark.usefixtures("one_ray")
FOLDS = [f"models/repeat0-fold{fold}-seed0.safetensors" for fold in (0, 1)]


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ward")
    write_phantoms(folder, patients=40, size=192)
    return folder


@pytest.fixture(scope="module")
def study(ward):
    prepare = {"size": 48, "clahe": True, "normalise": True, "remove_markers": True}
    train = {
        "recipe": "covscreen",
        "size": 32,
        "epochs": 3,
        "learning_rate": 0.003,
        "precision": "float32",
    }
    return tiny_study(ward / "labels.csv", ward / "store", prepare=prepare, train=train)


@pytest.fixture(scope="module")
def finished(study, tmp_path_factory):
    return cxr_ray.run(study, tmp_path_factory.mktemp("run")).folder


@pytest.fixture(scope="module")
def model(finished):
    return cxr_ray.load_model(finished)


@pytest.fixture(scope="module")
def hospital(ward, tmp_path_factory):
    """New patients under the ward's ids. One of them also has a changed copy of a ward image."""
    folder = tmp_path_factory.mktemp("hospital")
    write_phantoms(folder, patients=14, size=192, seed=1)
    cropped = cxr_ray.read_image(ward / "images/0003_0.png")[3:-4, 5:-2]
    cv2.imwrite(str(folder / "copy.jpg"), 255 - cropped.T)  # mirrored, turned and inverted
    rows = read_rows(folder / "labels.csv")
    write_rows(folder / "labels.csv", [*rows, rows[0] | {"path": "copy.jpg"}])
    return folder


def scores(table, model):
    return table[list(model.classes)].to_numpy()


def test_the_ensemble_is_the_mean_of_folds_that_each_give_their_stored_scores(finished, model):
    images = pd.read_parquet(finished / "images.parquet").set_index("image_id")
    predictions, each = pd.read_parquet(finished / "predictions.parquet"), []
    for fold, file in enumerate(FOLDS):
        each.append(
            cxr_ray.load_model(finished / file).predict(images["path"]).set_axis(images.index)
        )
        stored = predictions[predictions["fold"] == fold].pivot(index="image_id", columns="class")[
            "score"
        ]
        np.testing.assert_allclose(
            scores(each[-1].loc[stored.index], model), scores(stored, model), atol=1e-5
        )
    together = model.predict(images["path"])
    np.testing.assert_allclose(
        scores(together, model), np.mean([scores(t, model) for t in each], 0), atol=1e-6
    )
    for row in together.to_dict("records"):
        assert row["called"] == "|".join(
            c for c, least in model.thresholds.items() if row[c] >= least
        )


def test_the_command_takes_files_folders_and_dicom_without_ray(finished, model, ward, tmp_path):
    film, folder = cxr_ray.read_image(ward / "images/0001_0.png"), tmp_path / "new"
    (folder / "deep").mkdir(parents=True)
    (folder / "deep/IM0001").write_bytes(
        dicom(255 - film, "MONOCHROME1", WindowCenter=128, WindowWidth=256)
    )
    (folder / "side.dcm").write_bytes(dicom(film, ViewPosition="LL"))
    (folder / "broken.png").write_text("<html>")
    (folder / "notes.txt").write_text("no image")
    cv2.imwrite(str(folder / "turned.png"), np.rot90(film))
    cv2.imwrite(str(tmp_path / "=1+1.png"), film)
    arguments = (
        "predict",
        finished,
        "=1+1.png",
        "new",
        "--out",
        "out/p.csv",
        "--heat-maps",
        "maps",
    )
    result = command(*arguments, cwd=tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0 and "1 files cannot be read" in result.stdout, result.stderr[
        -2000:
    ]
    assert "ray" not in {line.split("|")[-1].strip() for line in result.stderr.splitlines()}

    table = pd.read_csv(tmp_path / "out/p.csv").set_index("path")
    assert list(table) == [*model.classes, "called", "unlike_training", "error"]
    assert list(table.index) == [
        "'=1+1.png",
        *(f"new/{n}" for n in ("broken.png", "side.dcm", "turned.png", "deep/IM0001")),
    ]
    expected = scores(model.predict(ward / "images/0001_0.png"), model)
    np.testing.assert_allclose(scores(table.iloc[[0, -1]], model), [*expected] * 2, atol=1e-3)
    assert table["error"].dropna().to_dict() == {"new/broken.png": "HTML or XML, not an image"}
    assert table["unlike_training"].dropna().to_dict() == {
        "new/side.dcm": "lateral view",
        "new/turned.png": "no upright frontal chest was found",
    }
    maps = sorted((tmp_path / "maps").iterdir())
    assert {file.name[:6] for file in maps} == {"000001", "000003", "000004", "000005"}
    assert cv2.imread(str(maps[0])).shape == (*film.shape, 3)


def test_threads_that_share_a_model_get_the_same_answers_as_one_thread(finished, ward):
    files = sorted(ward.glob("images/*"))[:48]
    alone = cxr_ray.load_model(finished)
    expected = [scores(alone.predict(file), alone) for file in files]
    shared = cxr_ray.load_model(finished)

    def ask(number):
        if number % 3 == 0:
            assert set(shared.heat_maps(files[number])) == set(shared.classes)
        return scores(shared.predict(files[number]), shared)

    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_allclose(list(pool.map(ask, range(len(files)))), expected, atol=1e-7)


def test_a_model_whose_file_was_replaced_after_loading_does_not_answer(finished, ward, tmp_path):
    file = shutil.copy(finished / FOLDS[0], tmp_path)
    model = cxr_ray.load_model(file)
    shutil.copy(finished / FOLDS[1], file)
    with pytest.raises(InputError, match="has changed since"):
        model.predict(ward / "images/0001_0.png")


def test_a_photograph_is_marked_and_new_films_are_not(model, hospital):
    import sklearn.datasets

    photographs = model.predict(Path(sklearn.datasets.__file__).with_name("images"))
    assert len(photographs) == 2 and photographs["unlike_training"].notna().all()
    assert model.predict(hospital / "images")["unlike_training"].notna().mean() < 0.1


def test_no_files_give_an_empty_table_even_with_a_cluster(model):
    table = model.predict([], address="auto")
    assert table.empty and set(model.classes) < set(table)


def test_a_heat_map_lies_on_the_crop(finished, model):
    image = pd.read_parquet(finished / "images.parquet").iloc[0]
    heat = max(model.heat_maps(image["path"]).values(), key=np.sum)
    (x0, y0, x1, y1), (rows, columns) = image["box"] * 192, np.nonzero(heat)
    assert heat.shape == (192, 192) and heat.max() == 1 and x0 > 2
    assert (
        x0 - 1 <= columns.min() <= columns.max() <= x1 and y0 - 1 <= rows.min() <= rows.max() <= y1
    )


def test_a_large_folder_streams_through_ray_data_in_the_same_order(
    model, ward, tmp_path, monkeypatch
):
    (tmp_path / "empty.png").touch()
    paths = [tmp_path / "empty.png", ward / "images"]
    alone = model.predict(paths)
    monkeypatch.setattr(prediction, "MIN_FILES_FOR_RAY", 10)
    monkeypatch.setattr(model, "_load_predictor", None)
    pd.testing.assert_frame_equal(model.predict(paths), alone, atol=1e-5)


@pytest.mark.parametrize("whole_folder", [True, False])
@pytest.mark.parametrize("fault", ["missing", "cut off", "changed", "swapped", "foreign"])
def test_a_missing_or_mismatched_weight_file_is_an_error(finished, tmp_path, fault, whole_folder):
    run = shutil.copytree(finished, tmp_path / "run")
    data = (run / FOLDS[1]).read_bytes()
    (run / FOLDS[1]).unlink()
    others = {
        "cut off": data[:-100],
        "changed": data[:-4] + b"oops",
        "swapped": (run / FOLDS[0]).read_bytes(),
        "foreign": (ROOT / "tests/stored/format1/run" / FOLDS[1]).read_bytes(),
    }
    if fault in others:
        (run / FOLDS[1]).write_bytes(others[fault])
    with pytest.raises(InputError, match=r"fold ?1"):
        cxr_ray.load_model(run if whole_folder else run / "models")


def test_predict_never_writes_over_a_table_of_labels(finished, ward):
    before = (ward / "labels.csv").read_bytes()
    result = command("predict", finished, ward / "images", "--out", ward / "labels.csv")
    assert result.returncode == 2 and (ward / "labels.csv").read_bytes() == before


def test_evaluate_freezes_thresholds_and_leaves_out_what_training_saw(
    finished, model, hospital, tmp_path
):
    """In a store of its own, so that the training images must be read again."""
    own = {
        "sources": {"clinic": {"kind": "table", "path": str(hospital / "labels.csv")}},
        "patient_ids": "separate",
        "store": str(tmp_path / "s"),
    }
    before = stamps(finished)
    cxr_ray.evaluate(finished, own, tmp_path / "out")
    assert stamps(finished) == before

    images = pd.read_parquet(tmp_path / "out/images.parquet").set_index("image_id")
    assert set(images.dropna(subset="excluded").index) == set(
        images.index[images["patient"] == "P0000"]
    )
    assert images["excluded"]["clinic/copy.jpg"] == unseen.COPY
    assert images["excluded"]["clinic/images/0000_0.png"] == unseen.SAME_GROUP
    stored = pd.read_parquet(tmp_path / "out/predictions.parquet").pivot(
        index="image_id", columns="class"
    )
    expected = model.predict(images["path"][stored.index])
    np.testing.assert_allclose(scores(stored["score"], model), scores(expected, model), atol=1e-5)
    np.testing.assert_array_equal(
        scores(stored["called"], model),
        scores(stored["score"], model) >= list(model.thresholds.values()),
    )
    assert {"metrics.csv", "audit.csv", "report.html", "cases.html"} < stamps(
        tmp_path / "out"
    ).keys()


@pytest.mark.parametrize("reason", [unseen.SAME_PATIENT, unseen.COPY])
def test_evaluate_refuses_the_training_data_and_its_patients(
    finished, study, ward, hospital, tmp_path, reason
):
    data = ward if reason == unseen.COPY else hospital
    with pytest.raises(InputError, match=f"no image is left.*{reason}"):
        cxr_ray.evaluate(
            finished, study, tmp_path, overrides=[f"sources.ward.path={data}/labels.csv"]
        )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("null", "saw in their source ward.*`patient_ids: shared`"),
        ("shared", f"no image is left.*{unseen.SAME_PATIENT}"),
    ],
)
def test_evaluate_asks_whether_equal_ids_of_another_source_are_the_same_people(
    finished, study, hospital, tmp_path, setting, message
):
    rows = read_rows(hospital / "labels.csv")
    rows = [row | {"patient": row["patient"].replace("P00", "p-")} for row in rows]
    clinic = {"kind": "table", "path": write_rows(hospital / "respelt.csv", rows)}
    own = study | {"sources": {"clinic": clinic}}
    with pytest.raises(InputError, match=message):
        cxr_ray.evaluate(finished, own, tmp_path, overrides=[f"patient_ids={setting}"])


def test_evaluate_takes_a_hospital_with_one_label_and_nothing_on_the_other_classes(
    finished, study, hospital, tmp_path
):
    cases = {
        "kind": "folders",
        "path": hospital / "images",
        "label": "Mass",
        "no_patient_ids": True,
    }
    result = cxr_ray.evaluate(finished, study | {"sources": {"cases": cases}}, tmp_path)
    defined = result.metrics.dropna(subset="mean")[["class", "metric"]]
    assert set(defined["class"]) == {"Mass", "mean"}
    assert set(defined["metric"]) == {"recall", "sensitivity"}
    assert "All test images of cases have Mass" in (tmp_path / "report.html").read_text()


def test_evaluate_never_replaces_a_training(finished, study):
    before = stamps(finished)
    with pytest.raises(InputError, match="--out of its own"):
        cxr_ray.evaluate(finished, study, finished, update=True)
    assert stamps(finished) == before


def test_a_held_out_source_is_the_whole_test_set_and_training_gives_way(study, hospital, tmp_path):
    more = [
        f"sources.clinic={{kind: table, path: {hospital}/labels.csv}}",
        "split={kind: source, test: clinic}",
        "patient_ids=separate",
    ]
    cxr_ray.run(study, tmp_path, overrides=more, until="select")
    images = pd.read_parquet(tmp_path / "images.parquet").merge(
        pd.read_parquet(tmp_path / "splits.parquet"), how="left"
    )
    assert ((images["source"] == "clinic") == (images["role"] == "test")).all()
    gone = (images["source"] == "ward") & (images["patient"] == "P0003")
    assert (images["excluded"].notna() == gone).all()


def test_a_held_out_source_does_not_hide_a_shortcut_in_training(finished, ward, hospital, tmp_path):
    sources = {
        "normals": {
            "kind": "folders",
            "path": hospital / "images",
            "label": "No Finding",
            "rules_out": ["TB"],
        }
    }
    for name, pattern in (("cases", "00[01]*"), ("external", "00[23]*")):
        (tmp_path / name).mkdir()
        for file in (ward / "images").glob(pattern):
            shutil.copy(file, tmp_path / name)
        sources[name] = {"kind": "folders", "path": tmp_path / name, "label": "TB"}
    sources = {name: source | {"no_patient_ids": True} for name, source in sources.items()}
    study = tiny_study(
        "", ward / "store", sources=sources, split={"kind": "source", "test": ["external"]}
    )
    result = cxr_ray.run(study, tmp_path / "out")
    assert result.audit["confounded"].all()
    assert set(result.metrics.dropna(subset="mean")["metric"]) == {
        "recall_pooled",
        "sensitivity_pooled",
    }
    assert "source alone predicts it (AUROC 1.00)" in cxr_ray.load_model(result.folder).cautions[0]
    (file,) = result.folder.glob("models/*")
    assert "is confounded" in cxr_ray.load_model(file).cautions[0]
    # The cautions go wherever the file goes, even into another study's folder.
    other = shutil.copytree(finished, tmp_path / "other")
    for destination in (tmp_path, other / "models"):
        assert "is confounded" in cxr_ray.load_model(shutil.copy(file, destination)).cautions[0]
    clean = shutil.copy(finished / FOLDS[1], result.folder / "models")
    assert (
        cxr_ray.load_model(clean).cautions
        == cxr_ray.load_model(finished).cautions
        != cxr_ray.load_model(file).cautions
    )
