"""One step of learning: a batch goes in, and the weights move."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from cxr_ray.learning.augment import augment, draw_changes, to_images
from cxr_ray.learning.densenet import DenseFeatures
from cxr_ray.learning.graphs import CudaGraphStep
from cxr_ray.learning.recipes import Phase

if TYPE_CHECKING:
    from cxr_ray.learning.loop import Training


class Stepper:
    """The optimiser of one phase. On a lone GPU, DenseNet's steps are replayed from a graph."""

    def __init__(self, training: "Training", phase: Phase) -> None:
        network = training.network
        self._training, self._device = training, network.hardware.device
        network.freeze(phase)
        self._model: Callable[[Tensor], Tensor] = training.team.in_step(network)
        # Another network may do things that a graph cannot record.
        is_ours = isinstance(network.features, DenseFeatures)
        self._replays = network.hardware.has_cuda_graphs and training.team.size == 1 and is_ours
        if self._replays and training.compiled and phase.trains == "all":
            self._model = torch.compile(network, dynamic=False)
        self.optimizer = self._optimizer(phase)
        self._replayed = CudaGraphStep(self._device) if self._replays else None

    def __call__(
        self, rows: np.ndarray, size: int, rate: float, rng: np.random.Generator
    ) -> Tensor:
        """Returns this worker's part of the batch's loss."""
        training, train, team = self._training, self._training.train, self._training.team
        changes_B7 = draw_changes(training.recipe.augmentation, len(rows), rng)
        mine = team.share(np.arange(len(rows)))
        own, terms = rows[mine], training.objective.terms
        labels_BC = train.labels_NC[own]
        batch = (
            torch.from_numpy(train.pixels[own]),
            torch.empty(size, 0),  # a size must be a shape, for a graph to be recorded anew
            changes_B7[mine],
            labels_BC,
            train.primary_N[own],
            torch.ones(labels_BC.shape) if train.weights_NC is None else train.weights_NC[own],
            terms(labels_BC) / terms(train.labels_NC[rows]).clamp(min=1),
            torch.tensor(rate),
        )
        return self._replayed(self._learn, *batch) if self._replayed else self._learn(*batch)

    def restore(self, state: dict[int, dict[str, Tensor]]) -> None:
        rates = [group["lr"] for group in self.optimizer.param_groups]
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        # A fused step walks a weight and its moments in memory order, so they need the same layout.
        for weight, moments in self.optimizer.state.items():
            for name, moment in moments.items():
                if moment.shape == weight.shape:
                    moments[name] = torch.empty_like(weight).copy_(moment)

    def _learn(self, *batch: Tensor) -> Tensor:
        image_device = self._training.network.hardware.image_device
        pixels_BHW, side, changes_B7 = (tensor.to(image_device) for tensor in batch[:3])
        labels_BC, primary_B, weights_BC, share, rate = (t.to(self._device) for t in batch[3:])
        training = self._training
        for group in self.optimizer.param_groups:
            group["lr"].copy_(rate)
        images = augment(
            to_images(pixels_BHW, len(side)), changes_B7, training.recipe.augmentation.noise
        )
        loss = share * training.objective.loss(
            self._model(images), labels_BC, primary_B, weights_BC
        )
        (loss * training.team.size).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def _optimizer(self, phase: Phase) -> torch.optim.Optimizer:
        trained = [p for p in self._training.network.parameters() if p.requires_grad]
        fused = self._device.type != "mps"
        groups = [
            {
                "params": [p for p in trained if (p.ndim > 1) == decays],
                "weight_decay": phase.weight_decay * decays,
                "lr": torch.tensor(phase.learning_rate, device=self._device if fused else "cpu"),
            }
            for decays in (True, False)
        ]
        if phase.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=0.9, nesterov=True, fused=fused)
        adam = torch.optim.AdamW if phase.optimizer == "adamw" else torch.optim.Adam
        return adam(groups, betas=(0.9, 0.999), fused=fused, capturable=self._replays)
