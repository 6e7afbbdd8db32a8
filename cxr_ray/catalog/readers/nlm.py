"""The Montgomery and Shenzhen tuberculosis sets (Jaeger et al., 2014), which share a layout."""

import re

from cxr_ray.catalog.entry import Entry, parse_age
from cxr_ray.catalog.files import images_below
from cxr_ray.catalog.findings import COVID, NORMAL, TUBERCULOSIS, Findings, findings
from cxr_ray.study.places import Place, place
from cxr_ray.study.settings import Source

RULES_OUT = frozenset({TUBERCULOSIS, COVID})
BY_ENDING = {
    "_0": findings(frozenset({NORMAL}), RULES_OUT),
    "_1": findings(frozenset({TUBERCULOSIS}), RULES_OUT),
}


def read(source: Source) -> list[Entry]:
    root = place(source.path)
    return [_entry(path, root / "ClinicalReadings") for path in images_below(root / "CXR_png")]


def _entry(path: Place, readings: Place) -> Entry:
    file = readings / f"{path.stem}.txt"
    reading = file.read_text("utf-8", "replace") if file.is_file() else ""
    # "Patient's Sex: F, Patient's Age: 027Y", or "male 45yrs".
    sex = re.search(r"(?:sex:\s*|^\W*)(m|f)", reading, re.IGNORECASE)
    age = re.search(r"\d+ ?[ymd]?", reading, re.IGNORECASE)
    return Entry(
        name=path.name,
        origin=str(path),
        path=str(path),
        findings=BY_ENDING.get(path.stem[-2:], Findings()),
        patient=path.stem[:-2],
        age=parse_age(age[0].strip()) if age else None,
        sex=sex[1].upper() if sex else None,
    )
