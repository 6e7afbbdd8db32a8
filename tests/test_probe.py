"""Grid features, ridge regression and the linear probe, against scikit-learn where it has them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from spots import CPU, spots

from cxr_ray.learning import ridge
from cxr_ray.learning.augment import to_images
from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.criteria import CRITERIA, Multilabel, Targets
from cxr_ray.learning.dataset import Dataset
from cxr_ray.learning.grid import grid_features
from cxr_ray.learning.model import Model
from cxr_ray.learning.probe import ProbeSettings, choose_probe, fit_probe


def planted(count, seed=0, strength=1.5, shares=(0.6, 0.3, 0.1)):
    """Noise in 16 cells. Each of three exclusive classes raises the features of its own cell."""
    rng = np.random.default_rng(seed)
    primary = rng.choice(3, count, p=shares)
    grids = rng.normal(size=(count, 16, 4)).astype(np.float32)
    grids[np.arange(count), 5 * primary] += strength
    labels = torch.tensor(np.eye(3, dtype=np.int8)[primary])
    return Dataset(grids, Targets(labels, torch.tensor(primary)))


@pytest.mark.parametrize("count", [40, 300], ids=["fewer images than features", "more"])
def test_ridge_is_scikit_learns_with_any_weights(count, monkeypatch):
    monkeypatch.setattr(ridge, "ROWS_PER_CHUNK", 32)
    rng = np.random.default_rng(0)
    features = np.float32(100 + rng.normal(size=(count, 64)) * rng.uniform(0.5, 5, 64))
    targets = np.float32(rng.normal(size=(count, 5)))
    weights = np.ones((count, 5), np.float32)
    weights[:, 2] = rng.random(count) > 0.2
    weights[:, 3] = rng.random(count) > 0.8
    weights[:, 4] = rng.choice([0.5, 3], count)
    found = ridge.fit_ridge(features, torch.tensor(targets), torch.tensor(weights), [0.3, 10])

    deviation = features.std(axis=0, dtype=float)
    design = (features - features.mean(axis=0, dtype=float)) / (deviation + deviation.mean() / 1000)
    design = np.column_stack([design / 8, np.ones(count)])
    for penalty, predicted in zip([0.3, 10], found.predict(features), strict=True):
        for column in range(5):
            expected = Ridge(penalty, fit_intercept=False)
            expected.fit(design, targets[:, column], weights[:, column])
            np.testing.assert_allclose(predicted[:, column], expected.predict(design), atol=2e-4)


def test_a_large_fit_never_holds_more_than_a_chunk_of_images():
    class Recording:
        largest = 0

        def __len__(self):
            return 10 * ridge.ROWS_PER_CHUNK

        def __getitem__(self, rows):
            self.largest = max(self.largest, len(rows))
            return np.float32(np.column_stack([rows % 2, rows % 3]))

    features = Recording()
    targets = torch.arange(len(features))[:, None] % 2.0
    found = ridge.fit_ridge(features, targets, torch.ones_like(targets), [1])
    torch.testing.assert_close(found.predict(features)[0], targets, atol=1e-3, rtol=0)
    assert features.largest == ridge.ROWS_PER_CHUNK


@pytest.mark.parametrize("task", CRITERIA)
def test_a_probe_learns_and_its_probabilities_match_the_prevalence(task):
    criterion, test = CRITERIA[task], planted(2000, seed=2)
    probe, _ = choose_probe(criterion, planted(400), planted(200, seed=1), CPU.device)
    scores = criterion.to_probabilities(probe(torch.tensor(test.inputs)))
    assert roc_auc_score(test.targets.labels_NC, scores) > 0.95
    np.testing.assert_allclose(scores.mean(dim=0), [0.6, 0.3, 0.1], atol=0.06)


def test_a_probe_from_a_balanced_selection_finds_the_rare_class_as_often_as_the_others():
    train = planted(600, strength=0.6, shares=[1 / 3] * 3)
    val, test = (planted(1500, seed, strength=0.6) for seed in (1, 2))
    probe, _ = choose_probe(CRITERIA["multiclass"], train, val, CPU.device)
    true, predicted = test.targets.primary_class_N, probe(torch.tensor(test.inputs)).argmax(dim=1)
    assert np.ptp([(predicted[true == n] == n).float().mean() for n in range(3)]) < 0.15


def test_an_unknown_label_is_not_a_negative():
    train, test = planted(600), planted(2000, seed=1)
    labels = train.targets.labels_NC.clone()
    hidden = torch.nonzero(labels[:, 0] == 1)[40:, 0]  # Most of the positives become unknown.

    def auroc_and_scores(label):
        labels[hidden, 0] = label
        data = Dataset(train.inputs, train.targets._replace(labels_NC=labels))
        scores = fit_probe(Multilabel(), data, ProbeSettings(), CPU.device)(
            torch.tensor(test.inputs)
        )
        return roc_auc_score(test.targets.labels_NC[:, 0], scores[:, 0]), scores

    as_unknown, scores = auroc_and_scores(-1)
    as_negative, other_scores = auroc_and_scores(0)
    assert as_unknown > 0.97 > as_negative
    torch.testing.assert_close(scores[:, 1:], other_scores[:, 1:])


@pytest.mark.parametrize("labels", [0, 1, -1])
def test_a_class_with_nothing_to_learn_and_constant_features_give_finite_scores(labels):
    train = planted(30)
    train.targets.labels_NC[:, 0] = labels
    for data in (train, train._replace(inputs=np.ones_like(train.inputs))):
        probe, _ = choose_probe(Multilabel(), data, data, CPU.device)
        assert probe(torch.tensor(planted(5, seed=1).inputs)).isfinite().all()


def test_a_probes_heat_map_adds_up_to_its_logit_and_shows_the_right_cell():
    probe = fit_probe(Multilabel(), planted(600), ProbeSettings(), CPU.device)
    test = planted(200, seed=1, strength=4)
    grids = torch.tensor(test.inputs)
    heat = probe.contributions(grids)
    erased = grids.clone()
    erased[:, 5] = probe.mean[5]
    torch.testing.assert_close(probe(grids) - probe(erased), heat[:, :, 5], atol=1e-4, rtol=0)
    own_class = test.targets.primary_class_N
    assert (heat[torch.arange(200), own_class].argmax(dim=1) == 5 * own_class).all()


@pytest.mark.parametrize("side", [2, 4, 7, 12])
def test_a_cell_is_the_mean_over_its_area(side):
    maps = torch.rand(2, 5, side, side)
    expected = F.avg_pool2d(F.interpolate(maps, scale_factor=4), side).flatten(2).mT
    torch.testing.assert_close(grid_features([maps]), expected)


def test_the_projection_that_stored_models_rely_on_never_changes():
    maps = torch.arange(256.0).view(1, 256, 1, 1)
    assert (16 * grid_features([maps])[0, 0, :4]).tolist() == [-1756.0, 1724.0, 1300.0, -196.0]


@pytest.mark.parametrize(
    ("name", "maps"),
    [
        ("tiny", 2),
        ("densenet121", 4),
        ("test_resnet", 4),
        ("test_vit", 4),
        ("test_convnext", 4),
        ("hiera_tiny_224", 4),
    ],
)
def test_the_last_stage_is_the_networks_own_output(name, maps):
    network = Classifier(name, 1, CPU).eval()
    images = to_images(torch.tensor(spots(0, 1).inputs), 224)
    with torch.no_grad():
        stages = network.stage_maps(images)
        torch.testing.assert_close(stages[-1], network.feature_maps(images))
    assert len(stages) >= maps


@pytest.mark.parametrize("stages", [1, 2, 3])
def test_shared_stages_give_the_same_logits_as_the_whole_network(stages):
    network = Classifier("densenet121", 2, CPU).eval()
    images = to_images(torch.tensor(spots(0, 2).inputs), 64)
    with torch.no_grad():
        expected = network(images)
        network.shared_stages = stages
        model = Model(network, None, None)
        found = model(model.prepare_inputs(images)).logits_BC
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    assert (expected[0] - expected[1]).abs().max() > 2e-3


def test_a_few_validation_images_that_are_all_right_do_not_make_the_probe_certain():
    train, val = planted(200, strength=5), planted(16, seed=1, strength=5)
    probe, _ = choose_probe(Multilabel(), train, val, CPU.device)
    logits = probe(torch.tensor(val.inputs))
    assert ((logits > 0) == (val.targets.labels_NC == 1)).all()
    assert logits.abs().max() < 15
