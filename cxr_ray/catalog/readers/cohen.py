"""The COVID-19 Image Data Collection (Cohen, Morrison and Dao, arXiv:2003.11597)."""

import re

from cxr_ray.catalog import findings
from cxr_ray.catalog.blanks import none_if_blank
from cxr_ray.catalog.files import FileIndex, find_table
from cxr_ray.catalog.findings import COVID, NORMAL, PNEUMONIA, PNEUMONIAS, Labels
from cxr_ray.catalog.records import ImageRecord
from cxr_ray.catalog.table_files import exact_headings, read_records
from cxr_ray.storage.paths import AnyPath, as_path
from cxr_ray.study.source_settings import SourceSettings

REQUIRED = {"patient": ["patientid"], **exact_headings("filename", "finding", "view", "modality")}
OPTIONAL = exact_headings("age", "sex")
# Early versions name only the cause. Later ones give a path: Pneumonia/Fungal/Aspergillosis.
CAUSES = {
    findings.BACTERIAL: (
        "bacterial streptococcus klebsiella legionella e.coli chlamydophila mycoplasma"
    ),
    findings.FUNGAL: "fungal pneumocystis",
    findings.VIRAL: "viral influenza varicella sars mers-cov",
    PNEUMONIA: "pneumonia lipoid",
}


def read(source: SourceSettings) -> list[ImageRecord]:
    table = find_table(as_path(source.path), "metadata.csv")
    files = FileIndex(table.parent, "images")
    scores = _brixia_scores(table.with_name("brixia_scores.csv"))
    rows = list(read_records(table, REQUIRED, OPTIONAL))
    infected = {row["patient"] for _, row in rows if COVID in _parse_diagnoses(row["finding"])}
    records = []
    for location, row in rows:
        name = row["filename"]
        positive = _parse_diagnoses(row["finding"])
        labels = _to_labels(positive, row["patient"] in infected)
        record = ImageRecord(name, location, files.find(name, location), labels).with_row(row)
        doubted = frozenset({COVID} if NORMAL in positive else ())
        records.append(record._replace(severity=scores.get(name), doubted=doubted))
    return records


def _brixia_scores(path: AnyPath) -> dict[str, str | None]:
    """The senior radiologist's score, from 0 to 18."""
    rows = read_records(path, exact_headings("filename", "S-Global")) if path.is_file() else ()
    return {row["filename"]: none_if_blank(row["S-Global"]) for _, row in rows}


def _parse_diagnoses(text: str) -> frozenset[str]:
    return frozenset(
        _parse_diagnosis(part) for part in text.split(",") if none_if_blank(part.strip())
    )


def _parse_diagnosis(text: str) -> str:
    last = findings.canonical_name(text.split("/")[-1])
    if last == COVID:
        return COVID
    words = set(re.split(r"[/\s]+", text.lower()))
    return next((name for name, causes in CAUSES.items() if words & set(causes.split())), last)


def _to_labels(positive: frozenset[str], patient_has_covid: bool) -> Labels:
    """A row gives one diagnosis. The other infections are negative, and all else is unknown."""
    if NORMAL in positive and patient_has_covid:
        # A clear image of a COVID-19 patient is neither a case nor a healthy control.
        return Labels(negative=PNEUMONIAS | {PNEUMONIA})
    reported = set() if patient_has_covid else {COVID}
    if positive & PNEUMONIAS:
        reported |= PNEUMONIAS
    if NORMAL in positive:
        reported.add(PNEUMONIA)
    return findings.labels_from_list(positive, frozenset(reported))
