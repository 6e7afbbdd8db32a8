"""These need a GPU, and little but PyTorch: `pytest --noconftest tests/test_gpu.py`."""

import dataclasses
import gc

import pytest
import torch
import torch.nn.functional as F
from spots import CPU, spots, training

from cxr_ray.learning import inference, step
from cxr_ray.learning.augment import to_images
from cxr_ray.learning.checkpoint import Checkpoint
from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.criteria import Multiclass, Multilabel, MultilabelWithLoss
from cxr_ray.learning.dataset import Dataset
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.loop import fit
from cxr_ray.learning.losses import focal
from cxr_ray.learning.model import Model, grad_cam
from cxr_ray.learning.probe import ProbeSettings, fit_probe
from cxr_ray.recipes import RECIPES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = Hardware(torch.device("cuda"), "bfloat16")
EXACT = dataclasses.replace(GPU, precision="float32")
FINE_TUNING_RECIPES = [name for name, recipe in RECIPES.items() if recipe.phases]


@pytest.fixture
def repeatable():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("objective", [Multilabel(), Multiclass(), MultilabelWithLoss(focal)])
def test_the_loop_learns(objective):
    run, test = training(epochs=5, criterion=objective, hardware=GPU), spots(2, 60)
    fit(run)
    scores = objective.to_probabilities(inference.logits(run.network, test.inputs, 32))[:, 1]
    assert (scores[1::2, None] > scores[::2]).float().mean() > 0.95


@pytest.mark.parametrize("recipe", FINE_TUNING_RECIPES)
def test_replayed_steps_are_the_steps_themselves(recipe, repeatable, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    sets = {"train": spots(0, 65, 128), "val": spots(1, 16, 128), "size": 128}
    replayed, direct = (training(recipe, hardware=EXACT, **sets) for _ in range(2))
    history = fit(replayed)
    assert len(replays) > 20
    monkeypatch.setattr(step, "CudaGraphStep", lambda device: None)
    losses = [[epoch.train_loss for epoch in epochs] for epochs in (history, fit(direct))]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    weights = replayed.network.state_dict(), direct.network.state_dict()
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("recipe", FINE_TUNING_RECIPES)
def test_a_resumed_run_ends_as_a_whole_one(recipe, repeatable):
    saved = []
    whole = training(recipe, hardware=EXACT, on_epoch=lambda s: saved.append(s.to_bytes()))
    fit(whole)
    for data in saved:
        resumed = training(recipe, hardware=EXACT)
        fit(resumed, Checkpoint.from_bytes(data))
        weights = resumed.network.state_dict(), whole.network.state_dict()
        torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)


def test_embeddings_and_heat_maps_are_those_of_the_cpu():
    pixels = spots(0, 6, 64).inputs
    networks = [Classifier("densenet121", 2, hardware) for hardware in (CPU, GPU)]
    embeddings = [inference.embeddings(network, pixels, 64) for network in networks]
    assert F.cosine_similarity(*embeddings).min() > 0.999
    maps = networks[0].feature_maps(to_images(torch.tensor(pixels), 64)).detach()
    on_gpu = grad_cam(networks[1], maps.cuda()).cpu()
    torch.testing.assert_close(on_gpu, grad_cam(networks[0], maps), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("architecture", "compiled"), [("tiny", True), ("test_resnet", False), ("test_vit", False)]
)
def test_compiled_and_other_networks_step_as_on_the_cpu(architecture, compiled, repeatable):
    def losses(hardware):
        network = Classifier(architecture, 2, hardware)
        run = training(epochs=2, rate=1e-3, network=network, compile=compiled)
        return [epoch.train_loss for epoch in fit(run)]

    expected = losses(CPU)
    for _ in range(2):  # the second run compiles nothing
        assert losses(EXACT) == pytest.approx(expected, rel=2e-3)
    assert not compiled or torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1


def test_a_finished_run_gives_its_memory_back_without_a_collection():
    held = []
    gc.disable()
    try:
        for _ in range(3):
            fit(training(epochs=1, hardware=GPU))
            held.append(torch.cuda.memory_allocated())
    finally:
        gc.enable()
    assert held[1] == held[2]


@torch.no_grad()
def probe_logits(hardware):
    """Of a model that has both a probe and a network with a shared stage."""
    data = spots(0, 40)
    images = to_images(torch.tensor(data.inputs), 32)
    network, pretrained = (Classifier("tiny", 2, hardware).eval() for _ in range(2))
    network.shared_stages = 1
    grids = Model(None, None, pretrained).prepare_inputs(images).grid_BGK.cpu().numpy()
    with torch.enable_grad():
        probe = fit_probe(
            Multilabel(), Dataset(grids, data.targets), ProbeSettings(), hardware.device
        )
    model = Model(network, probe, pretrained)
    return model(model.prepare_inputs(images)).logits_BC.cpu()


def test_a_probe_and_shared_stages_give_the_logits_of_the_cpu(repeatable):
    torch.testing.assert_close(probe_logits(EXACT), probe_logits(CPU), rtol=1e-2, atol=1e-2)
