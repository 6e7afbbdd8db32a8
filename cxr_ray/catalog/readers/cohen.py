"""The COVID-19 Image Data Collection (Cohen, Morrison and Dao, arXiv:2003.11597)."""

import re
from pathlib import Path

from cxr_ray.catalog.entry import Entry, optional, parse_age, parse_sex, parse_view
from cxr_ray.catalog.files import FileIndex, find_table
from cxr_ray.catalog.findings import (
    BACTERIAL,
    COVID,
    FUNGAL,
    NORMAL,
    PNEUMONIA,
    PNEUMONIAS,
    VIRAL,
    Findings,
    canonical,
    findings,
)
from cxr_ray.catalog.sheets import read_sheet
from cxr_ray.study.settings import Source

REQUIRED = {name: [name] for name in ("filename", "finding", "patientid", "view", "modality")}
OPTIONAL = {name: [name] for name in ("age", "sex")}
# Early versions name only the cause. Later ones give a path: Pneumonia/Fungal/Aspergillosis.
CAUSES = {
    BACTERIAL: "bacterial streptococcus klebsiella legionella e.coli chlamydophila mycoplasma",
    FUNGAL: "fungal pneumocystis",
    VIRAL: "viral influenza varicella sars mers-cov",
    PNEUMONIA: "pneumonia lipoid",
}


def read(source: Source) -> list[Entry]:
    table = find_table(Path(source.path), "metadata.csv")
    files = FileIndex(
        table.parent / "images" if (table.parent / "images").is_dir() else table.parent
    )
    rows = [(o, row, _present(row["finding"])) for o, row in read_sheet(table, REQUIRED, OPTIONAL)]
    infected = {row["patientid"] for _, row, present in rows if COVID in present}
    return [
        Entry(
            name=row["filename"],
            origin=origin,
            path=files.find(row["filename"], origin),
            findings=_findings(present, row["patientid"] in infected),
            patient=optional(row["patientid"]),
            view="CT" if row["modality"].upper() == "CT" else parse_view(row["view"]),
            age=parse_age(row["age"]),
            sex=parse_sex(row["sex"]),
        )
        for origin, row, present in rows
    ]


def _present(text: str) -> frozenset[str]:
    return frozenset(_finding(part) for part in text.split(",") if optional(part.strip()))


def _finding(text: str) -> str:
    last = canonical(text.split("/")[-1])
    if last == COVID:
        return COVID
    words = set(re.split(r"[/\s]+", text.lower()))
    return next((name for name, causes in CAUSES.items() if words & set(causes.split())), last)


def _findings(present: frozenset[str], patient_has_covid: bool) -> Findings:
    """A row gives one diagnosis. It rules out the other infections, and says nothing else."""
    if NORMAL in present and patient_has_covid:
        # A clear film of a COVID-19 patient is neither a case nor a healthy control.
        return Findings(absent=PNEUMONIAS | {PNEUMONIA})
    rules_out = set() if patient_has_covid else {COVID}
    if present & PNEUMONIAS:
        rules_out |= PNEUMONIAS
    if NORMAL in present:
        rules_out.add(PNEUMONIA)
    return findings(present, frozenset(rules_out))
