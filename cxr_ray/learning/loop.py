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
from cxr_ray.learning.examples import Examples, prevalence, unweighting
from cxr_ray.learning.network import Network
from cxr_ray.learning.objectives import Objective
from cxr_ray.learning.recipes import Recipe
from cxr_ray.learning.schedule import Epoch, best_epoch, image_size, is_over, learning_rate
from cxr_ray.learning.steps import Stepper
from cxr_ray.learning.team import Team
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
    team: Team = field(default_factory=Team)
    compiled: bool = False  # on a lone GPU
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
        step = Stepper(training, phase)
        if state.history and state.history[-1].phase == number:
            step.restore(state.optimizer)
        elif state.history and state.history[-1].phase < number:
            network.load_state_dict(state.best_weights)
        while not is_over(phase, number, state.history):
            seed = training.seed + len(state.history) + (training.team.rank << 32)
            with _seeded(network.hardware.device, seed):
                history = [*state.history, _epoch(training, number, step, state.history)]
            weights = {name: t.to("cpu", copy=True) for name, t in network.state_dict().items()}
            best = weights if best_epoch(history) is history[-1] else state.best_weights
            state = Snapshot(history, weights, best, step.optimizer.state_dict()["state"])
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


def _epoch(training: Training, number: int, step: Stepper, history: list[Epoch]) -> Epoch:
    started = time.perf_counter()
    network, train, val, team = training.network, training.train, training.val, training.team
    phase = training.recipe.phases[number]
    done = sum(epoch.phase == number for epoch in history)
    size = image_size(phase, done, training.size)
    rng = np.random.default_rng([training.seed, len(history)])
    batches = _batches(rng.permutation(len(train.pixels)), training.recipe.batch_size, team)

    network.train()
    # Under a head that trains alone, batch norm keeps its statistics. In frozen stages it adapts.
    network.features.train(phase.trains == "all")
    total = torch.zeros(1, device=network.hardware.device)
    for n, rows in enumerate(batches):
        total += step(rows, size, learning_rate(phase, done + (n + 0.5) / len(batches)), rng)
        training.on_progress(len(history) + (n + 1) / len(batches))

    team.agree_on_statistics(network)
    own = team.share(np.arange(len(val.pixels)))
    val_logits = team.gathered(inference.logits(network, val.pixels, training.size, own))
    val_logits = val_logits + unweighting(training.objective, train)
    val_loss = validation_loss(training.objective, val_logits, val)
    train_loss = team.gathered(total.cpu()).sum().item() / len(batches)
    if not math.isfinite(train_loss + val_loss):
        raise FloatingPointError(
            f"the loss is not finite in epoch {len(history) + 1}; lower train.learning_rate"
        )
    training.on_validation(val_logits)
    return Epoch(number, size, train_loss, val_loss, time.perf_counter() - started)


def _batches(order: np.ndarray, size: int, team: Team) -> np.ndarray:
    """The first images fill the last batch up: one shape suits batch norm, and one CUDA graph."""
    size = min(size, max(len(order), 2 * team.size))
    return np.resize(order, (math.ceil(len(order) / size), size))
