import dataclasses
import io
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import torchvision
from conftest import ROOT
from sklearn.metrics import roc_auc_score
from spots import CPU, spots, training

from cxr_ray import InputError
from cxr_ray.cohort.cohort import Cohort
from cxr_ray.cohort.weighting import training_weights
from cxr_ray.learning import inference
from cxr_ray.learning.augment import augment, random_transforms, to_images
from cxr_ray.learning.calibration import Calibration, calibrate
from cxr_ray.learning.checkpoint import Checkpoint
from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.criteria import Multiclass, Multilabel, Targets, prior_correction
from cxr_ray.learning.dataset import Dataset
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.loop import fit
from cxr_ray.learning.model import grad_cam
from cxr_ray.learning.schedule import Epoch, best_epoch, image_size, phase_is_over, share_done
from cxr_ray.learning.step import TrainingStep
from cxr_ray.learning.validation import validation_loss
from cxr_ray.recipes import RECIPES, Augmentation
from cxr_ray.study.network_settings import NetworkSettings
from cxr_ray.study.study_file import load_study
from cxr_ray.study.weights import read_weights


def changed(images, ranges, rng):
    return augment(images, random_transforms(ranges, len(images), rng), ranges.noise)


def gradient(objective, logits, labels, primary):
    logits = torch.tensor([logits], requires_grad=True)
    objective.loss(logits, Targets(torch.tensor([labels]), torch.tensor([primary]))).backward()
    return logits.grad[0].sign().tolist()


def test_unknown_labels_and_second_findings_are_never_pushed_down():
    logits = [0.1, 0.2, 0.3, 0.4]
    assert gradient(Multilabel(), logits, [1, 1, 0, -1], 0) == [-1, -1, 1, 0]
    assert gradient(Multiclass(), logits, [1, 1, 0, -1], 0) == [-1, 0, 1, 0]
    assert gradient(Multiclass(), logits, [1, -1, -1, -1], 0) == [-1, 0, 0, 0]
    assert gradient(Multilabel(), logits, [-1, -1, -1, -1], 0) == [0, 0, 0, 0]


def test_with_all_labels_known_the_losses_are_the_usual_ones():
    logits, data = torch.linspace(-2, 3, 16).view(8, 2), spots(0, 8).targets
    arguments = (logits, data)
    binary = F.binary_cross_entropy_with_logits(logits, data.labels_NC.float())
    torch.testing.assert_close(Multilabel().loss(*arguments), binary)
    torch.testing.assert_close(
        Multiclass().loss(*arguments), F.cross_entropy(logits, data.primary_class_N)
    )


@pytest.mark.parametrize("hardware", [CPU, dataclasses.replace(CPU, precision="bfloat16")])
@pytest.mark.parametrize("objective", [Multilabel(), Multiclass()])
def test_the_loop_learns(objective, hardware):
    run, test = training(epochs=5, criterion=objective, hardware=hardware), spots(2, 60)
    fit(run)
    scores = objective.to_probabilities(inference.logits(run.network, test.inputs, 32))
    assert scores.dtype == torch.float32
    assert roc_auc_score(test.targets.primary_class_N, scores[:, 1]) > 0.95


@pytest.mark.parametrize("recipe", [name for name in RECIPES if RECIPES[name].phases])
def test_a_run_resumed_after_any_epoch_ends_exactly_as_a_whole_one(recipe):
    saved = []
    whole = training(recipe, on_epoch=lambda snapshot: saved.append(snapshot.to_bytes()))
    history = fit(whole)
    for data in saved:
        resumed = training(recipe)
        assert [e[:-1] for e in fit(resumed, Checkpoint.from_bytes(data))] == [
            e[:-1] for e in history
        ]
        weights = resumed.network.state_dict(), whole.network.state_dict()
        torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_the_seed_decides_the_run():
    first, again, other = (fit(training(epochs=1, seed=seed))[0].val_loss for seed in (0, 0, 1))
    assert first == again != other


