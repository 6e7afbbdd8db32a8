"""The usual linear probe: timm's pooled embedding, and scikit-learn's logistic regression."""

import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from benchmarks.speed.baselines import CORES, MEAN, STD, Files
from benchmarks.speed.nih import FOLDS, Nih
from cxr_ray.learning.hardware import Hardware

INVERSE_PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1)


def usual_probe(nih: Nih, architecture: str, size: int) -> np.ndarray:
    """Test scores. Each fold's penalty is chosen on its validation images, which then join in."""
    embeddings_ND = _embed(nih, architecture, size)
    scores_NC = np.zeros(nih.labels_NC.shape)
    for fold in range(FOLDS):
        train, val, test = (nih.rows(fold, role) for role in ("train", "val", "test"))
        features_ND = StandardScaler().fit(embeddings_ND[train]).transform(embeddings_ND)
        losses = {}
        for strength in INVERSE_PENALTIES:
            on_val_NC = _fit_and_score(features_ND, nih.labels_NC, train, val, strength)
            likelihoods_NC = np.where(nih.labels_NC[val], on_val_NC, 1 - on_val_NC)
            losses[strength] = -np.log(likelihoods_NC + 1e-9).mean()
        best = min(losses, key=losses.__getitem__)
        scores_NC[test] = _fit_and_score(features_ND, nih.labels_NC, np.r_[train, val], test, best)
    return scores_NC


def _fit_and_score(
    features_ND: np.ndarray,
    labels_NC: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    strength: float,
) -> np.ndarray:
    fits = (LogisticRegression(C=strength).fit(features_ND[train], y) for y in labels_NC[train].T)
    return np.column_stack([fit.predict_proba(features_ND[test])[:, 1] for fit in fits])


@torch.inference_mode()
def _embed(nih: Nih, architecture: str, size: int) -> np.ndarray:
    hardware = Hardware.detect()
    model = timm.create_model(architecture, pretrained=True, num_classes=0).eval()
    model.to(hardware.device, memory_format=torch.channels_last)
    steps = [v2.Resize((size, size)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    files = Files(nih.paths_N, nih.labels_NC, "RGB", *steps, v2.Normalize(MEAN, STD))
    batches = []
    for images, _ in DataLoader(files, 32, num_workers=CORES):
        with hardware.autocast():
            images = images.to(hardware.device, memory_format=torch.channels_last)
            batches.append(model(images).float().cpu())
    return torch.cat(batches).numpy()
