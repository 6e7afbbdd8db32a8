"""NIH ChestX-ray14 (Wang et al., CVPR 2017)."""

from cxr_ray.catalog.files import FileIndex, find_table
from cxr_ray.catalog.findings import COVID, NIH_FINDINGS, labels_from_list
from cxr_ray.catalog.records import ImageRecord, parse_findings
from cxr_ray.catalog.table_files import read_records
from cxr_ray.errors import parse_at
from cxr_ray.storage.paths import AnyPath, as_path
from cxr_ray.study.settings import SourceSettings

REPORTED = frozenset({*NIH_FINDINGS, COVID})  # Every image is from before 2020.
REQUIRED = {"name": ["Image Index"], "labels": ["Finding Labels"], "patient": ["Patient ID"]}
OPTIONAL = {
    "age": ["Patient Age"],
    "sex": ["Patient Gender", "Patient Sex"],
    "view": ["View Position"],
}


def read(source: SourceSettings) -> list[ImageRecord]:
    table = find_table(as_path(source.path), "Data_Entry_2017_v2020.csv", "Data_Entry_2017.csv")
    files = FileIndex(table.parent)
    roles = _official_split(table.parent)
    records = []
    for location, row in read_records(table, REQUIRED, OPTIONAL):
        labels = labels_from_list(parse_at(location, parse_findings, row["labels"]), REPORTED)
        record = ImageRecord(row["name"], location, files.find(row["name"], location), labels)
        records.append(record.with_row(row)._replace(given_role=roles.get(record.name)))
    return records


def _official_split(root: AnyPath) -> dict[str, str]:
    lists = {"train": root / "train_val_list.txt", "test": root / "test_list.txt"}
    return {
        name: role
        for role, path in lists.items()
        if path.is_file()
        for name in path.read_text(encoding="utf-8-sig", errors="replace").split()
    }
