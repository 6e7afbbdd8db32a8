"""Starting weights in other libraries' layouts. Our features must equal those of each library."""

import argparse
import functools
import http.server
import io
import json
import os
import threading
import zipfile

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torchvision
from conftest import checked, tiny_study
from test_patients import table

import cxr_ray
from cxr_ray.catalog.listing import used_images
from cxr_ray.finished.models import find_models
from cxr_ray.learning import inference
from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.grid import grid_features
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.weight_files import read_tensors
from cxr_ray.report.cautions import seen_set_cautions
from cxr_ray.report.notes import data_notes
from cxr_ray.stages.follow_weights import follow_weights
from cxr_ray.stages.preparing.frozen import PretrainedNetwork
from cxr_ray.study import public_weights
from cxr_ray.study.study_file import load_study
from cxr_ray.study.weights import find_weights, read_weights

CPU = Hardware.detect("float32", "cpu")
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def settled(weights, *overrides):
    study = {"sources": {"s": {"path": "s"}}, "network": {"weights": str(weights)}}
    return follow_weights(load_study(study, overrides))


def pixels(size):
    return np.random.default_rng(0).integers(256, size=(2, size, size), dtype=np.uint8)


def normalised(size, mean, std):
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (mean, std))
    return ((torch.tensor(pixels(size))[:, None] / 255 - mean) / std).expand(-1, 3, -1, -1)


def assert_same_features(study, theirs):
    size = study.train.size
    network = PretrainedNetwork("network", study.network, read_weights(study.network.weights))
    ours = inference.embeddings(network.load(CPU, size), pixels(size), size)
    assert theirs.std() > 1e-3
    torch.testing.assert_close(ours, theirs, atol=1e-3 * theirs.std().item(), rtol=1e-3)


@pytest.fixture(scope="module")
def xrv_model():
    from torchxrayvision.models import DenseNet

    return DenseNet().eval()


@pytest.mark.parametrize("is_zip", [False, True])
def test_a_pickled_torchxrayvision_model(xrv_model, tmp_path, is_zip):
    from torchxrayvision.utils import normalize

    torch.save(xrv_model, tmp_path / "model.pt", _use_new_zipfile_serialization=is_zip)
    study = settled(tmp_path / "model.pt", "train.size=64")
    images = torch.tensor(normalize(pixels(64), 255))[:, None]
    assert_same_features(study, xrv_model.features2(images).detach())
    assert "nih" in study.network.trained_on


def test_torchxrayvisions_names_fetch_the_files_that_it_fetches(xrv_model, tmp_path, monkeypatch):
    from torchxrayvision.models import model_urls

    for ending in public_weights.TORCHXRAYVISION_MODELS:
        file = public_weights.torchxrayvision_file(public_weights.TORCHXRAYVISION + ending)
        assert f"{public_weights.TORCHXRAYVISION_URL}/{file}" == model_urls[ending]["weights_url"]
    torch.save(xrv_model, tmp_path / file)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(
            public_weights, "TORCHXRAYVISION_URL", f"http://127.0.0.1:{server.server_port}"
        )
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert settled("torchxrayvision/densenet121-res224-mimic_ch").network.trained_on == (
            "mimic",
        )
        with pytest.raises(cxr_ray.InputError, match="404"):
            settled("torchxrayvision/densenet121-res224-nih")
        server.shutdown()


