"""Whole studies on a real Ray, with a tiny network."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import read_rows, stamps, tiny_study, write_phantoms, write_rows
from PIL import Image
from sklearn.metrics import roc_auc_score

import cxr_ray
from cxr_ray import InputError
from cxr_ray.cluster.cluster import Cluster
from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.hardware import Hardware

ODD_CLASS = '=<b>"$x^$"&'
SELECT = {
    "method": "varpedis",
    "threshold": 0.5,
    "buckets": 2,
    "min_bucket": 2,
    "per_bucket": 2,
    "keep_all_up_to": 3,
}


pytestmark = pytest.mark.usefixtures("one_ray")


@pytest.fixture(scope="module")
def study(phantoms, tmp_path_factory):
    """Two sources with the same patient ids, other findings, duplicates and bad files."""
    root = tmp_path_factory.mktemp("sources")
    shutil.copytree(phantoms / "images", root / "images")
    rows = read_rows(phantoms / "labels.csv")
    ward = [row for row in rows if row["patient"] < "P0036"]
    clinic = [
        row | {"labels": ODD_CLASS if n % 2 else "Mass", "patient": f"P{n // 2:04}"}
        for n, row in enumerate(rows[len(ward) :])
    ]
    ward[0]["labels"], ward[1]["patient"] = "Mass|Effusion", ""
    Image.open(root / ward[0]["path"]).convert("RGB").save(root / "copy.bmp")
    (root / "broken.png").write_text("<html>")
    clinic += [
        clinic[0] | {"path": path, "labels": ODD_CLASS, "patient": "P0003"}
        for path in ("copy.bmp", "broken.png", "gone.png")
    ]
    result = tiny_study(write_rows(root / "ward.csv", ward), root / "store", select=SELECT)
    result["patient_ids"] = "separate"
    path = write_rows(root / "clinic.csv", clinic)
    result["sources"]["clinic"] = {"kind": "table", "path": str(path), "partial": True}
    return result


@pytest.fixture(scope="module")
def finished(study, tmp_path_factory):
    return cxr_ray.run(study, tmp_path_factory.mktemp("run")).folder


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def tables(folder):
    return (
        pd.read_parquet(folder / f"{name}.parquet") for name in ("images", "splits", "predictions")
    )


def test_the_run_folder_has_the_promised_files_and_columns(finished):
    images, splits, predictions = tables(finished)
    promised = "image_id source path patient group labels view age sex severity box duplicate_of"
    assert set(images) > {*promised.split(), "excluded"}
    assert set(splits) > {"repeat", "fold", "image_id", "role", "selected", "similarity", "bucket"}
    assert set(predictions) > {"repeat", "fold", "seed", "image_id", "class", "label", "score"}
    metrics = pd.read_csv(finished / "metrics.csv")
    assert list(metrics)[:6] == ["class", "metric", "mean", "std", "ci_low", "ci_high"]
    assert len(metrics) == (5 + 1) * 15
    assert len(stamps(finished / "models")) == 2
    assert not stamps(finished / ".cxr-ray", "*.safetensors")


def test_every_listed_image_is_used_or_has_its_reason(finished, study):
    images, splits, predictions = tables(finished)
    assert len(images) == sum(len(read_rows(s["path"])) for s in study["sources"].values())
    assert dict(images.dropna(subset="excluded")[["image_id", "excluded"]].to_numpy()) == {
        "clinic/broken.png": "unreadable: HTML or XML, not an image",
        "clinic/gone.png": "file is missing",
        "ward/images/0000_0.png": "duplicate",
    }
    usable = set(images[images["excluded"].isna()]["image_id"])
    assert set(splits["image_id"]) == set(predictions["image_id"]) == usable


def test_a_duplicate_joins_its_patients_and_a_disputed_label_becomes_unknown(finished):
    images, _, predictions = tables(finished)
    dropped = images.set_index("image_id").loc["ward/images/0000_0.png"]
    assert dropped["duplicate_of"] == "clinic/copy.bmp"
    joined = images[images["group"] == dropped["group"]]
    assert set(joined["source"] + joined["patient"]) == {"wardP0000", "clinicP0003"}
    assert list(images["disputed"].dropna().map(list)) == [["Mass"]]
    labels = predictions.query("image_id == 'clinic/copy.bmp'").set_index("class")["label"]
    assert (labels["Effusion"], labels[ODD_CLASS], np.isnan(labels["Mass"])) == (1, 1, True)


def test_no_group_has_two_roles_and_only_test_images_are_predicted(finished):
    images, splits, predictions = tables(finished)
    splits = splits.merge(images[["image_id", "group"]])
    assert (splits.groupby(["repeat", "fold", "group"])["role"].nunique() == 1).all()
    assert set(splits[splits["selected"]]["role"]) == {"train"}
    assert not splits[splits["role"] == "train"]["selected"].all()
    assert set(predictions.merge(splits)["role"]) == {"test"}


def test_metrics_are_scikit_learns_on_the_known_predictions(finished):
    *_, predictions = tables(finished)
    hidden = predictions[predictions["image_id"].str.startswith("ward/")]
    assert hidden[hidden["class"] == ODD_CLASS]["label"].isna().all()
    folds = predictions.dropna(subset="label").groupby(["class", "fold"])
    expected = folds.apply(lambda t: roc_auc_score(t["label"], t["score"])).groupby("class").mean()
    found = (
        pd.read_csv(finished / "metrics.csv").query("metric == 'auroc_pooled'").set_index("class")
    )
    expected = dict(expected.rename({ODD_CLASS: f"'{ODD_CLASS}"}), mean=expected.mean())
    assert dict(found["mean"]) == pytest.approx(expected)


def test_one_folds_model_gives_its_stored_test_scores_again(finished, tmp_path):
    images, _, predictions = tables(finished)
    stored = predictions.query("fold == 1").pivot(index="image_id", columns="class")
    model = cxr_ray.load_model(
        shutil.copy(finished / "models/repeat0-fold1-seed0.safetensors", tmp_path)
    )
    found, classes = (
        model.predict(images.set_index("image_id")["path"][stored.index]),
        list(model.classes),
    )
    tolerance = 1e-5 if Hardware.detect().precision == "float32" else 1e-2
    np.testing.assert_allclose(found[classes], stored["score"][classes], atol=tolerance)
    called = stored["score"][classes] >= pd.Series(model.thresholds)
    np.testing.assert_array_equal(called, stored["called"][classes])


def test_the_report_keeps_text_as_text_and_claims_no_split_by_patient(finished):
    page = (finished / "report.html").read_text()
    assert "<b>" not in page and "=&lt;b&gt;" in page
    assert "have no patient id" in page and "by patient" not in page
    assert "the threshold of 0.5 removed 0." in page
    assert "http" not in page.replace("http-equiv", "").split("base64,")[0]


def test_the_stored_study_runs_again_and_does_nothing(finished, study, monkeypatch):
    before = stamps(finished), stamps(study["store"], "*.bin")
    monkeypatch.delattr(Cluster, "nodes")  # any use of Ray would now fail
    result = cxr_ray.run(finished / "study.yaml", finished)
    assert (stamps(finished), stamps(study["store"], "*.bin")) == before
    assert ODD_CLASS in set(result.metrics["class"])


def test_deleted_or_cut_off_tables_are_made_again_without_training(copy, finished, study):
    (copy / "report.html").unlink()
    (copy / "images.parquet").write_bytes(b"PAR1")
    cxr_ray.run(study, copy)
    assert stamps(copy / "models") == stamps(finished / "models")
    for name in ("report.html", "metrics.csv", "splits.parquet"):
        assert (copy / name).read_bytes() == (finished / name).read_bytes()


def test_other_settings_need_update_which_redoes_only_what_they_affect(
    plain_run, plain_study, tmp_path
):
    copy, study = shutil.copytree(plain_run, tmp_path / "copy"), plain_study
    (copy / "models/notes.txt").write_text("mine")
    before = stamps(copy)
    with pytest.raises(InputError, match=r"train\.seeds was 1, is 2.*--update"):
        cxr_ray.run(study, copy, overrides=["train.seeds=2"])
    assert stamps(copy) == before

    cxr_ray.run(study, copy, overrides=["train.seeds=2"], update=True)
    kept = {name for name, stamp in stamps(copy).items() if before.get(name) == stamp}
    assert kept > {"images.parquet", "splits.parquet", "models/repeat0-fold0-seed0.safetensors"}
    scores = pd.read_parquet(copy / "predictions.parquet").groupby("seed")["score"].mean()
    assert scores[0] != scores[1]

    cxr_ray.run(study, copy, update=True)
    assert stamps(copy / "models").keys() == {n[7:] for n in before if n.startswith("models/")}

    cxr_ray.run(study, copy, overrides=["split.seed=1"], update=True, until="select")
    assert not (copy / "metrics.csv").exists()
    assert not (copy / "predictions.parquet").exists()
    assert (copy / "models/notes.txt").read_text() == "mine"
    (previous,) = copy.glob("previous/*")
    assert len(cxr_ray.load_model(previous).classes) == 4 and (previous / "metrics.csv").exists()


def test_the_order_of_rows_and_sources_changes_nothing(finished, study, tmp_path):
    sources = {}
    for name, source in reversed(study["sources"].items()):
        path = write_rows(Path(f"{source['path']}.reversed"), read_rows(source["path"])[::-1])
        sources[name] = source | {"path": path}
    before = stamps(study["store"], "*.bin")
    cxr_ray.run(study | {"sources": sources}, tmp_path, until="select")
    assert stamps(study["store"], "*.bin") == before
    for name in ("images.parquet", "splits.parquet"):
        pd.testing.assert_frame_equal(
            pd.read_parquet(tmp_path / name), pd.read_parquet(finished / name)
        )


def test_a_changed_image_or_weight_never_meets_a_stale_result(phantoms, tmp_path):
    data, store = shutil.copytree(phantoms, tmp_path / "data"), tmp_path / "store"
    study = tiny_study(data / "labels.csv", store, report={})

    def prepare(*overrides, **options):
        cxr_ray.run(study, tmp_path / "out", overrides=overrides, until="prepare", **options)
        sizes = [
            sum(p.stat().st_size for p in store.glob(f"{k}-*/*.bin"))
            for k in ("pixels", "embeddings")
        ]
        return sizes[0] / 32**2, sizes[1] / (32 * 4)

    count = len(read_rows(data / "labels.csv"))
    assert prepare() == (count, count)
    Image.open(data / "images/0000_0.png").rotate(9).save(data / "images/0000_0.png")
    with pytest.raises(InputError, match=r"other images.*--update"):
        prepare()
    assert prepare(update=True) == (count + 1, count + 1)
    torch.save(Classifier("tiny", 1, Hardware.detect(), seed=1).state_dict(), tmp_path / "w.pth")
    assert prepare(f"network.weights={tmp_path}/w.pth", update=True) == (count + 1, 2 * count + 1)
    with pytest.raises(InputError, match=r"w\.pth: these are not densenet121 weights"):
        prepare(
            f"network.weights={tmp_path}/w.pth", "network.architecture=densenet121", update=True
        )


def test_an_interrupted_prepare_does_only_the_rest(phantoms, tmp_path):
    study = tiny_study(phantoms / "labels.csv", tmp_path / "store", report={})
    cxr_ray.run(study, tmp_path / "first", until="prepare")
    whole = stamps(tmp_path / "store", "*.bin")
    for kind in ("pixels", "embeddings"):
        next(tmp_path.glob(f"store/{kind}-*/*.json")).write_text('{"format": 1, "fi')
    cxr_ray.run(study, tmp_path / "second", until="prepare")
    after = stamps(tmp_path / "store", "*.bin")
    added = sum((tmp_path / "store" / name).stat().st_size for name in after.keys() - whole.keys())
    assert whole.items() < after.items() and added <= 16 * (32**2 + 32 * 4)


@pytest.mark.parametrize("labelled", ["both", "cohen"])
def test_of_two_copies_the_labelled_and_then_the_publishers_stays(tmp_path, labelled):
    data = tmp_path / "data"
    write_phantoms(data, patients=12, size=256)
    film = Image.open(data / "images/0003_0.png")
    (tmp_path / "images").mkdir()
    film.crop((9, 4, 250, 246)).point(lambda v: 255 * (v / 255) ** 0.8).save(
        tmp_path / "images/a.jpg"
    )
    write_phantoms(tmp_path / "other", patients=1, size=256, seed=1)
    Image.open(tmp_path / "other/images/0000_0.png").save(tmp_path / "images/b.jpg")
    (tmp_path / "metadata.csv").write_text(
        "patientid,finding,view,modality,filename\n1,Mass,PA,X-ray,a.jpg\n1,Mass,PA,X-ray,b.jpg\n"
    )
    rows = read_rows(data / "labels.csv")
    original = next(row for row in rows if row["path"] == "images/0003_0.png")
    original["labels"] = "Mass" if labelled == "both" else ""
    study = tiny_study(write_rows(data / "labels.csv", rows), tmp_path / "store")
    study["sources"]["cohen"] = {"path": tmp_path}
    study["prepare"]["duplicates"] = "similar"
    cxr_ray.run(study, tmp_path / "out", until="prepare")
    images = pd.read_parquet(tmp_path / "out/images.parquet").set_index("image_id")
    pair = ["cohen/a.jpg", "ward/images/0003_0.png"]
    dropped, kept = pair if labelled == "both" else pair[::-1]
    assert dict(images["duplicate_of"].dropna()) == {dropped: kept}
    assert images["group"]["cohen/b.jpg"] == images["group"]["ward/images/0003_0.png"]


def test_too_many_unreadable_files_stop_the_study_until_it_says_partial(phantoms, study, tmp_path):
    data = shutil.copytree(phantoms, tmp_path / "data")
    for number in range(3):
        (data / f"images/000{number}_0.png").write_bytes(b"junk" * number)
    broken = tiny_study(data / "labels.csv", study["store"])
    with pytest.raises(InputError, match=r"3 of the .* row 2: .*the file is empty.*partial: true"):
        cxr_ray.run(broken, tmp_path / "out")
    cxr_ray.run(broken, tmp_path / "out", overrides=["sources.ward.partial=true"], until="prepare")
    assert pd.read_parquet(tmp_path / "out/images.parquet")["excluded"].count() == 3


def test_a_duplicate_across_a_given_split_leaves_the_test_set_whole(phantoms, study, tmp_path):
    data = shutil.copytree(phantoms, tmp_path / "data")
    rows = [
        r | {"split": "test" if r["patient"] > "P0040" else "train"}
        for r in read_rows(data / "labels.csv")
    ]
    first = next(row for row in rows if row["path"].endswith("_1.png"))
    shutil.copy(data / rows[-1]["path"], data / first["path"])
    first["labels"] = rows[-1]["labels"]
    given = tiny_study(write_rows(data / "given.csv", rows), study["store"])
    cxr_ray.run(given, tmp_path / "out", until="select")
    splits = pd.read_parquet(tmp_path / "out/splits.parquet").set_index("image_id")["role"]
    assert set(splits.index[splits == "test"]) == {
        f"ward/{r['path']}" for r in rows if r["split"] == "test"
    }
    assert not {f"ward/{r['path']}" for r in rows if r["patient"] == first["patient"]} & set(
        splits.index
    )


def test_the_papers_protocol_states_its_leak(study, tmp_path):
    paper = [
        "task.kind=multiclass",
        "split.protocol=paper",
        "train.recipe=varpedis",
        "select.per_bucket=8",
    ]
    cxr_ray.run(study, tmp_path, overrides=paper)
    images, splits, predictions = tables(tmp_path)
    leaked = 0
    for _, fold in splits.merge(images[["image_id", "group"]]).groupby("fold"):
        leaked += fold[fold["role"] == "test"]["group"].isin(fold[fold["selected"]]["group"]).sum()
    assert leaked > 0
    sentence = f"{leaked} of {(splits['role'] == 'test').sum()} test images"
    assert sentence in (tmp_path / "report.html").read_text()
    per_image = predictions.groupby("image_id")
    np.testing.assert_allclose(per_image["score"].sum(), 1)
    assert (per_image["called"].sum() == 1).all()
    assert (predictions.groupby("image_id")["label"].sum() > 1).any()
    model = cxr_ray.load_model(tmp_path)
    found = model.predict(images[images["excluded"].isna()]["path"][:9])
    assert list(found["called"]) == list(found[list(model.classes)].idxmax(axis=1))


def test_a_final_model_has_no_figures_and_refills_an_emptied_store(phantoms, tmp_path):
    study = tiny_study(phantoms / "labels.csv", tmp_path / "store", split={"kind": "all"})
    cxr_ray.run(study, tmp_path / "out", until="prepare")
    shutil.rmtree(tmp_path / "store")
    result = cxr_ray.run(study, tmp_path / "out")
    assert result.metrics.empty and pd.read_parquet(result.folder / "predictions.parquet").empty
    assert len(stamps(result.folder / "models")) == 1
    assert "within_source" not in set(result.audit["check"]) > {"border", "metadata"}
    assert "no test set" in (result.folder / "report.html").read_text()
