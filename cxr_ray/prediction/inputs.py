"""From the paths that a user names to the pixels that training would have made of them."""

import os
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from cxr_ray.catalog.dicom_headers import read_dicom_tags, with_tags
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
from cxr_ray.storage.paths import PathLike, as_path, is_remote, refuse_credentials

RESULT_SCHEMA = pa.schema(
    {"box": pa.list_(pa.float64()), "warning": pa.string(), "error": pa.string()}
)


def list_files(paths: Iterable[PathLike]) -> list[str]:
    """Each named file, and below each named folder the images and the DICOM files of any name."""
    files = []
    for path in [os.fspath(path) for path in paths]:
        refuse_credentials(path)
        if as_path(path).is_dir():
            below = (os.path.join(folder, name) for folder, name in walk_files(as_path(path)))
            images = [
                file
                for file in below
                if file.lower().endswith(IMAGE_SUFFIXES) or read_dicom_tags(file)
            ]
            if not images:
                raise InputError(f"{path}: found no images in this folder")
            files += images
        elif as_path(path).is_file():
            files.append(path)
        else:
            raise InputError(f"{path}: there is no such file or folder")
    return files


def numbered_rows(files: list[str]) -> pa.Table:
    paths = [file if is_remote(file) else os.path.abspath(file) for file in files]
    return pa.table({"row": range(len(files)), "path": paths})


def preprocess_files(preprocessing: Preprocessing, batch: pa.Table) -> pa.Table:
    """For each `path`: its `pixels`, crop `box` and any `warning`, or else its `error`."""
    pixels: list[np.ndarray | None] = []
    results: list[dict[str, object]] = []
    for path in batch["path"].to_pylist():
        try:
            data = as_path(path).read_bytes()
            image = decode_isolated(data) if is_dicom(data) else decode(data)  # Only DICOM crashes.
        except (UnreadableImage, OSError) as error:
            pixels.append(None)
            results.append(
                {"error": os_error_text(error) if isinstance(error, OSError) else str(error)}
            )
            continue
        small = shrink(image)
        lungs = find_lungs(small, preprocessing.crop_version)
        tags = read_dicom_tags(path) if is_dicom(data) else None
        warning = with_tags(ImageRecord(path, path, path, Labels()), tags or {}).why_not_frontal()
        if not warning and not looks_frontal(small, lungs):
            warning = "no upright frontal chest was found"
        pixels.append(preprocessing.apply(image, lungs))
        results.append({"box": preprocessing.box(lungs.crop_box()), "warning": warning})
    table = pa.Table.from_pylist(results, RESULT_SCHEMA)
    return table.append_column("row", batch["row"]).append_column(
        "pixels", to_pixels_column(pixels)
    )


def preprocess_one_file(preprocessing: Preprocessing, path: PathLike) -> pa.Table:
    """Like `preprocess_files`, but a file that cannot be read raises an error."""
    if as_path(path).is_dir():
        raise InputError(f"{path} is a folder; give one image")
    batch = preprocess_files(preprocessing, numbered_rows(list_files([path])))
    if error := batch["error"][0].as_py():
        raise InputError(f"{path}: {error}")
    return batch
