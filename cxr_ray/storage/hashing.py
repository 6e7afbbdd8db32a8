"""Short hashes, as keys for stored work and as checksums."""

import hashlib
import json
from typing import Any

import numpy as np


def hash_bytes(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def hash_values(*values: Any) -> str:
    """A hash of bytes, arrays and JSON values. Stored keys and training seeds both depend on it."""
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            value = value.tolist() if value.dtype == object else value.tobytes()
        data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()[:32]
