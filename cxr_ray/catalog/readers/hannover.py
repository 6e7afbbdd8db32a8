"""COVID-19 images of Hannover Medical School (Winther et al., doi:10.6084/m9.figshare.12275009)."""

from cxr_ray.catalog.files import FileIndex, find_table
from cxr_ray.catalog.findings import COVID, complete_labels
from cxr_ray.catalog.records import ImageRecord
from cxr_ray.catalog.table_files import exact_headings, read_records
from cxr_ray.storage.paths import as_path
from cxr_ray.study.source_settings import SourceSettings

REQUIRED = {"name": ["image_id"], "patient": ["patient_id"]}
OPTIONAL = {"view": ["projection"], **exact_headings("age", "sex")}


def read(source: SourceSettings) -> list[ImageRecord]:
    table = find_table(as_path(source.path), "data.csv")
    files = FileIndex(table.parent, "png")
    labels = complete_labels(frozenset({COVID}), frozenset())
    records = []
    for location, row in read_records(table, REQUIRED, OPTIONAL):
        path = files.find(f"{row['name']}.png", location)
        records.append(ImageRecord(row["name"], location, path, labels).with_row(row))
    return records