def test_algorithm_2_trains_the_head_with_sgd_and_then_everything_with_adam(monkeypatch):
    optimizers, snapshots, build = [], [], TrainingStep._make_optimizer
    monkeypatch.setattr(
        TrainingStep, "_make_optimizer", lambda *a: optimizers.append(build(*a)) or optimizers[-1]
    )
    run = training("varpedis", epochs=2, rate=None, on_epoch=snapshots.append)
    start = {name: tensor.clone() for name, tensor in run.network.state_dict().items()}
    assert [epoch.phase for epoch in fit(run)] == [0, 0, 1, 1]

    def moved(snapshot):
        return {name for name, tensor in start.items() if not tensor.equal(snapshot.weights[name])}

    assert moved(snapshots[1]) == {"classifier.weight", "classifier.bias"}
    assert moved(snapshots[3]) == set(start)
    assert [type(optimizer) for optimizer in optimizers] == [torch.optim.SGD, torch.optim.Adam]
    sgd, adam = (optimizer.param_groups[0] for optimizer in optimizers)
    assert (sgd["lr"], sgd["momentum"], sgd["nesterov"], sgd["weight_decay"]) == (
        1e-3,
        0.9,
        True,
        0,
    )
    assert (adam["lr"], adam["betas"], adam["weight_decay"]) == (1e-4, (0.9, 0.999), 0)
    assert RECIPES["varpedis"].phases[0].epochs == 10


def test_algorithm_2_stops_after_seven_epochs_without_a_better_validation_loss():
    history = [Epoch(1, 32, 0, loss, 0) for loss in [3, 1, 2, 2, 2, 2, 2, 2, 2]]
    phase = RECIPES["varpedis"].phases[1]
    assert not phase_is_over(phase, 1, history[:-1])
    assert phase_is_over(phase, 1, history)


def test_the_epoch_with_the_best_validation_loss_is_kept():
    val = spots(1, 16)
    contrary = Dataset(
        val.inputs, Targets(1 - val.targets.labels_NC, 1 - val.targets.primary_class_N)
    )
    run = training(epochs=4, val=contrary)
    history = fit(run)
    assert best_epoch(history) is not history[-1]
    loss = run.criterion.loss(inference.logits(run.network, val.inputs, 32), contrary.targets)
    assert loss.item() == best_epoch(history).val_loss


def test_a_diverging_run_fails():
    with pytest.raises(FloatingPointError, match="learning_rate"):
        fit(training(rate=1e30))


def test_images_grow_to_their_full_size():
    fast = RECIPES["fast"]
    sizes = [image_size(fast.phases[0], epoch, 224) for epoch in range(8)]
    assert sizes == [128, 128, 160, 160, 192, 192, 224, 224]
    assert (
        share_done(fast, 224, 0)
        == 0
        < share_done(fast, 224, 4)
        < 0.5
        < share_done(fast, 224, 8)
        == 1
    )


def test_each_image_gets_its_own_augmentation_within_the_ranges():
    images, rng = torch.zeros(200, 1, 40, 40), np.random.default_rng(0)
    images[..., 18:22, 8:12] = 0.5

    def columns(**ranges):
        mass = changed(images, Augmentation(**ranges), rng).sum(dim=(1, 2))
        return (mass * (torch.arange(40) + 0.5)).sum(dim=1) / mass.sum(dim=1)

    torch.testing.assert_close(changed(images, Augmentation(), rng), images)
    assert set(columns(flip=True).round().tolist()) == {10, 30}
    assert 6 <= columns(shift=0.1).min() < 6.5 < 13.5 < columns(shift=0.1).max() <= 14
    assert 19 < columns(degrees=90).max() <= 20
    peaks = changed(images, Augmentation(brightness=0.2), rng).amax(dim=(1, 2, 3))
    assert 0.4 <= peaks.min() < 0.41 < 0.59 < peaks.max() <= 0.6


@pytest.mark.parametrize(("flag", "precision"), [(True, "bfloat16"), (False, "float32")])
def test_bfloat16_is_used_only_where_the_hardware_has_it(monkeypatch, flag, precision):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": flag})
    assert Hardware.detect().precision == precision


def test_embeddings_are_those_of_torchvisions_imagenet_densenet():
    weights, pixels = (
        read_weights(NetworkSettings().weights),
        spots(0, 4).inputs.repeat(2, 1).repeat(2, 2),
    )
    reference = torchvision.models.densenet121().eval()
    reference.load_state_dict(safetensors.torch.load(weights))
    imagenet = torchvision.models.DenseNet121_Weights.IMAGENET1K_V1.transforms()
    reference.classifier = torch.nn.Identity()
    images = torch.tensor(pixels).unsqueeze(1).repeat(1, 3, 1, 1) / 255
    expected = reference(torchvision.transforms.Normalize(imagenet.mean, imagenet.std)(images))
    found = inference.embeddings(
        Classifier("densenet121", 1, CPU).load_backbone(weights), pixels, 64
    )
    assert F.cosine_similarity(found, expected).min() > 0.999999


