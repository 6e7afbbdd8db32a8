"""COVIDGR-1.0 (Tabik et al., 2020). It names no patients."""

from cxr_ray.catalog.entry import Entry
from cxr_ray.catalog.files import images_below, stem
from cxr_ray.catalog.findings import COVID, NORMAL, findings
from cxr_ray.catalog.sheets import named, read_sheet
from cxr_ray.study.places import place
from cxr_ray.study.settings import Source


def read(source: Source) -> list[Entry]:
    root = place(source.path)
    rows = read_sheet(root / "severity.csv", named("Name", "Severity"), {})
    severities = {stem(row["Name"]): row["Severity"].upper() or None for _, row in rows}
    return [
        Entry(
            name=f"{folder}/{path.name}",
            origin=str(path),
            path=str(path),
            findings=findings(frozenset({label}), frozenset({COVID})),
            view="PA",
            severity=severities.get(path.stem) if label == COVID else None,
        )
        for folder, label in (("P", COVID), ("N", NORMAL))
        for path in images_below(root / folder)
    ]
