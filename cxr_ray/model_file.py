"""The metadata that we keep in the header of a safetensors file. Reading it needs no PyTorch.

Such a file starts with the header's length in eight bytes, followed by the header as JSON and then
the tensors.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

METADATA_KEY = "cxr_ray"


class ModelMetadata(TypedDict, total=False):
    """All that prediction needs besides the weights. Never rename a key: users' files hold them."""

    format: int
    study: str  # the same for all the models that may be averaged
    run: Sequence[int]  # repeat, fold and seed
    folds: int
    architecture: str
    network: dict[str, Any]  # the fields of `NetworkOptions` that are set
    trained_on: Sequence[str] | None  # the sets that its starting weights saw, or None if unknown
    hidden: int  # the width of a dense layer before the last one, or 0
    shared_stages: int  # This many of the first stages are the same in all the study's models.
    task: str
    classes: Sequence[str]
    prepare: dict[str, Any]  # the settings that decide the pixels
    imaging_version: str  # names the lung crop, in `imaging.lungs.LOCATORS`
    size: int
    precision: str
    calibration: Sequence[Any]  # the fields of `Calibration`
    thresholds: list[float] | None
    familiar: Sequence[Any] | None  # the fields of `OutOfDistributionDetector`
    cautions: list[str]  # warnings about the model from the study's audit
    seen_digests: str  # of every image that influenced the weights, with spaces between
    has_unknown_ancestor: bool  # Its starting weights saw images that `seen_digests` lacks.
    checksum: str


def read_metadata(data: bytes) -> Any:
    return json.loads(_header(data)["__metadata__"][METADATA_KEY])


def is_safetensors(data: bytes) -> bool:
    return data[8:9] == b"{"


def is_our_model(data: bytes) -> bool:
    try:
        return is_safetensors(data) and bool(read_metadata(data))
    except (KeyError, TypeError, ValueError):
        return False


def tensor_shapes(data: bytes) -> dict[str, list[int]]:
    try:
        return {name: x["shape"] for name, x in _header(data).items() if name != "__metadata__"}
    except (KeyError, TypeError, ValueError):
        return {}  # Loading the file reports its damage.


def with_metadata(data: bytes, metadata: Mapping[str, Any]) -> bytes:
    """The same tensors with new metadata, to which their checksum is added."""
    text = json.dumps({**metadata, "checksum": tensor_checksum(data)})
    header = json.dumps(_header(data) | {"__metadata__": {METADATA_KEY: text}}).encode()
    header += b" " * (-len(header) % 8)  # The tensors must start at a multiple of eight bytes.
    return len(header).to_bytes(8, "little") + header + data[_header_end(data) :]


def tensor_checksum(data: bytes) -> str:
    return hashlib.sha256(memoryview(data)[_header_end(data) :]).hexdigest()


def _header(data: bytes) -> Any:
    return json.loads(data[8 : _header_end(data)])


def _header_end(data: bytes) -> int:
    return 8 + int.from_bytes(data[:8], "little")
