"""BIMCV COVID-19+ (de la Iglesia Vayá et al., arXiv:2006.01174), and its negative partition."""

import re
from typing import Any

from cxr_ray.catalog.dicom_headers import with_tags
from cxr_ray.catalog.files import walk_files
from cxr_ray.catalog.findings import COVID, Labels, complete_labels
from cxr_ray.catalog.records import ImageRecord
from cxr_ray.catalog.views import parse_view
from cxr_ray.errors import InputError
from cxr_ray.imaging.sidecar import display_digest, read_sidecar
from cxr_ray.storage.paths import AnyPath, as_path
from cxr_ray.study.source_settings import SourceSettings

POSITIVE_FOLDER = r"(?<![a-z])pos|19\+$"
NEGATIVE_FOLDER = r"(?<![a-z])neg|19-$"
POSITIVE = complete_labels(frozenset({COVID}), frozenset())
NEGATIVE = complete_labels(frozenset(), frozenset({COVID}))


def read(source: SourceSettings) -> list[ImageRecord]:
    root = as_path(source.path)
    return [
        _read_record(
            as_path(folder) / name, _labels_of_partition(as_path(folder).relative_to(root.parent))
        )
        for folder, name in walk_files(root)
        if re.fullmatch(r"sub-.*\.(png|nii\.gz)", name)
    ]


def _labels_of_partition(folder: AnyPath) -> Labels:
    """The nearest folder whose name says positive or negative decides. By default, positive."""
    for name in reversed(folder.parts):
        positive = re.search(POSITIVE_FOLDER, name.lower())
        negative = re.search(NEGATIVE_FOLDER, name.lower())
        if positive and negative:
            raise InputError(f"{name}: put BIMCV's partitions in covid19_posi/ and covid19_neg/")
        if positive or negative:
            return NEGATIVE if negative else POSITIVE
    return POSITIVE


def _read_record(path: AnyPath, labels: Labels) -> ImageRecord:
    is_ct_volume = path.suffix == ".gz"
    view = re.search(r"_vp-([a-z]+)", path.name)
    fields = {} if is_ct_volume else _read_json(path.with_suffix(".json"))
    tags = {name: _first_value(value) for name, value in fields.items()}
    record = ImageRecord(
        name=path.name,
        location=str(path),
        path=str(path),
        labels=labels,
        patient=path.name.split("_")[0],
        view="CT" if is_ct_volume else parse_view(view[1] if view else ""),
        # The PNG holds the stored values, and only the JSON says how to show them.
        inverted=tags.get("PhotometricInterpretation") == "MONOCHROME1",
        window=display_digest(fields),
        excluded=None if is_ct_volume or tags else "no JSON of DICOM fields beside it",
    )
    return with_tags(record, tags)


def _read_json(path: AnyPath) -> dict[str, Any]:
    try:
        return read_sidecar(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: not a JSON object of DICOM fields ({error})") from None


def _first_value(values: list[Any]) -> str:
    value = values[0] if values else ""
    return "" if isinstance(value, dict) else str(value or "").strip()
