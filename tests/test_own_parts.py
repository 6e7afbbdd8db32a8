"""A user's own network, loss, augmentation and reader, as the manual shows them."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from conftest import ROOT, checked, command, save_study, tiny_study
from timm.loss import AsymmetricLossMultiLabel
from torchvision.ops import sigmoid_focal_loss

import cxr_ray
from cxr_ray.learning import losses
from cxr_ray.learning.criteria import Multilabel, MultilabelWithLoss, Targets

MANUAL = dict(
    re.findall(
        r'^```\w+ title="(.+?)"\n(.*?)^```', (ROOT / "docs/own-parts.md").read_text(), re.M | re.S
    )
)


def test_focal_and_asymmetric_are_those_of_torchvision_and_timm():
    torch.manual_seed(0)
    logits, labels = 3 * torch.randn(50, 4), torch.randint(2, (50, 4)).float()
    torch.testing.assert_close(
        losses.focal(logits, labels), sigmoid_focal_loss(logits, labels, alpha=-1)
    )
    theirs = AsymmetricLossMultiLabel(gamma_neg=4, gamma_pos=0, clip=0.05)(logits, labels)
    torch.testing.assert_close(losses.asymmetric(logits, labels).sum(dim=1).mean(), theirs)


@pytest.mark.parametrize("name", ["focal", "asymmetric"])
def test_extreme_logits_give_finite_gradients_and_unknown_labels_none(name):
    logits = torch.tensor([[-80.0, 80.0, 0.3]] * 2, requires_grad=True)
    labels = torch.tensor([[1, 0, -1], [0, 1, -1]])
    MultilabelWithLoss(losses.find_loss(name)).loss(
        logits, Targets(labels, labels[:, 0])
    ).backward()
    assert logits.grad.isfinite().all() and not logits.grad[:, 2].any()


def test_a_loss_is_masked_and_weighted_like_the_default():
    torch.manual_seed(0)
    logits, labels = torch.randn(20, 3), torch.randint(-1, 2, (20, 3))
    targets = Targets(labels, labels[:, 0], torch.rand(20, 3))
    ours = MultilabelWithLoss(losses.cross_entropy).loss(logits, targets)
    torch.testing.assert_close(ours, Multilabel().loss(logits, targets))
    with pytest.raises(cxr_ray.InputError, match="not their mean"):
        MultilabelWithLoss(lambda *both: losses.focal(*both).mean()).loss(logits, targets)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("network.architecture=no_such_module:net", "network.architecture: cannot import"),
        ("train.loss=json:dumbs", "train.loss: json has no .* the nearest is dumps"),
        ("train.loss=fokal", "train.loss"),
        ("sources.ward.kind=json:dumps", "must return a DataFrame"),
    ],
)
def test_a_wrong_name_is_found_before_any_work(plain_study, setting, message):
    with pytest.raises(cxr_ray.InputError, match=message):
        checked(plain_study, setting)


@pytest.mark.slow
def test_own_parts_train_predict_only_when_trusted_and_outdate_their_work(phantoms, tmp_path):
    shutil.copytree(phantoms / "images", tmp_path / "images")
    shutil.copy(phantoms / "labels.csv", tmp_path / "ward7.csv")
    code = MANUAL["my_parts.py"] + '\nopen("imported", "w").close()\n'
    (tmp_path / "my_parts.py").write_text(code)
    study = tiny_study("", tmp_path / "store")
    study |= yaml.safe_load(MANUAL["own.yaml"]) | {"split": study["split"]}
    save_study(tmp_path / "own.yaml", study)

    def run(*words):
        return command(*words, cwd=tmp_path)

    def scores(*words):
        done = run("run", "own.yaml", "--out", "run", *words)
        assert done.returncode == 0, done.stderr
        return pd.read_parquet(tmp_path / "run/predictions.parquet").query(
            "fold == 0 & `class` == 'Mass'"
        )

    first = scores()
    (tmp_path / "imported").unlink()
    predict = ["predict", "run/models/repeat0-fold0-seed0.safetensors", "images", "--out", "p.csv"]
    for words in (
        predict,
        ["export", "run", "--out", "e"],
        ["evaluate", "run", "own.yaml", "--out", "e"],
    ):
        refused = run(*words)
        assert refused.returncode == 2 and "--trust-code" in refused.stderr
    assert not (tmp_path / "imported").exists()
    assert run(*predict, "--trust-code").returncode == 0
    found = pd.read_csv(tmp_path / "p.csv").set_index("path")["Mass"]
    np.testing.assert_allclose(
        found[first["image_id"].str.partition("/")[2]], first["score"], atol=1e-3
    )

    (tmp_path / "my_parts.py").write_text(
        code.replace("pos_weight=torch.tensor(3.0)", "pos_weight=torch.tensor(0.25)")
    )
    assert "--update" in run("run", "own.yaml", "--out", "run").stderr
    assert not np.allclose(scores("--update")["score"], first["score"])
