"""Preparing the pixels that an exported ONNX graph takes, for those who have only that file."""

import json
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from cxr_ray.errors import InputError, os_error_text
from cxr_ray.finished.batches import from_pixels_column
from cxr_ray.finished.models import stored_preprocessing
from cxr_ray.imaging.preprocessing import Preprocessing
from cxr_ray.model_file import METADATA_KEY
from cxr_ray.prediction.inputs import one_input, preprocess_or_fail
from cxr_ray.storage.paths import PathLike, absolute, as_path


def load_preparation(graph: PathLike) -> Callable[[PathLike], np.ndarray]:
    """Given an export's model.onnx, return a function from an image file to its uint8 pixels."""
    try:
        properties = onnx.load_from_string(as_path(absolute(graph)).read_bytes()).metadata_props
        metadata = json.loads({entry.key: entry.value for entry in properties}[METADATA_KEY])
    except OSError as error:
        raise InputError(f"{graph}: {os_error_text(error)}") from None
    except (DecodeError, KeyError):
        raise InputError(f"{graph} is cut off, or is no model.onnx from `cxr-ray export`") from None
    return partial(_read_pixels, stored_preprocessing(metadata, graph))


def _read_pixels(preprocessing: Preprocessing, path: PathLike) -> np.ndarray:
    return from_pixels_column(preprocess_or_fail(preprocessing, [one_input(path)]))[0].copy()
