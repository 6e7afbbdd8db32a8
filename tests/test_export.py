"""`cxr-ray export`, read back by ONNX Runtime, TensorBoard and a Markdown parser."""

import json
import shutil
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from conftest import ROOT, command, stamps, tiny_study
from markdown_it import MarkdownIt
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cxr_ray
from cxr_ray import InputError
from cxr_ray.exporting import command as exporting
from cxr_ray.exporting.model_card import model_card
from cxr_ray.exporting.standalone import standalone_files
from cxr_ray.finished.models import find_models
from cxr_ray.imaging.lungs import CROP_VERSION, LOCATORS
from cxr_ray.imaging.scaling import WHOLE_IMAGE, crop_square
from cxr_ray.learning import hardware
from cxr_ray.storage.folder import FORMAT_VERSION

ODD = "<b>*x*</b> [a](b) _y_ &amp;"
AREA = cv2.INTER_AREA
STORED = ROOT / "tests/stored"


@pytest.fixture(scope="module")
def finished(one_ray, phantoms, tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    train = {"size": 32, "epochs": 3, "batch_size": 8, "precision": "float32"}
    study = tiny_study(
        phantoms / "labels.csv",
        root / "store",
        train=train,
        prepare={"size": 48, "duplicates": "identical"},
    )
    study["description"] = f"{ODD}\n# a | b"
    study["sources"]["ward"]["relabel"] = {"Mass": "<i>*m*"}
    return cxr_ray.run(study, root / "run").folder


@pytest.fixture(scope="module")
def exported(finished, tmp_path_factory):
    out = tmp_path_factory.mktemp("exported")
    result = command("export", finished, "--out", out)
    assert result.returncode == 0 and len(result.stderr.splitlines()) == 1, result.stderr
    return out


def assert_scores_as_predict(run, out, files):
    model, runtime = cxr_ray.load_model(run), onnxruntime.InferenceSession(out / "model.onnx")
    expected = model.predict(files)[list(model.classes)].to_numpy()
    assert np.ptp(expected, axis=0).max() > 1e-4
    pixels = np.stack(list(map(cxr_ray.load_preparation(out / "model.onnx"), files)))
    for count in (1, len(files)):
        (scores,) = runtime.run(["scores"], {"pixels": pixels[:count]})
        np.testing.assert_allclose(scores, expected[:count], atol=1e-5, rtol=0)
    return model, json.loads(runtime.get_modelmeta().custom_metadata_map["cxr_ray"])


def test_the_graph_scores_as_predict(finished, exported, phantoms):
    onnx.checker.check_model(exported / "model.onnx", full_check=True)
    model, facts = assert_scores_as_predict(finished, exported, sorted(phantoms.glob("images/*")))
    assert dict(zip(facts["classes"], facts["thresholds"], strict=True)) == model.thresholds


@pytest.mark.parametrize("architecture", ["tiny", "test_vit"])
def test_so_does_that_of_weighted_exclusive_classes_and_a_hidden_layer(
    one_ray, phantoms, store, tmp_path, architecture
):
    study = tiny_study(
        phantoms / "labels.csv",
        store,
        task={"kind": "multiclass"},
        network={"architecture": architecture, "weights": "random"},
        prepare={"clahe": True, "duplicates": "identical"},
        split={"kind": "all"},
    )
    settings = ["recipe=covscreen", "learning_rate=0.003", "precision=float32"]
    run = cxr_ray.run(study, tmp_path / "run", overrides=[f"train.{s}" for s in settings]).folder
    out = cxr_ray.export(run, tmp_path / "out")
    assert_scores_as_predict(run, out, sorted(phantoms.glob("images/*"))[:9])
    card = (out / "model-card.md").read_text()
    assert "no test set" in card and "over its threshold" in card and "CLAHE" in card


def test_the_card_has_the_data_metrics_and_audit_and_users_text_stays_text(finished, exported):
    page = MarkdownIt().enable("table").render((exported / "model-card.md").read_text())
    assert "Study: &lt;b&gt;*x*&lt;/b&gt; [a](b) _y_ &amp;amp; # a | b" in page
    assert "<td>&lt;i&gt;*m*</td>" in page and "<b>" not in page and "<i>" not in page
    assert "<td>Patients among those</td>\n<td>48</td>" in page
    for row in pd.read_csv(finished / "metrics.csv").query("metric == 'auroc'").itertuples():
        assert f"<td>{row.mean:.3f} ± {row.std:.3f}</td>" in page
    for value in pd.read_csv(finished / "audit.csv").query("check == 'border'")["value"]:
        assert f"<td>{value:.3f} (" in page


def test_the_curves_are_the_history(finished, exported):
    for fold, epochs in pd.read_csv(finished / "history.csv").groupby("fold"):
        log = EventAccumulator(str(exported / f"tensorboard/repeat0-fold{fold}-seed0")).Reload()
        for tag, column in (("loss/train", "train_loss"), ("loss/validation", "val_loss")):
            found = [(event.step, event.value) for event in log.Scalars(tag)]
            np.testing.assert_allclose(found, epochs[["epoch", column]], rtol=1e-6)


def test_no_file_names_a_patient_a_path_or_the_host(exported, phantoms):
    for name in stamps(exported):
        assert socket.gethostname() not in name.split(".")
        data = (exported / name).read_bytes()
        for secret in ("P0007", "0007_0", str(phantoms.parent), str(ROOT), "site-packages"):
            assert secret.encode() not in data, (name, secret)


def test_one_model_replaces_an_earlier_export_whole(finished, exported, phantoms, tmp_path):
    out, file = shutil.copytree(exported, tmp_path / "out"), min(finished.glob("models/*"))
    cxr_ray.export(file, out)
    assert stamps(out).keys() == {"model.onnx", "model-card.md", *standalone_files()}
    assert "data and metrics are unknown" in (out / "model-card.md").read_text()
    assert_scores_as_predict(file, out, sorted(phantoms.glob("images/*"))[:9])


def test_other_files_and_too_many_models_are_refused(finished, tmp_path, monkeypatch):
    for name in ("model.onnx", "model-card.md"):
        (tmp_path / name).write_text("mine")
    for out in (tmp_path, finished, tmp_path / "model.onnx"):
        with pytest.raises(InputError, match="--out"):
            cxr_ray.export(finished, out)
    assert {path.read_text() for path in tmp_path.iterdir()} == {"mine"}
    monkeypatch.setattr(exporting, "MAX_WEIGHT_BYTES", 1000)
    with pytest.raises(InputError, match="too large"):
        cxr_ray.export(finished, tmp_path / "new")


def test_an_export_with_a_file_of_the_users_is_not_replaced(finished, exported, tmp_path):
    out = shutil.copytree(exported, tmp_path / "out")
    (out / "tensorboard/mine.log").write_text("mine")
    with pytest.raises(InputError, match=r"holds tensorboard/mine\.log"):
        cxr_ray.export(finished, out)


def test_the_scaling_that_the_card_describes_is_the_real_one():
    image = np.random.default_rng(0).integers(256, size=(701, 555), dtype=np.uint8)
    own = image
    while max(own.shape) > 3 * 48:
        height, width = own.shape[0] // 2, own.shape[1] // 2
        own = cv2.resize(own[: 2 * height, : 2 * width], (width, height), interpolation=AREA)
    expected = cv2.resize(own, (48, 48), interpolation=AREA)
    assert (crop_square(image, WHOLE_IMAGE, 48) == expected).all()


def test_preparing_refuses_what_is_no_graph_and_no_image(finished, exported, phantoms):
    for other in (
        exported / "model-card.md",
        min(finished.glob("models/*")),
        exported,
        LOCATORS[CROP_VERSION].file,
    ):
        with pytest.raises(InputError, match=other.name):
            cxr_ray.load_preparation(other)
    prepare = cxr_ray.load_preparation(exported / "model.onnx")
    for other, cause in ((phantoms, "is a folder"), (phantoms / "labels.csv", "not an image")):
        with pytest.raises(InputError, match=cause):
            prepare(other)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_folder_of_each_format_is_exported_and_not_changed(version, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "has_native_bfloat16", lambda device: False)
    run = STORED / f"format{version}/run"
    before, out = stamps(run), cxr_ray.export(run, tmp_path)
    assert_scores_as_predict(run, out, sorted(STORED.glob("format1/images/*"))[:9])
    assert stamps(run) == before and "## Metrics" in model_card(find_models(run))


@pytest.mark.parametrize("prepare", ["{}", "{remove_markers: true, normalise: true, clahe: true}"])
def test_an_export_scores_a_raw_image_with_only_onnxruntime_and_opencv(
    one_ray, plain_study, phantoms, tmp_path, prepare
):
    overrides = [
        f"prepare={prepare}",
        "split.kind=all",
        "audit.enabled=false",
        "train.recipe=probe",
    ]
    run = cxr_ray.run(plain_study, tmp_path / "run", overrides=overrides).folder
    export = cxr_ray.export(run, tmp_path / "export")
    (libraries := tmp_path / "libraries").mkdir()
    for pattern in ("numpy*", "cv2", "opencv*", "onnxruntime*"):
        for folder in Path(sysconfig.get_path("purelib")).glob(pattern):
            (libraries / folder.name).symlink_to(folder)
    large = cv2.resize(cxr_ray.read_image(phantoms / "images/0001_0.png"), (900, 1100))
    cv2.imwrite(str(tmp_path / "twelve-bit.png"), large.astype(np.uint16) * 16)
    files = [phantoms / "images/0000_0.png", tmp_path / "twelve-bit.png"]
    line = [sys.executable, "-S", export / "predict.py", *files]  # -S hides all that is installed.
    printed = subprocess.check_output(line, env={"PYTHONPATH": str(libraries)}, cwd=tmp_path)
    scores = pd.DataFrame([json.loads(line)["scores"] for line in printed.splitlines()])
    np.testing.assert_allclose(
        scores, cxr_ray.load_model(run).predict(files)[list(scores)], atol=1e-5
    )
    cxr_ray.export(run, export)  # The script's cached bytecode does not stand in the way.
