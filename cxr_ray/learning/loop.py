"""The training loop. A run that resumes from a checkpoint ends like an uninterrupted one."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from cxr_ray.learning import inference
from cxr_ray.learning.checkpoint import Checkpoint
from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.criteria import Criterion, prevalence, prior_correction
from cxr_ray.learning.dataset import Dataset
from cxr_ray.learning.distributed import DistributedContext
from cxr_ray.learning.schedule import Epoch, best_epoch, image_size, learning_rate, phase_is_over
from cxr_ray.learning.step import TrainingStep
from cxr_ray.learning.validation import validation_loss
from cxr_ray.recipes import Recipe


@dataclass(kw_only=True)
class Training:
    network: Classifier
    recipe: Recipe
    criterion: Criterion
    train: Dataset
    val: Dataset
    size: int
    seed: int
    # It gives an epoch other images, or other activations of the same images, than `train` has.
    dataset_for_epoch: Callable[[int], Dataset] | None = None
    augmentation: Callable[[Tensor], Tensor] | None = None  # a user's own, in place of the recipe's
    can_use_cuda_graphs: bool = True  # A user's own code may do things that a graph cannot capture.
    distributed: DistributedContext = field(default_factory=DistributedContext)
    compile: bool = False
    on_step: Callable[[float], None] = lambda epochs_done: None
    on_validation: Callable[[Tensor], None] = lambda logits_NC: None
    on_epoch: Callable[[Checkpoint], None] = lambda checkpoint: None


def fit(training: Training, resume: Checkpoint | None = None) -> list[Epoch]:
    """Train through the recipe's phases, and leave the network at its best validation loss."""
    network = training.network
    device = network.hardware.device
    state = resume or Checkpoint()
    if resume:
        network.load_state_dict(resume.weights)
    else:
        _start_head_at_prevalence(training)
    for number, phase in enumerate(training.recipe.phases):
        step = TrainingStep(training, phase)
        if state.history and state.history[-1].phase == number:
            step.restore(state.optimizer_state)
        elif state.history and state.history[-1].phase < number:
            network.load_state_dict(state.best_weights)
        while not phase_is_over(phase, number, state.history):
            # Dropout and noise use PyTorch's own generator, so it gets a seed for each epoch.
            seed = training.seed + len(state.history) + (training.distributed.rank << 32)
            with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
                torch.manual_seed(seed)
                history = [*state.history, _train_epoch(training, number, step, state.history)]
            weights = {name: t.to("cpu", copy=True) for name, t in network.state_dict().items()}
            best_weights = weights if best_epoch(history) is history[-1] else state.best_weights
            state = Checkpoint(history, weights, best_weights, step.optimizer.state_dict()["state"])
            training.on_epoch(state)
    network.load_state_dict(state.best_weights)
    return state.history


@torch.no_grad()
def _start_head_at_prevalence(training: Training) -> None:
    """A random head would send large gradients that damage the pretrained features."""
    labels_NC, _, weights_NC = training.train.targets
    last_layer = training.network.classifier
    last_layer.weight.zero_()
    last_layer.bias.copy_(training.criterion.to_logits(prevalence(labels_NC, weights_NC)))


def _train_epoch(
    training: Training, phase_number: int, step: TrainingStep, history: list[Epoch]
) -> Epoch:
    started = time.perf_counter()
    network = training.network
    distributed = training.distributed
    phase = training.recipe.phases[phase_number]
    done_in_phase = sum(epoch.phase == phase_number for epoch in history)
    size = image_size(phase, done_in_phase, training.size)
    rng = np.random.default_rng([training.seed, len(history)])
    dataset = training.train
    if training.dataset_for_epoch:
        dataset = training.dataset_for_epoch(len(history))
    order = rng.permutation(len(dataset.inputs))
    # The last batch is padded with the epoch's first images, so that all batches have one size.
    batch_size = min(training.recipe.batch_size, max(len(order), 2 * distributed.world_size))
    batches = np.resize(order, (math.ceil(len(order) / batch_size), batch_size))

    network.train()
    # While only the head trains, batch norm keeps its statistics. In frozen stages it still adapts,
    # unless they are shared, and so never run here.
    network.features.train(phase.trains == "all")
    loss_sum = torch.zeros(1, device=network.hardware.device)
    for n, rows in enumerate(batches):
        rate = learning_rate(phase, done_in_phase + (n + 0.5) / len(batches))
        loss_sum += step(dataset, rows, size, rate, rng)
        training.on_step(len(history) + (n + 1) / len(batches))

    distributed.broadcast_buffers(network)
    val_rows = distributed.own_rows(len(training.val.inputs))
    logits_NC = distributed.gather(
        inference.logits(network, training.val.inputs, training.size, val_rows)
    )
    logits_NC = logits_NC + prior_correction(training.criterion, training.train.targets)
    val_loss = validation_loss(training.criterion, logits_NC, training.val)
    train_loss = distributed.gather(loss_sum.cpu()).sum().item() / len(batches)
    if not math.isfinite(train_loss + val_loss):
        epoch = len(history) + 1
        raise FloatingPointError(
            f"the loss is not finite in epoch {epoch}; lower train.learning_rate"
        )
    training.on_validation(logits_NC)
    return Epoch(phase_number, size, train_loss, val_loss, time.perf_counter() - started)
