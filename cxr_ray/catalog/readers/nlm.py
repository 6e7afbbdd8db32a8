"""The Montgomery and Shenzhen tuberculosis sets (Jaeger et al., 2014), which share a layout."""

import re

from cxr_ray.catalog.files import images_below
from cxr_ray.catalog.findings import COVID, NORMAL, TUBERCULOSIS, Labels, complete_labels
from cxr_ray.catalog.records import ImageRecord, parse_age
from cxr_ray.storage.paths import AnyPath, as_path
from cxr_ray.study.source_settings import SourceSettings

REPORTED = frozenset({TUBERCULOSIS, COVID})
LABELS_BY_NAME_ENDING = {
    "_0": complete_labels(frozenset({NORMAL}), REPORTED),
    "_1": complete_labels(frozenset({TUBERCULOSIS}), REPORTED),
}


def read(source: SourceSettings) -> list[ImageRecord]:
    from scipy.cluster.hierarchy import DisjointSet  # It is slow to import.

    root = as_path(source.path)
    paths = list(images_below(root / "CXR_png"))
    readings = [_clinical_reading(root, path) for path in paths]
    records = list(map(_record, paths, readings))
    # A few readings name another image of the same person, as in "same pt as MCUCXR_0162_1".
    people = DisjointSet(record.patient for record in records)
    for record, reading in zip(records, readings, strict=True):
        if other := re.search(r"same (?:pt|patient)\.? as\D*(\d+)", reading, re.IGNORECASE):
            other_patient = re.sub(r"\d+$", other[1].zfill(4), str(record.patient))
            people.add(other_patient)
            people.merge(record.patient, other_patient)
    return [record._replace(patient=min(people.subset(record.patient))) for record in records]


def _clinical_reading(root: AnyPath, image: AnyPath) -> str:
    file = root / "ClinicalReadings" / f"{image.stem}.txt"
    return file.read_text("utf-8", "replace") if file.is_file() else ""


def _record(path: AnyPath, reading: str) -> ImageRecord:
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
