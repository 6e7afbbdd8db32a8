"""COVIDGR-1.0 (Tabik et al., 2020). It names no patients."""

from cxr_ray.catalog.files import images_below, stem
from cxr_ray.catalog.findings import COVID, NORMAL, complete_labels
from cxr_ray.catalog.records import ImageRecord
from cxr_ray.catalog.table_files import exact_headings, read_records
from cxr_ray.storage.paths import as_path
from cxr_ray.study.source_settings import SourceSettings


def read(source: SourceSettings) -> list[ImageRecord]:
    root = as_path(source.path)
    rows = read_records(root / "severity.csv", exact_headings("Name", "Severity"))
    severities = {stem(row["Name"]): row["Severity"].upper() or None for _, row in rows}
    return [
        ImageRecord(
            name=f"{folder}/{path.name}",
            location=str(path),
            path=str(path),
            labels=complete_labels(frozenset({label}), frozenset({COVID})),
            view="PA",
            severity=severities.get(path.stem) if label == COVID else None,
        )
        for folder, label in (("P", COVID), ("N", NORMAL))
        for path in images_below(root / folder)
    ]
