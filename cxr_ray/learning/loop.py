"""The one training loop. It is a function of its arguments: a resumed run ends as a whole one."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from cxr_ray.learning import inference
from cxr_ray.learning.augment import augment, to_images
from cxr_ray.learning.examples import Examples, prevalence, unweighting
from cxr_ray.learning.network import Network
from cxr_ray.learning.objectives import Objective
from cxr_ray.learning.recipes import Phase, Recipe
from cxr_ray.learning.schedule import Epoch, best_epoch, image_size, is_over, learning_rate
from cxr_ray.learning.validation import validation_loss


@dataclass(frozen=True)
class Snapshot:
    """All that is needed to go on after an epoch."""

    history: list[Epoch] = field(default_factory=list)
    weights: dict[str, Tensor] = field(default_factory=dict)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[int, dict[str, Tensor]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Training:
    network: Network
    recipe: Recipe
    objective: Objective
    train: Examples
    val: Examples
    size: int
    seed: int
    on_progress: Callable[[float], None] = lambda epochs_done: None
    on_validation: Callable[[Tensor], None] = lambda logits_NC: None
    on_epoch: Callable[[Snapshot], None] = lambda snapshot: None


def fit(training: Training, resume: Snapshot | None = None) -> list[Epoch]:
    """Train through the recipe's phases, and leave the network at its best validation loss."""
    network = training.network
    state = resume or Snapshot()
    if resume:
        network.load_state_dict(resume.weights)
    else:
        _start_head_at_prevalence(training)
    for number, phase in enumerate(training.recipe.phases):
        network.features.requires_grad_(phase.trains == "all")
        optimizer = _optimizer(network, phase)
        if state.history and state.history[-1].phase == number:
            _restore(optimizer, state.optimizer)
        elif state.history and state.history[-1].phase < number:
            network.load_state_dict(state.best_weights)
        while not is_over(phase, number, state.history):
            with _seeded(network.hardware.device, training.seed + len(state.history)):
                history = [*state.history, _epoch(training, number, optimizer, state.history)]
            weights = {name: t.to("cpu", copy=True) for name, t in network.state_dict().items()}
            best = weights if best_epoch(history) is history[-1] else state.best_weights
            state = Snapshot(history, weights, best, optimizer.state_dict()["state"])
            training.on_epoch(state)
    network.load_state_dict(state.best_weights)
    return state.history


@contextmanager
def _seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Dropout and noise draw from PyTorch's own generator."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


@torch.no_grad()
def _start_head_at_prevalence(training: Training) -> None:
    """A random head would spend the first steps tearing up the pretrained features."""
    head, train = training.network.classifier, training.train
    head.weight.zero_()
    head.bias.copy_(training.objective.logits_of(prevalence(train.labels_NC, train.weights_NC)))


def _optimizer(network: Network, phase: Phase) -> torch.optim.Optimizer:
    trained = [p for p in network.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": phase.weight_decay},
        {"params": [p for p in trained if p.ndim == 1], "weight_decay": 0.0},
    ]
    if phase.optimizer == "sgd":
        return torch.optim.SGD(groups, phase.learning_rate, momentum=0.9, nesterov=True, fused=True)
    adam = torch.optim.AdamW if phase.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, phase.learning_rate, betas=(0.9, 0.999), fused=True)


def _restore(optimizer: torch.optim.Optimizer, state: dict[int, dict[str, Tensor]]) -> None:
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    # A fused step walks a weight and its moments in memory order, so they need the same layout.
    for weight, moments in optimizer.state.items():
        for name, moment in moments.items():
            if moment.shape == weight.shape:
                moments[name] = torch.empty_like(weight).copy_(moment)


def _epoch(
    training: Training, number: int, optimizer: torch.optim.Optimizer, history: list[Epoch]
) -> Epoch:
    started = time.perf_counter()
    network, train, val = training.network, training.train, training.val
    phase, device = training.recipe.phases[number], network.hardware.device
    done = sum(epoch.phase == number for epoch in history)
    size = image_size(phase, done, training.size)
    rng = np.random.default_rng([training.seed, len(history)])
    # Batches of equal size: a last batch of one image would break batch norm.
    steps = min(math.ceil(len(train.pixels) / training.recipe.batch_size), len(train.pixels) // 2)
    batches = np.array_split(rng.permutation(len(train.pixels)), max(steps, 1))

    network.train()
    network.features.train(phase.trains == "all")  # frozen, it keeps its batch statistics too
    total = torch.zeros((), device=device)
    for step, rows in enumerate(batches):
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(phase, done + (step + 0.5) / len(batches))
        images = to_images(train.pixels[rows], size, device)
        loss = training.objective.loss(
            network(augment(images, training.recipe.augmentation, rng)),
            train.labels_NC[rows].to(device),
            train.primary_N[rows].to(device),
            None if train.weights_NC is None else train.weights_NC[rows].to(device),
        )
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total += loss.detach()
        training.on_progress(len(history) + (step + 1) / len(batches))

    val_logits = inference.logits(network, val.pixels, training.size)
    val_logits = val_logits + unweighting(training.objective, train)
    val_loss = validation_loss(training.objective, val_logits, val)
    train_loss = total.item() / len(batches)
    if not math.isfinite(train_loss + val_loss):
        raise FloatingPointError(
            f"the loss is not finite in epoch {len(history) + 1}; lower train.learning_rate"
        )
    training.on_validation(val_logits)
    return Epoch(number, size, train_loss, val_loss, time.perf_counter() - started)
