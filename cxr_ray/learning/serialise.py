"""Snapshots and finished models as safetensors. Nothing is pickled."""

import json
from collections import defaultdict

import safetensors.torch
from torch import Tensor

from cxr_ray.learning.cards import CARD, Card, checksum, read_card
from cxr_ray.learning.loop import Snapshot
from cxr_ray.learning.network import Network
from cxr_ray.learning.schedule import Epoch, best_epoch


def dump_model(network: Network, card: Card) -> bytes:
    """The weights, with all else that prediction needs as JSON in the file's header."""
    weights = network.state_dict()
    return _dump(weights, card | {"checksum": checksum(_dump(weights, {}))})


def dump_snapshot(snapshot: Snapshot) -> bytes:
    parts = {"weights": snapshot.weights} | {str(n): t for n, t in snapshot.optimizer.items()}
    if best_epoch(snapshot.history) is not snapshot.history[-1]:
        parts["best"] = snapshot.best_weights
    tensors = {f"{part}/{name}": t for part, named in parts.items() for name, t in named.items()}
    return _dump(tensors, {"history": snapshot.history})


def load_snapshot(data: bytes) -> Snapshot:
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for path, tensor in safetensors.torch.load(data).items():
        part, name = path.split("/")
        parts[part][name] = tensor
    weights = parts.pop("weights")
    best = parts.pop("best", weights)
    history = [Epoch(*values) for values in read_card(data)["history"]]
    return Snapshot(history, weights, best, {int(number): state for number, state in parts.items()})


def _dump(tensors: dict[str, Tensor], card: Card) -> bytes:
    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(dense, {CARD: json.dumps(card)})
