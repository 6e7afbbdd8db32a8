"""The Figure 1 and ActualMed sets of the COVID-Net project, which share a layout."""

import re

from cxr_ray.catalog.entry import Entry, described, parse_labels
from cxr_ray.catalog.files import FileIndex, find_table
from cxr_ray.catalog.findings import COVID, NORMAL, PNEUMONIA, labelled
from cxr_ray.catalog.sheets import named, read_sheet
from cxr_ray.errors import located
from cxr_ray.study.places import place
from cxr_ray.study.settings import Source

REQUIRED = {"patient": ["patientid"], "labels": ["finding"]}
OPTIONAL = named("imagename", "view", "modality", "age", "sex")


def read(source: Source) -> list[Entry]:
    table = find_table(place(source.path), "metadata.csv")
    files, entries = FileIndex(table.parent, "images"), []
    for origin, row in read_sheet(table, REQUIRED, OPTIONAL, errors="replace"):
        name = row["imagename"] or row["patient"]
        if not row["imagename"]:  # in Figure 1, COVID-00003a and COVID-00003b are one patient
            row["patient"] = re.sub(r"(?<=\d)[a-z]$", "", name)
        present = located(origin, parse_labels, row["labels"])
        rules_out = frozenset({COVID, PNEUMONIA} if NORMAL in present else {COVID})
        known = labelled(present, rules_out)
        path = files.find(row["imagename"] or f"{name}.jpg", origin)
        entries.append(described(name, origin, path, known, row))
    return entries
