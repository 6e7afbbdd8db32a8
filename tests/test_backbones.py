"""timm's networks in place of DenseNet, and which stages a recipe trains."""

import dataclasses

import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
from conftest import tiny_study
from spots import CPU, spots, training

import cxr_ray
from cxr_ray import InputError
from cxr_ray.learning import inference
from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.loop import fit
from cxr_ray.recipes import RECIPES, SMALL_STUDY_IMAGES
from cxr_ray.stages.catalog import settle_defaults
from cxr_ray.study.study_file import load_study, with_settings

SOURCE = {"sources": {"nih": {"path": "nih"}}}


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_vit3", "test_mambaout"])
def test_embeddings_are_the_mean_of_timms_own_features(name):
    reference, pixels = timm.create_model(name).eval(), spots(0, 2, 160).inputs
    weights = safetensors.torch.save(reference.state_dict())
    mean, std = (torch.tensor(reference.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))
    features = reference.forward_features((torch.tensor(pixels)[:, None] / 255 - mean) / std)
    if features.ndim == 3:
        features = features[:, reference.num_prefix_tokens :]
    axes = {"test_vit3": 1, "test_mambaout": (1, 2)}.get(name, (2, 3))
    found = inference.embeddings(Classifier(name, 1, CPU).load_backbone(weights), pixels, 160)
    torch.testing.assert_close(found, features.mean(axes), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "frozen", "trained"),
    [
        ("tiny", "transition1.conv", "denseblock2.denselayer1.conv1"),
        ("test_resnet", "body.layer2.0.conv1", "body.layer3.0.conv1"),
    ],
)
def test_frozen_stages_keep_their_weights(name, frozen, trained):
    network = Classifier(name, 2, CPU)
    before = {key: tensor.clone() for key, tensor in network.features.state_dict().items()}
    recipe = RECIPES["fast"].adjusted(epochs=1, frozen_stages=2)
    fit(dataclasses.replace(training(network=network), recipe=recipe))
    after = network.features.state_dict()
    assert after[f"{frozen}.weight"].equal(before[f"{frozen}.weight"])
    assert not after[f"{trained}.weight"].equal(before[f"{trained}.weight"])


@pytest.mark.parametrize(
    ("images", "settings", "expected"),
    [
        (SMALL_STUDY_IMAGES - 1, [], (5, 2, 1)),
        (SMALL_STUDY_IMAGES, [], (8, 0, 0.6)),
        (100, ["network.weights=random"], (8, 0, 0.6)),
        (100, ["train.recipe=varpedis"], (100, 0, 1)),
        (100, ["train.frozen_stages=0"], (5, 0, 1)),
    ],
)
def test_fast_follows_the_number_of_images(images, settings, expected):
    train = settle_defaults(load_study(SOURCE, settings), ("Mass",), images).train
    assert (train.epochs, train.frozen_stages, train.grow_from) == expected


def test_one_setting_names_both_a_network_and_its_weights():
    expected = {"architecture": "resnet18.a1_in1k", "weights": "timm/resnet18.a1_in1k"}
    for name, value in expected.items():
        searched = with_settings(load_study(SOURCE), {f"network.{name}": value}, "")
        for study in (load_study(SOURCE, [f"network.{name}={value}"]), searched):
            assert study.network.model_dump(exclude_none=True) == expected
    with pytest.raises(InputError, match="nearest is resnet18"):
        Classifier("rsnet18", 1, CPU)


def test_a_study_trains_one_network_embeds_with_another_and_predicts(one_ray, phantoms, tmp_path):
    weights = {f"module.{k}": v for k, v in timm.create_model("test_vit").state_dict().items()}
    torch.save({"state_dict": weights}, tmp_path / "own.pth")
    study = tiny_study(
        phantoms / "labels.csv",
        tmp_path / "store",
        network={"architecture": "test_vit", "weights": str(tmp_path / "own.pth")},
        embedder={"architecture": "tiny", "weights": "random"},
        split={"kind": "all"},
        select={"method": "herding", "budget": 8},
    )
    folder = cxr_ray.run(study, tmp_path / "out").folder
    count = len(pd.read_parquet(folder / "images.parquet"))
    assert (
        sum(p.stat().st_size for p in tmp_path.glob("store/embeddings-*/*.bin")) == count * 32 * 4
    )
    model = cxr_ray.load_model(folder)
    assert model.predict(phantoms / "images/0000_0.png")[list(model.classes)].notna().all(axis=None)
    assert "test_vit" in (folder / "report.html").read_text()
    stages = pd.read_csv(folder / "timings.csv").set_index("stage")["seconds"]
    assert {"Preparing images", "Training 1 run", "Reporting"} < set(stages.index)
    assert (stages >= 0).all()
