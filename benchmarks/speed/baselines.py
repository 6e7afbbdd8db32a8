"""The two baselines, which share no code with cxr-ray.

    python -m benchmarks.speed.baselines NIH_FOLDER

trains the plain baseline's folds that results/baselines/ lacks. On a CPU that takes hours.
"""

import argparse
import copy
import json
import math
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
import torchvision
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from benchmarks.speed.nih import FOLDS, KEPT, Nih
from cxr_ray.learning.hardware import Hardware

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CORES = os.cpu_count() or 1
Batches = Iterable[tuple[Tensor, Tensor]]


class Files(torch.utils.data.Dataset):
    def __init__(self, paths_N: np.ndarray, labels_NC: np.ndarray, mode: str, *steps: Any) -> None:
        self.paths_N, self.labels_NC, self.mode = paths_N, labels_NC, mode
        self.transform = v2.Compose(steps)

    def __len__(self) -> int:
        return len(self.paths_N)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        image = Image.open(self.paths_N[row]).convert(self.mode)
        return self.transform(image), torch.tensor(self.labels_NC[row]).float()


class Plain:
    """What public CheXNet code does."""

    size, batch, epochs, patience = 224, 16, 20, 3

    def __init__(self, nih: Nih, weights: str) -> None:
        self.nih, self.weights, self.hardware = nih, weights, Hardware.detect("float32")

    def start(self, steps_per_epoch: int) -> None:
        self.model = torchvision.models.densenet121()
        self.model.load_state_dict(load_file(self.weights))
        self.model.classifier = nn.Linear(1024, self.nih.labels_NC.shape[1])
        self.model.to(self.hardware.device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-4)

    def batches(self, rows: np.ndarray, training: bool) -> Batches:
        steps = [v2.Resize((self.size, self.size)), *[v2.RandomHorizontalFlip()] * training]
        steps += [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
        files = Files(self.nih.paths_N[rows], self.nih.labels_NC[rows], "RGB", *steps)
        on_gpu = self.hardware.device.type == "cuda"
        return DataLoader(files, self.batch, training, num_workers=CORES, pin_memory=on_gpu)

    def forward(self, images: Tensor) -> Tensor:
        with self.hardware.autocast():
            return self.model(images.to(self.hardware.device, non_blocking=True)).float()

    def learn(self, batches: Batches) -> None:
        self.model.train()
        for images, labels in batches:
            logits = self.forward(images)
            self.optimizer.zero_grad()
            labels = labels.to(logits.device, non_blocking=True)
            F.binary_cross_entropy_with_logits(logits, labels).backward()
            self.optimizer.step()

    @torch.inference_mode()
    def logits(self, rows: np.ndarray) -> Tensor:
        self.model.eval()
        return torch.cat([self.forward(images) for images, _ in self.batches(rows, False)]).cpu()


class Tuned(Plain):
    """What a careful timm user does. `tuned_grid.py` finds its best size and epochs."""

    batch, rate = 32, 3e-4

    def __init__(self, nih: Nih, weights: str, size: int = 224, epochs: int = 0) -> None:
        self.epochs = self.patience = epochs or (2 if size == 224 else 3)
        self.nih, self.weights, self.hardware, self.size = nih, weights, Hardware.detect(), size
        files = Files(nih.paths_N, nih.labels_NC, "L", v2.Resize((size, size)), v2.ToImage())
        loader = DataLoader(files, self.batch, num_workers=CORES)
        self.cache = torch.cat([images for images, _ in loader]).to(self.hardware.device)
        self.labels = torch.tensor(nih.labels_NC).float().to(self.hardware.device)
        self.mean, self.std = (torch.tensor(v).view(3, 1, 1).to(self.labels) for v in (MEAN, STD))

    def start(self, steps_per_epoch: int) -> None:
        self.model = timm.create_model("densenet121")
        self.model.load_state_dict(load_file(self.weights))
        self.model.reset_classifier(self.nih.labels_NC.shape[1])
        self.model.to(self.hardware.device, memory_format=torch.channels_last)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), self.rate, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(
            self.optimizer, self.epochs * steps_per_epoch
        )
        self.optimizer.register_step_post_hook(lambda *_: schedule.step())

    def batches(self, rows: np.ndarray, training: bool) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.tensor(np.random.permutation(rows) if training else rows)
        move = v2.RandomAffine(7, (0.05, 0.05), (0.9, 1.1), None, v2.InterpolationMode.BILINEAR)
        for batch in order.to(self.hardware.device).split(self.batch):
            images = self.cache[batch] / 255
            images = ((move(images) if training else images) - self.mean) / self.std
            yield images.contiguous(memory_format=torch.channels_last), self.labels[batch]


def train_fold(baseline: Plain, fold: int) -> dict[str, Any]:
    """`epochs` and `seconds` count only as far as the best validation epoch, and the test."""
    nih, started = baseline.nih, time.perf_counter()
    train, val, test = (nih.rows(fold, role) for role in ("train", "val", "test"))
    torch.manual_seed(fold)
    np.random.seed(fold)
    baseline.start(math.ceil(len(train) / baseline.batch))
    best: dict[str, Any] = {"val_loss": math.inf, "epochs": 0}
    for epoch in range(1, baseline.epochs + 1):
        baseline.learn(baseline.batches(train, True))
        labels = torch.tensor(nih.labels_NC[val]).float()
        loss = F.binary_cross_entropy_with_logits(baseline.logits(val), labels).item()
        if loss < best["val_loss"]:
            weights = copy.deepcopy(baseline.model.state_dict())
            best = {"val_loss": loss, "epochs": epoch, "seconds": time.perf_counter() - started}
        elif epoch - best["epochs"] >= baseline.patience:
            break
    started = time.perf_counter()
    baseline.model.load_state_dict(weights)
    logits = baseline.logits(test).double().numpy().round(3).tolist()
    best["seconds"] += time.perf_counter() - started
    return best | {"trained_on": baseline.hardware.name, "logits": logits}


def pooled(nih: Nih, folds: list[dict[str, Any]]) -> np.ndarray:
    scores_NC = np.empty(nih.labels_NC.shape)
    for fold, result in enumerate(folds):
        scores_NC[nih.rows(fold, "test")] = result["logits"]
    return scores_NC


def kept_plain(nih: Nih, weights: str) -> list[dict[str, Any]]:
    """The plain baseline's results for each fold. Those that results/baselines/ lacks are made."""
    files = [KEPT / f"plain-fold{fold}.json" for fold in range(FOLDS)]
    for fold, file in enumerate(files):
        if not file.exists():
            file.write_text(json.dumps(train_fold(Plain(nih, weights), fold)))
    return [json.loads(file.read_text()) for file in files]


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("nih", type=Path, help="the NIH folder")
    parser.add_argument("--weights", help="a safetensors file; by default, from Hugging Face")
    return parser


def weight_file(given: str | None) -> str:
    from huggingface_hub import hf_hub_download

    return given or hf_hub_download("timm/densenet121.tv_in1k", "model.safetensors")


if __name__ == "__main__":
    given = arguments(__doc__).parse_args()
    nih = Nih.read(given.nih)
    folds = kept_plain(nih, weight_file(given.weights))
    print(f"{nih.auroc(pooled(nih, folds)):.4f}", [fold["epochs"] for fold in folds])
