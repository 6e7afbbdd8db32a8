"""One optimisation step: augment a batch, compute its loss, and update the weights."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from cxr_ray.errors import InputError
from cxr_ray.learning.augment import augment, random_transforms, to_images
from cxr_ray.learning.criteria import Targets
from cxr_ray.learning.cuda_graphs import CudaGraphStep
from cxr_ray.learning.dataset import Dataset
from cxr_ray.learning.densenet import DENSENETS
from cxr_ray.recipes import Phase

if TYPE_CHECKING:
    from cxr_ray.learning.loop import Training


class TrainingStep:
    """Holds the optimiser of one phase. On a single GPU, it replays DenseNet's steps as a graph."""

    def __init__(self, training: "Training", phase: Phase) -> None:
        network = training.network
        network.freeze_for(phase)
        self._training = training
        self._hardware = network.hardware
        self._model: Callable[[Tensor], Tensor] = training.distributed.wrap(network)
        self._graph = None
        # Other networks may do things that a graph cannot capture.
        can_capture = self._hardware.has_cuda_graphs and network.architecture in DENSENETS
        if can_capture and training.can_use_cuda_graphs and training.distributed.world_size == 1:
            self._graph = CudaGraphStep(self._hardware.device)
            if training.compile and phase.trains == "all":
                self._model = torch.compile(network, dynamic=False)
        self.optimizer = self._make_optimizer(phase)

    def __call__(
        self, dataset: Dataset, rows: np.ndarray, size: int, rate: float, rng: np.random.Generator
    ) -> Tensor:
        """Train on these rows at this image size. Returns this worker's part of their loss."""
        training = self._training
        labels_NC, primary_class_N, weights_NC = dataset.targets
        transforms_B7 = random_transforms(training.recipe.augmentation, len(rows), rng)
        own = training.distributed.own_rows(len(rows))
        labels_BC = labels_NC[rows[own]]
        all_terms = training.criterion.term_count(labels_NC[rows]).clamp(min=1)
        # A CUDA graph takes only tensors. Passing the size as a shape makes it capture anew.
        inputs = (
            torch.from_numpy(dataset.inputs[rows[own]]),
            torch.empty(size, 0),
            transforms_B7[own],
            torch.tensor(rate),
            training.criterion.term_count(labels_BC) / all_terms,
            labels_BC,
            primary_class_N[rows[own]],
            torch.ones(labels_BC.shape) if weights_NC is None else weights_NC[rows[own]],
        )
        return self._graph(self._update, *inputs) if self._graph else self._update(*inputs)

    def restore(self, optimizer_state: dict[int, dict[str, Tensor]]) -> None:
        rates = [group["lr"] for group in self.optimizer.param_groups]
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": optimizer_state})
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        # A fused step walks a weight and its moments in memory order, so they need the same layout.
        for weight, moments in self.optimizer.state.items():
            for name, moment in moments.items():
                if moment.shape == weight.shape:
                    moments[name] = torch.empty_like(weight).copy_(moment)

    def _update(
        self,
        stored: Tensor,
        size: Tensor,
        transforms: Tensor,
        rate: Tensor,
        share: Tensor,
        *rest: Tensor,
    ) -> Tensor:
        """`share` is this worker's share of the terms in the batch's loss."""
        training = self._training
        device, image_device = self._hardware.device, self._hardware.image_device
        for group in self.optimizer.param_groups:
            group["lr"].copy_(rate)
        inputs = stored.to(image_device)
        # With shared stages, the images were augmented before their activations were stored.
        if training.augmentation:
            inputs = _own_augmentation(training.augmentation, to_images(inputs, len(size)))
        elif not training.network.shared_stages:
            noise = training.recipe.augmentation.noise
            inputs = augment(to_images(inputs, len(size)), transforms.to(image_device), noise)
        targets = Targets(*(tensor.to(device) for tensor in rest))
        loss = share.to(device) * training.criterion.loss(self._model(inputs), targets)
        (loss * training.distributed.world_size).backward()  # DDP takes the mean, and not the sum.
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def _make_optimizer(self, phase: Phase) -> torch.optim.Optimizer:
        """Biases and batch norms get no weight decay. A CUDA graph needs a tensor as rate."""
        parameters = [p for p in self._training.network.parameters() if p.requires_grad]
        groups: list[dict[str, object]] = [
            {"params": [p for p in parameters if p.ndim > 1], "weight_decay": phase.weight_decay},
            {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        fused = self._hardware.device.type != "mps"
        rate_device = self._hardware.device if fused else "cpu"
        for group in groups:
            group["lr"] = torch.tensor(phase.learning_rate).to(rate_device)
        if phase.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=0.9, nesterov=True, fused=fused)
        adam = torch.optim.AdamW if phase.optimizer == "adamw" else torch.optim.Adam
        return adam(groups, fused=fused, capturable=self._graph is not None)


def _own_augmentation(augmentation: Callable[[Tensor], Tensor], images_B1HW: Tensor) -> Tensor:
    augmented = augmentation(images_B1HW)
    if getattr(augmented, "shape", None) != images_B1HW.shape:
        raise InputError("train.augmentation must return a tensor of the shape that it was given")
    return augmented