@pytest.mark.parametrize(("registers", "size"), [(0, 70), (0, 42), (4, 42)])
def test_dinov2_in_the_layout_of_transformers(tmp_path, registers, size):
    import transformers

    shape = {"hidden_size": 48, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 70}
    config = transformers.Dinov2Config(**shape)
    if registers:
        config = transformers.Dinov2WithRegistersConfig(**shape, patch_size=14)
    model = transformers.AutoModel.from_config(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path / "rad-dino")
    levels = {"image_mean": [0.53] * 3, "image_std": [0.26] * 3, "crop_size": {"height": size}}
    (tmp_path / "rad-dino/preprocessor_config.json").write_text(json.dumps(levels))
    study = settled(tmp_path / "rad-dino")
    assert study.train.size == size and "padchest" in study.network.trained_on
    assert_same_features(study, model(normalised(size, [0.53], [0.26])).pooler_output.detach())
    overridden = settled(
        tmp_path / "rad-dino",
        "network.mean=0",
        "train.size=56",
        "network.arguments={drop_path_rate: 0.1}",
    )
    assert overridden.network.arguments.items() >= {"drop_path_rate": 0.1, "embed_dim": 48}.items()
    assert (overridden.network.mean, overridden.train.size) == ((0, 0, 0), 56)


def test_the_real_dinov2_small():
    import transformers

    try:
        model = transformers.AutoModel.from_pretrained(
            "facebook/dinov2-small", local_files_only=True
        )
    except OSError:
        pytest.skip("needs facebook/dinov2-small in Hugging Face's cache")
    theirs = model(normalised(224, *IMAGENET)).pooler_output.detach()
    assert_same_features(settled("facebook/dinov2-small"), theirs)


def test_an_eva_x_checkpoint(tmp_path):
    """EVA-X's repository builds timm's `Eva` like this, and renames its checkpoint's tensors."""
    shape = {"embed_dim": 192, "depth": 12, "num_heads": 3, "mlp_ratio": 8 / 3, "swiglu_mlp": True}
    model = timm.models.eva.Eva(**shape, use_rot_pos_emb=True, ref_feat_shape=(14, 14)).eval()
    tensors = {"mask_token": torch.zeros(1, 1, 192)}
    for name, tensor in model.state_dict().items():
        name = name.replace("mlp.fc1", "mlp.w12").replace("mlp.fc2", "mlp.w3")
        tensors[name.replace("fc_norm", "norm")] = tensor
    torch.save({"module": tensors, "args": argparse.Namespace(epochs=1)}, tmp_path / "w.pt")
    features = model.forward_features(normalised(224, [0.49185243], [0.28509309]))
    assert_same_features(settled(tmp_path / "w.pt"), model.forward_head(features, True).detach())


def test_a_training_checkpoint_with_prefixed_names(tmp_path):
    model = torchvision.models.densenet121().eval()
    tensors = {f"module.encoder.{name}": x for name, x in model.state_dict().items()}
    tensors["module.decoder.conv0.weight"] = torch.zeros(3)
    others = {
        "args": argparse.Namespace(lr=np.float64(0.1)),
        "optimizer": {"state": {0: torch.ones(1)}},
    }
    file = tmp_path / "densenet121_CXR_0.3M_mae.pth"
    torch.save({"model": tensors, **others}, file)
    theirs = model.features(normalised(64, [0.5056], [0.252])).relu().mean(dim=(2, 3))
    assert_same_features(settled(file, "train.size=64"), theirs.detach())


class Attack:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("is_zip", [False, True])
def test_no_code_in_a_pickle_is_run(tmp_path, is_zip):
    file = io.BytesIO()
    saved = {"weight": torch.ones(2), "hook": Attack(str(tmp_path / "ran"))}
    torch.save(saved, file, _use_new_zipfile_serialization=is_zip)
    assert list(read_tensors(file.getvalue())) == ["weight"]
    assert not (tmp_path / "ran").exists()


