"""The Montgomery and Shenzhen tuberculosis sets (Jaeger et al., 2014), which share a layout."""

import re

from cxr_ray.catalog.files import images_below
from cxr_ray.catalog.findings import COVID, NORMAL, TUBERCULOSIS, Labels, complete_labels
from cxr_ray.catalog.records import ImageRecord, parse_age
from cxr_ray.storage.paths import AnyPath, as_path
from cxr_ray.study.settings import SourceSettings

REPORTED = frozenset({TUBERCULOSIS, COVID})
LABELS_BY_NAME_ENDING = {
    "_0": complete_labels(frozenset({NORMAL}), REPORTED),
    "_1": complete_labels(frozenset({TUBERCULOSIS}), REPORTED),
}


def read(source: SourceSettings) -> list[ImageRecord]:
    root = as_path(source.path)
    return [
        _read_record(path, root / "ClinicalReadings") for path in images_below(root / "CXR_png")
    ]


def _read_record(path: AnyPath, readings: AnyPath) -> ImageRecord:
    file = readings / f"{path.stem}.txt"
    reading = file.read_text("utf-8", "replace") if file.is_file() else ""
    # "Patient's Sex: F, Patient's Age: 027Y", or "male 45yrs".
    sex = re.search(r"(?:sex:\s*|^\W*)(m|f)", reading, re.IGNORECASE)
    age = re.search(r"\d+ ?[ymd]?", reading, re.IGNORECASE)
    return ImageRecord(
        name=path.name,
        location=str(path),
        path=str(path),
        labels=LABELS_BY_NAME_ENDING.get(path.stem[-2:], Labels()),
        patient=path.stem[:-2],
        age=parse_age(age[0].strip()) if age else None,
        sex=sex[1].upper() if sex else None,
    )
