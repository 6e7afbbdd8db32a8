"""What a notebook needs: tables and images in memory, and results as objects."""

import io
import os
import shutil

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, dicom, stamps
from nbclient import NotebookClient
from PIL import Image

import cxr_ray


@pytest.fixture(scope="module")
def model(plain_run):
    return cxr_ray.load_model(plain_run)


def test_every_form_of_an_image_gets_the_scores_of_its_file(model, phantoms):
    path = phantoms / "images/0001_0.png"
    pixels = cxr_ray.read_image(path)
    with open(path, "rb") as file:
        forms = [path, path.read_bytes(), file, io.BytesIO(path.read_bytes()), dicom(pixels)]
        forms += [Image.open(path), Image.open(path).convert("RGB"), pixels, pixels / 255]
        forms += [pixels.astype(float), np.dstack([pixels] * 3), torch.tensor(pixels)[None]]
        table = model.predict(forms)
    scores = table[list(model.classes)].to_numpy()
    np.testing.assert_allclose(scores, scores[[0] * len(forms)], atol=1e-5)
    assert list(table["path"][:4]) == [str(path), "<image 1>", str(path), "<image 3>"]
    assert len(model.predict(pixels)) == 1 and len(model.predict(np.stack([pixels] * 5))) == 5
    assert model.heat_maps(pixels)["Mass"].shape == pixels.shape


def test_bytes_keep_their_header_and_their_error(model, phantoms):
    lateral = dicom(cxr_ray.read_image(phantoms / "images/0001_0.png"), ViewPosition="LL")
    table = model.predict([lateral, b"no image"])
    assert "lateral" in table["unlike_training"][0] and "not an image" in table["error"][1]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (7, "give paths"),
        ([None], "is no image"),
        (np.zeros((3, 9, 9)), "could be"),
        (np.full((9, 9), np.nan), "finite"),
        (io.StringIO(), "binary"),
    ],
)
def test_what_is_no_image_is_refused(model, wrong, message):
    with pytest.raises(cxr_ray.InputError, match=message):
        model.predict(wrong)


def test_embeddings_are_what_the_head_sees(plain_run, phantoms):
    model = cxr_ray.load_model(plain_run / "models/repeat0-fold0-seed0.safetensors")
    paths = sorted(phantoms.glob("images/*"))[:70]
    embeddings = model.embed(paths)
    scores = model.predict(paths)["Mass"]
    inputs = np.column_stack([embeddings, np.ones(70)])
    assert len(embeddings) == 70 > 2 * inputs.shape[1]
    logits = np.log(scores / (1 - scores))
    np.testing.assert_allclose(inputs @ np.linalg.lstsq(inputs, logits)[0], logits, atol=1e-4)


def test_a_data_frame_is_the_same_source_as_its_file(plain_run, plain_study, phantoms, tmp_path):
    table = pd.read_csv(phantoms / "labels.csv").set_index("patient")
    table["labels"] = table["labels"].str.split("|")
    study = plain_study | {"sources": {"ward": {"path": table, "images": phantoms}}}
    result = cxr_ray.run(study, tmp_path, until="select")
    assert result.tables["splits"].equals(cxr_ray.open_run(plain_run).tables["splits"])
    cxr_ray.run(tmp_path / "study.yaml", tmp_path, until="select")


def test_a_finished_run_opens_as_an_object_and_displays_itself(plain_run):
    before = stamps(plain_run)
    run = cxr_ray.open_run(plain_run)
    assert {"images", "predictions", "metrics", "subgroups", "label_review"} <= run.tables.keys()
    assert run.metrics.equals(run.tables["metrics"]) and len(run.audit)
    assert "<svg" in run.plots["roc-Mass"]._repr_svg_()
    assert "Can it be believed?" in run._repr_html_() and "Sensitivity" in run._repr_html_()
    assert stamps(plain_run) == before
    assert len(cxr_ray.open_run(ROOT / "tests/stored/format1/run").tables["metrics"])


@pytest.mark.slow
def test_the_example_notebook_runs_with_progress_bars_and_a_summary(tmp_path, monkeypatch):
    monkeypatch.setenv(
        "HF_HOME", os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    notebook = nbformat.read(shutil.copy(ROOT / "examples/notebook.ipynb", tmp_path), 4)
    client = NotebookClient(notebook, resources={"metadata": {"path": tmp_path}})
    shown = []
    process_message = client.process_message
    client.process_message = lambda message, *rest: (
        shown.append(str(message["content"])),
        process_message(message, *rest),
    )[1]
    client.execute()
    for wanted in ("<progress value=", "Can it be believed?", "image/svg+xml"):
        assert any(wanted in content for content in shown), wanted
    assert not any("'stderr'" in content and "done in" in content for content in shown)