def test_torchscript_is_refused():
    """PyTorch no longer writes it, so this builds an archive with the parts that it had."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for part in ("data.pkl", "constants.pkl", "code/__torch__.py"):
            archive.writestr(f"model/{part}", b"")
    with pytest.raises(cxr_ray.InputError, match="TorchScript"):
        read_tensors(file.getvalue())


def test_timms_normalisation_follows_the_tag_of_the_weights():
    name = "vit_base_patch16_224"
    network = settled(f"timm/{name}.mae", f"network.architecture={name}").network
    assert (
        (network.mean, network.std) == IMAGENET != (timm.get_pretrained_cfg(name).mean, network.std)
    )


@pytest.mark.parametrize("name", ["coat_tiny", "coat_lite_tiny", "crossvit_tiny_240"])
def test_a_network_with_several_branches_trains_and_probes(name):
    network = Classifier(name, 2, CPU)
    images = torch.rand(2, 1, 224, 224)
    network(images).sum().backward()
    assert grid_features(network.stage_maps(images)).shape[:2] == (2, 16)


def test_a_figure_on_a_set_that_the_weights_saw_is_no_clean_test(tmp_path, xrv_model):
    torch.save(xrv_model, tmp_path / "model.pt")
    study = {"sources": {"s": table(tmp_path, "s", range(30))}}
    study, images, *_ = checked(study, f"network.weights={tmp_path}/model.pt")
    used = used_images(images)
    assert not seen_set_cautions(study, used)
    (caution,) = seen_set_cautions(study, used.assign(path="/x/00000013_005.png"))
    assert "no clean test" in caution and "trained on nih" in caution

    torch.save(torchvision.models.densenet121().state_dict(), tmp_path / "unknown.pt")
    for weights, is_unknown in ((tmp_path / "unknown.pt", True), (tmp_path / "model.pt", False)):
        notes_study = settled(weights).model_copy(update={"sources": study.sources})
        assert ("does not know" in " ".join(data_notes(notes_study, images))) == is_unknown


def test_a_run_folder_gives_its_network_and_its_history_to_new_classes(
    one_ray, phantoms, store, tmp_path
):
    labels = pd.read_csv(phantoms / "labels.csv").assign(path=lambda x: f"{phantoms}/" + x["path"])
    is_early = labels["patient"] < "P0016"
    network = {"architecture": "tiny", "weights": "random", "mean": 0.4, "trained_on": ["ward"]}
    parent = tiny_study("", store, network=network, task={"classes": ["Mass"]})
    parent["sources"]["ward"]["path"] = labels[is_early]
    first = cxr_ray.run(parent, tmp_path / "first")
    assert first.metrics["note"].str.contains("no clean test").all()
    assert "no clean test" in cxr_ray.load_model(first.folder).cautions[0]
    assert "<h2>This is no clean test" in (first.folder / "report.html").read_text()

    weights = [x["checksum"] for x in find_models(first.folder).metadata]
    cxr_ray.run(parent, first.folder, overrides=["network.trained_on=nih"], update=True)
    assert [(x["checksum"], x["trained_on"]) for x in find_models(first.folder).metadata] == [
        (x, ["nih"]) for x in weights
    ]
    assert "Training 2" not in (first.folder / "log.txt").read_text().rpartition("started.")[2]

    child = parent | {"network": {"weights": str(first.folder)}, "task": {}, "train": {"epochs": 1}}
    child["sources"]["ward"]["path"] = labels
    second = cxr_ray.run(child, tmp_path / "second")
    study = load_study(second.folder / "study.yaml")
    assert (study.network.architecture, study.network.mean, study.train.size) == (
        "tiny",
        (0.4,) * 3,
        32,
    )
    assert len(study.classes) == 4 and find_weights(study.network.weights).is_file()
    images = second.tables["images"].set_index("image_id")
    tested = images.loc[second.tables["predictions"]["image_id"].unique()]
    assert set(tested["patient"]) == set(labels["patient"][~is_early])
    one_model = cxr_ray.load_model(second.folder / "models/repeat0-fold0-seed0.safetensors")
    stored = second.tables["predictions"].query("fold == 0 and `class` == 'Mass'")
    found = one_model.predict(list(images["path"][stored["image_id"]]))
    np.testing.assert_allclose(found["Mass"], stored["score"], atol=1e-3)
