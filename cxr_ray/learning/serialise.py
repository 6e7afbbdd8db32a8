"""Snapshots and finished models as safetensors. Nothing is pickled."""

import json
from collections import defaultdict
from typing import Any

import safetensors.torch
from torch import Tensor

from cxr_ray.learning.loop import Snapshot
from cxr_ray.learning.network import Network
from cxr_ray.learning.schedule import Epoch, best_epoch

CARD = "cxr_ray"


def dump_model(network: Network, card: dict[str, Any]) -> bytes:
    """The weights, with all else that prediction needs as JSON in the file's header."""
    return _dump(network.state_dict(), card)


def read_card(data: bytes) -> dict[str, Any]:
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return json.loads(header["__metadata__"][CARD])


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


def _dump(tensors: dict[str, Tensor], card: dict[str, Any]) -> bytes:
    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(dense, {CARD: json.dumps(card)})