def test_a_local_state_dict_loads_and_a_wrong_one_is_refused():
    source, file = Classifier("tiny", 9, CPU, seed=5).state_dict(), io.BytesIO()
    torch.save({name.replace("norm1", "norm.1"): t for name, t in source.items()}, file)
    loaded = Classifier("tiny", 2, CPU).load_backbone(file.getvalue())
    assert loaded.features.conv0.weight.equal(source["features.conv0.weight"])
    with pytest.raises(InputError, match="not densenet121 weights"):
        Classifier("densenet121", 2, CPU).load_backbone(file.getvalue())
    with pytest.raises(InputError, match="not a whole"):
        Classifier("tiny", 2, CPU).load_backbone(file.getvalue()[:-500])


def test_learning_needs_none_of_the_data_libraries():
    absent = ["ray", "pyarrow", "pandas", "pydantic", "faiss", "sklearn", "pydicom", "cv2"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import cxr_ray.learning.loop"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_covscreen_trains_two_dense_layers_with_dropout_and_then_everything():
    snapshots, dropping = [], set()
    run = training("covscreen", epochs=1, rate=None, on_epoch=snapshots.append)
    start = {name: tensor.clone() for name, tensor in run.network.state_dict().items()}
    run.network.neck[0].register_forward_hook(
        lambda layer, *_: dropping.add((len(snapshots), layer.training, torch.is_grad_enabled()))
    )
    fit(run)
    changed = [{n for n, t in start.items() if not t.equal(s.weights[n])} for s in snapshots]
    assert {name.rpartition(".")[0] for name in changed[0]} == {"neck.1", "classifier"}
    assert "features.conv0.weight" in changed[1]
    assert dropping == {(epoch, on, on) for epoch in (0, 1) for on in (True, False)}
    recipe = RECIPES["covscreen"]
    assert {(p.optimizer, p.learning_rate, p.epochs, p.patience) for p in recipe.phases} == {
        ("adam", 1e-6, 30, 3)
    }
    assert (recipe.batch_size, recipe.class_weights) == (8, True)


def test_shear_slants_and_noise_has_its_strength():
    images, rng = torch.zeros(100, 1, 40, 40), np.random.default_rng(0)
    images[..., 19:21] = 1
    slanted = changed(images, Augmentation(shear=20), rng)[:, 0]
    tops, middles = (slanted[:, row].argmax(dim=1) for row in (0, 20))
    assert set(middles.tolist()) <= {19, 20} and 12 <= tops.min() < 14 < 25 < tops.max() <= 27
    noisy = changed(torch.full_like(images, 0.5), Augmentation(noise=0.02), rng)
    assert noisy.std().item() == pytest.approx(0.02, rel=0.02)


def weights_of(labels, sources, multiclass=False, by_class=False, by_source=False, constants=None):
    labels, rows = np.asarray(labels).astype(np.int8), np.arange(len(labels))
    cohort = Cohort(labels, rows, np.array(sources), rows, np.array(sources), rows < 0)
    classes = list("ABC"[: labels.shape[1]])
    task = {"kind": "multiclass" if multiclass else "multilabel", "classes": classes}
    train = {"class_weights": by_class, "source_weights": by_source}
    train["class_constants"] = dict(zip(classes, constants or (), strict=False))
    study = load_study({"sources": {"nih": {"path": "nih"}}, "task": task, "train": train})
    return training_weights(study, cohort, rows)


def test_class_weights_are_equation_1():
    labels = np.eye(3)[[0] * 6 + [1] * 3 + [2]]
    weights = weights_of(labels, [0] * 10, multiclass=True, by_class=True, constants=[1, 1, 2])
    assert weights[[0, 6, 9], 0] == pytest.approx([10 / (3 * 6), 10 / (3 * 3), 2 * 10 / (3 * 1)])
    weights = weights_of([[1], [0], [0], [0], [-1]], [0] * 5, by_class=True)
    assert weights[:, 0] == pytest.approx([2, 2 / 3, 2 / 3, 2 / 3, 0])


def test_source_weights_make_the_source_independent_of_the_label():
    sources = np.repeat([0, 1, 2], [50, 100, 30])
    mixed = np.r_[[1] * 40, [0] * 10, [1] * 20, [0] * 80, [1], [0] * 29]
    weights = weights_of(np.column_stack([mixed, sources == 0]), sources, by_source=True)
    for source in (0, 1):
        here = sources == source
        assert np.average(mixed[here], weights=weights[here, 0]) == pytest.approx(12 / 30)
    assert not weights[sources == 2, 0].any()
    assert (weights[:, 1] == 1).all()  # nothing else could teach this class


@pytest.mark.parametrize("objective", [Multilabel(), Multiclass()])
def test_the_loss_follows_the_weights(objective):
    logits, data = torch.linspace(-2, 3, 16).view(8, 2), spots(0, 8).targets
    weights = torch.tensor([2.0, 0.0]).repeat(4)[:, None].expand(8, 2)
    weighted = objective.loss(logits, data._replace(weights_NC=weights))
    alone = objective.loss(logits[::2], Targets(data.labels_NC[::2], data.primary_class_N[::2]))
    torch.testing.assert_close(weighted, alone)


def logistic(seed, count, prevalence_logit=0.0):
    """Examples of two classes, and the true logit of the second."""
    rng = np.random.default_rng(seed)
    truth = torch.tensor(rng.normal(prevalence_logit, 1.5, count))
    primary = (torch.tensor(rng.random(count)) < truth.sigmoid()).long()
    return Dataset(None, Targets(F.one_hot(primary, 2), primary)), torch.stack(
        [-truth, truth], dim=1
    )


@pytest.mark.parametrize("objective", [Multilabel(), Multiclass()])
def test_recognising_the_source_does_not_lower_the_validation_loss(objective):
    val, logits = logistic(0, 300)
    sources = (
        val.targets.primary_class_N + (torch.arange(300) % 10 == 0)
    ) % 2  # the label, nine times in ten
    shortcut = torch.stack([1 - 2.0 * sources, 2.0 * sources - 1], dim=1)
    assert validation_loss(objective, shortcut, val) < validation_loss(objective, logits / 2, val)
    val = val._replace(sites_N=sources)
    nothing, source, disease, both = (
        validation_loss(objective, x, val)
        for x in (0 * logits, shortcut, logits / 2, logits / 2 + 3 * shortcut)
    )
    assert source == pytest.approx(nothing, abs=1e-6) and both == pytest.approx(disease, abs=1e-6)
    assert disease < nothing - 0.02


def test_where_only_the_shortcut_can_be_validated_a_run_keeps_its_last_epoch():
    val = spots(1, 16)
    history = fit(
        training("covscreen", epochs=5, val=val._replace(sites_N=val.targets.primary_class_N))
    )
    assert len(history) == 10 and best_epoch(history) is history[-1]


@pytest.mark.parametrize(("objective", "scale"), [(Multilabel(), 3), (Multiclass(), 1.5)])
def test_calibration_takes_back_overconfidence_and_class_weights(objective, scale):
    val, logits = logistic(0, 4000, -1.5)
    weights = weights_of(val.targets.labels_NC, [0] * 4000, objective.is_exclusive, by_class=True)
    shift = prior_correction(objective, val.targets._replace(weights_NC=torch.tensor(weights)))
    taught = scale * (logits - shift * (2 if objective.is_exclusive else 1))
    truth = logits[:, 1].sigmoid()
    before, after = (
        (calibration.probabilities(objective, taught)[:, 1] - truth).abs().mean()
        for calibration in (Calibration(), calibrate(objective, taught, val.targets, shift))
    )
    assert after < 0.02 < 0.1 < before


def test_calibration_on_a_few_contrary_images_keeps_the_order():
    val, logits = logistic(0, 6)
    assert min(calibrate(Multilabel(), -5 * logits, val.targets, torch.zeros(2)).slopes) > 0


@pytest.mark.parametrize("hidden", [0, 8])
def test_grad_cam_is_the_maps_weighted_by_their_mean_gradient(hidden):
    network = Classifier("tiny", 3, CPU, hidden=hidden).eval()
    maps = (
        network.feature_maps(to_images(torch.tensor(spots(0, 2).inputs), 32))
        .detach()
        .requires_grad_()
    )
    (gradients,) = torch.autograd.grad(network.head(maps.mean(dim=(2, 3)))[:, 1].sum(), maps)
    expected = (gradients.sum(dim=(2, 3), keepdim=True) * maps).sum(dim=1)
    torch.testing.assert_close(grad_cam(network, maps.detach())[:, 1], expected)
