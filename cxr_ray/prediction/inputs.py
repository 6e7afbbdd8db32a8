"""From the images that a user gives to the pixels that training would have made of them."""

import os
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cxr_ray.catalog.dicom_headers import read_dicom_tags, tags_in_content, with_tags
from cxr_ray.catalog.files import IMAGE_SUFFIXES, walk_files
from cxr_ray.catalog.findings import Labels
from cxr_ray.catalog.records import ImageRecord
from cxr_ray.errors import InputError, os_error_text
from cxr_ray.finished.batches import to_pixels_column
from cxr_ray.imaging.decode import decode
from cxr_ray.imaging.file_checks import UnreadableImage, is_dicom
from cxr_ray.imaging.isolated_decoder import decode_isolated
from cxr_ray.imaging.lungs import find_lungs, looks_frontal
from cxr_ray.imaging.preprocessing import Preprocessing
from cxr_ray.imaging.scaling import shrink
from cxr_ray.prediction.in_memory import each_input, to_file_content
from cxr_ray.storage.paths import S3Path, as_path, is_remote, refuse_credentials

RESULT_SCHEMA = pa.schema(
    {"box": pa.list_(pa.float64()), "warning": pa.string(), "error": pa.string()}
)


class ImageInput(NamedTuple):
    name: str  # its path as given, or a name such as `<image 3>`
    content: bytes | None = None  # None if it is a file that is still to be read

    def read(self) -> bytes:
        return as_path(self.name).read_bytes() if self.content is None else self.content


def list_inputs(images: Any) -> list[ImageInput]:
    inputs: list[ImageInput] = []
    for number, image in enumerate(each_input(images)):
        if isinstance(image, str | os.PathLike | S3Path):
            inputs += map(ImageInput, _files_at(os.fspath(image)))
        else:
            name = getattr(image, "name", None) or getattr(image, "filename", None)
            name = name if name and isinstance(name, str) else f"<image {number}>"
            inputs.append(ImageInput(name, to_file_content(image)))
    return inputs


def numbered_rows(inputs: list[ImageInput]) -> pa.Table:
    paths = [x.name if is_remote(x.name) else os.path.abspath(x.name) for x in inputs]
    contents = pa.array([x.content for x in inputs], pa.large_binary())
    return pa.table({"row": range(len(inputs)), "path": paths, "content": contents})


def preprocess_files(preprocessing: Preprocessing, batch: pa.Table) -> pa.Table:
    """For each of `numbered_rows`: its `pixels`, crop `box` and any `warning`, or its `error`."""
    pixels: list[np.ndarray | None] = []
    results: list[dict[str, object]] = []
    for file in map(ImageInput, batch["path"].to_pylist(), batch["content"].to_pylist()):
        try:
            data = file.read()
            image = decode_isolated(data) if is_dicom(data) else decode(data)  # Only DICOM crashes.
        except (UnreadableImage, OSError) as error:
            pixels.append(None)
            results.append(
                {"error": os_error_text(error) if isinstance(error, OSError) else str(error)}
            )
            continue
        small = shrink(image)
        lungs = find_lungs(small, preprocessing.crop_version)
        record = ImageRecord(file.name, file.name, file.name, Labels())
        warning = with_tags(record, tags_in_content(data) or {}).why_not_frontal()
        if not warning and not looks_frontal(small, lungs):
            warning = "no upright frontal chest was found"
        pixels.append(preprocessing.apply(image, lungs))
        results.append({"box": preprocessing.box(lungs.crop_box()), "warning": warning})
    table = pa.Table.from_pylist(results, RESULT_SCHEMA).append_column("row", batch["row"])
    return table.append_column("pixels", to_pixels_column(pixels))


def one_input(image: Any) -> ImageInput:
    if isinstance(image, str | os.PathLike) and as_path(image).is_dir():
        raise InputError(f"{image} is a folder; give one image")
    (found,) = list_inputs([image])
    return found


def preprocess_or_fail(preprocessing: Preprocessing, inputs: list[ImageInput]) -> pa.Table:
    """Like `preprocess_files`, but an image that cannot be read raises an error."""
    batch = preprocess_files(preprocessing, numbered_rows(inputs))
    for image, error in zip(inputs, batch["error"].to_pylist(), strict=True):
        if error:
            raise InputError(f"{image.name}: {error}")
    return batch


def _files_at(path: str) -> list[str]:
    """A file itself, or below a folder the images and the DICOM files of any name."""
    refuse_credentials(path)
    if as_path(path).is_file():
        return [path]
    if not as_path(path).is_dir():
        raise InputError(f"{path}: there is no such file or folder")
    below = (os.path.join(folder, name) for folder, name in walk_files(as_path(path)))
    images = [x for x in below if x.lower().endswith(IMAGE_SUFFIXES) or read_dicom_tags(x)]
    if not images:
        raise InputError(f"{path}: found no images in this folder")
    return images
