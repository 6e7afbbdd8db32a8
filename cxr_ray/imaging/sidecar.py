"""DICOM fields in a JSON file beside a PNG, as BIMCV has them. They say how to show its values."""

import json
import re
from base64 import b64decode
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from cxr_ray.imaging.decode import decode, require_not_blank
from cxr_ray.storage.hashing import hash_values

NUMBER_FIELDS = ("WindowCenter", "WindowWidth", "RescaleSlope", "RescaleIntercept")


def read_sidecar(data: bytes) -> dict[str, list[Any]]:
    """Each field's values by keyword, from `{"00281050": {"Value": [2048]}}` or a plainer form."""
    return _by_keyword(dict(json.loads(data)))


def display_digest(fields: Mapping[str, list[Any]]) -> str | None:
    """A short hash of the window or the look-up table, or None if the fields have neither."""
    if not (fields.get("WindowWidth") or fields.get("VOILUTSequence")):
        return None
    return hash_values(
        json.dumps([fields.get(name) for name in (*NUMBER_FIELDS, "VOILUTSequence")])
    )[:8]


def decode_with_sidecar(data: bytes, fields: Mapping[str, list[Any]]) -> np.ndarray:
    """The image through its window. It is not yet inverted if the fields say MONOCHROME1."""
    from pydicom import Dataset

    from cxr_ray.imaging.dicom_display import through_window

    decode(data)  # It raises the cause if the file is unreadable.
    stored = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH)
    assert stored is not None
    header = Dataset()
    for name in NUMBER_FIELDS:
        header.add_new(name, "LO", [str(value) for value in fields.get(name, [])])
    tables = [
        _by_keyword(item) for item in fields.get("VOILUTSequence", []) if isinstance(item, dict)
    ]
    if tables and tables[0].get("LUTData") and tables[0].get("LUTDescriptor"):
        table = Dataset()
        table.add_new("LUTDescriptor", "SL", list(map(int, tables[0]["LUTDescriptor"])))
        entries = tables[0]["LUTData"]
        is_binary = isinstance(entries[0], bytes)
        table.add_new("LUTData", *(("OW", entries[0]) if is_binary else ("US", entries)))
        header.VOILUTSequence = [table]
    return require_not_blank(through_window(stored, header))


def _by_keyword(fields: Mapping[str, Any]) -> dict[str, list[Any]]:
    from pydicom.datadict import keyword_for_tag

    by_keyword = {}
    for key, field in fields.items():
        values = field
        if isinstance(field, dict):
            is_binary = "InlineBinary" in field
            values = b64decode(field["InlineBinary"]) if is_binary else field.get("Value") or []
        keyword = keyword_for_tag(int(key, 16)) if re.fullmatch(r"[0-9A-Fa-f]{8}", key) else key
        by_keyword[keyword] = values if isinstance(values, list) else [values]
    return by_keyword
