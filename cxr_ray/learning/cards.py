"""The card in a safetensors file's header. Reading it needs no PyTorch."""

import hashlib
import json
from typing import Any

CARD = "cxr_ray"
Card = dict[str, Any]
# What a model of format 1 does not say.
DEFAULTS = {"hidden": 0, "calibration": (), "familiar": None}


def read_card(data: bytes) -> Card:
    header = json.loads(data[8 : _header_end(data)])
    return DEFAULTS | json.loads(header["__metadata__"][CARD])


def checksum(data: bytes) -> str:
    """Of the tensors alone, so that the card can hold it."""
    return hashlib.sha256(memoryview(data)[_header_end(data) :]).hexdigest()


def _header_end(data: bytes) -> int:
    return 8 + int.from_bytes(data[:8], "little")
