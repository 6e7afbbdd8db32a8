"""Passes of a pretrained network over the images. Their results go to the store, for all runs.

PyTorch is imported inside the functions that need it, so the driver never loads it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from cxr_ray.cluster.placement import Placement
from cxr_ray.errors import InputError
from cxr_ray.finished.batches import from_pixels_column
from cxr_ray.own_code import is_own_code, source_digests
from cxr_ray.recipes import RECIPES
from cxr_ray.storage.array_cache import ArrayCache
from cxr_ray.study.network_settings import BUILT_IN_NETWORKS, NetworkSettings

if TYPE_CHECKING:
    from torch import Tensor

    from cxr_ray.learning.classifier import Classifier
    from cxr_ray.learning.hardware import Hardware


@dataclass(frozen=True)
class PretrainedNetwork:
    setting: str  # `network` or `embedder`, for messages
    settings: NetworkSettings
    weights: bytes | None = field(repr=False)

    @property
    def identity(self) -> list[object]:
        """All that decides its features, for the keys of stored work."""
        architecture, options = self.settings.architecture, self.settings.options.given()
        return [
            architecture,
            self.weights,
            *([options] if options else []),
            *source_digests(architecture),
        ]

    def load(self, hardware: "Hardware", size: int) -> "Classifier":
        from cxr_ray.learning.classifier import Classifier

        network = Classifier(
            self.settings.architecture, 1, hardware, options=self.settings.options, size=size
        )
        return network.load_backbone(self.weights).eval()


@dataclass(frozen=True, kw_only=True)
class FrozenPass:
    """A network, and the parts of the store that get its results. None stands for "not needed"."""

    network: PretrainedNetwork
    precision: str
    size: int
    embeddings: ArrayCache | None = None
    grids: ArrayCache | None = None
    shared_stages: int = 0
    # The activations after those stages. View 0 is the image itself, and the others are augmented.
    views: dict[int, ArrayCache] = field(default_factory=dict)

    def without_augmented_views(self) -> "FrozenPass":
        return replace(self, views={0: self.views[0]} if self.views else {})

    def only_augmented_views(self) -> "FrozenPass":
        views = {view: cache for view, cache in self.views.items() if view}
        return replace(self, embeddings=None, grids=None, views=views)

    def outputs(self) -> list[ArrayCache]:
        return [cache for cache in (self.embeddings, self.grids, *self.views.values()) if cache]


class FrozenPassWorker:
    def __init__(self, placement: Placement, plan: FrozenPass) -> None:
        import torch

        from cxr_ray.learning.hardware import Hardware

        torch.set_num_threads(placement.threads)
        self._plan = plan
        hardware = Hardware.detect(plan.precision, placement.device)
        self._network = plan.network.load(hardware, plan.size)

    def __call__(self, batch: pa.Table) -> pa.Table:
        if digests := batch.filter(batch["pixels"].is_valid())["digest"].to_pylist():
            self._store(digests, from_pixels_column(batch))
        hardware = pa.repeat(str(self._network.hardware), len(batch))
        return batch.drop_columns("pixels").append_column("hardware", hardware)

    def _store(self, digests: list[str], pixels_NHW: np.ndarray) -> None:
        import torch

        from cxr_ray.learning.inference import batch_rows, to_network_input

        size, hardware = self._plan.size, self._network.hardware
        by_batch = []
        with torch.inference_mode():
            for rows in batch_rows(np.arange(len(digests)), size, hardware):
                images_B1HW = to_network_input(pixels_NHW[rows], size, hardware)
                by_batch.append(self._compute(images_B1HW, [digests[row] for row in rows]))
        for cache in self._plan.outputs():
            values = torch.cat([results[cache] for results in by_batch]).cpu().numpy()
            cache.put(dict(zip(digests, values, strict=True)))

    def _compute(self, images_B1HW: "Tensor", digests: list[str]) -> "dict[ArrayCache, Tensor]":
        from cxr_ray.learning.grid import grid_features

        plan, network = self._plan, self._network
        results = {}
        stage_maps = network.stage_maps(images_B1HW) if plan.grids else []
        if plan.grids:
            results[plan.grids] = grid_features(stage_maps)
        if plan.embeddings:
            last_BDHW = stage_maps[-1].float() if stage_maps else network.feature_maps(images_B1HW)
            results[plan.embeddings] = last_BDHW.mean(dim=(2, 3))
        for view, cache in plan.views.items():
            own_maps = stage_maps[: plan.shared_stages]
            if view or not own_maps:
                view_B1HW = _augmented(images_B1HW, digests, view) if view else images_B1HW
                own_maps = network.stage_maps(view_B1HW, plan.shared_stages)
            results[cache] = network.activations(own_maps)
        return results


def _augmented(images_B1HW: "Tensor", digests: list[str], view: int) -> "Tensor":
    """An image's transform depends only on its file and the view, and not on its batch."""
    import torch

    from cxr_ray.learning.augment import augment, random_transforms

    generators = [np.random.default_rng([view, int(digest[:15], 16)]) for digest in digests]
    transforms = [random_transforms(RECIPES["fast"].augmentation, 1, rng) for rng in generators]
    return augment(images_B1HW, torch.cat(transforms).to(images_B1HW.device))


def try_networks(
    trials: Sequence[tuple[PretrainedNetwork, list[int]]],
    precision: str,
    device: str,
    needs_grids: bool,
) -> str:
    """Check that each network takes its weights and sizes. Returns the best precision here."""
    from cxr_ray.learning.densenet import DENSENETS
    from cxr_ray.learning.grid import grid_features
    from cxr_ray.learning.hardware import Hardware
    from cxr_ray.learning.inference import logits, to_network_input

    hardware = Hardware.detect(precision, device)
    for pretrained, sizes in trials:
        name, settings = pretrained.setting, pretrained.settings
        try:
            network = pretrained.load(hardware, max(sizes))
            if settings.architecture not in DENSENETS:  # DenseNet takes any size.
                for size in sizes:
                    black_1HW = np.zeros((1, size, size), np.uint8)
                    logits(network, black_1HW, size)
                    if needs_grids and name == "network":
                        grid_features(
                            network.stage_maps(to_network_input(black_1HW, size, hardware))
                        )
        except InputError as error:
            raise InputError(f"{name}.weights: {settings.weights}: {error}") from None
        except (AssertionError, RuntimeError) as error:
            raise InputError(
                f"{name}: {settings.architecture} fails here or at this size ({error}). "
                "If it takes one size only, set train.size to that, and train.grow_from to 1."
            ) from None
    return Hardware.detect("auto", device).precision


def modules_to_run(network: PretrainedNetwork) -> list[str]:
    is_ours = network.settings.architecture in BUILT_IN_NETWORKS
    is_timms = not (is_ours or is_own_code(network.settings.architecture))
    return ["cxr_ray.learning.inference", *(["timm"] if is_timms else [])]
