"""NIH ChestX-ray14 (Wang et al., CVPR 2017)."""

from cxr_ray.catalog.entry import Entry, described, parse_labels
from cxr_ray.catalog.files import FileIndex, find_table
from cxr_ray.catalog.findings import COVID, NIH_FINDINGS, labelled
from cxr_ray.catalog.sheets import read_sheet
from cxr_ray.errors import located
from cxr_ray.study.places import Place, place
from cxr_ray.study.settings import Source

RULES_OUT = frozenset({*NIH_FINDINGS, COVID})  # every image is from before 2020
REQUIRED = {"name": ["Image Index"], "labels": ["Finding Labels"], "patient": ["Patient ID"]}
OPTIONAL = {
    "age": ["Patient Age"],
    "sex": ["Patient Gender", "Patient Sex"],
    "view": ["View Position"],
}


def read(source: Source) -> list[Entry]:
    table = find_table(place(source.path), "Data_Entry_2017_v2020.csv", "Data_Entry_2017.csv")
    files, roles = FileIndex(table.parent), _official_split(table.parent)
    entries = []
    for origin, row in read_sheet(table, REQUIRED, OPTIONAL):
        known = labelled(located(origin, parse_labels, row["labels"]), RULES_OUT)
        entry = described(row["name"], origin, files.find(row["name"], origin), known, row)
        entries.append(entry._replace(given_role=roles.get(entry.name)))
    return entries


def _official_split(root: Place) -> dict[str, str]:
    lists = {"train": root / "train_val_list.txt", "test": root / "test_list.txt"}
    return {
        name: role
        for role, path in lists.items()
        if path.is_file()
        for name in path.read_text(encoding="utf-8-sig", errors="replace").split()
    }
