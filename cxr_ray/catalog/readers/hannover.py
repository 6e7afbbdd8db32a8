"""COVID-19 images of Hannover Medical School (Winther et al., doi:10.6084/m9.figshare.12275009)."""

from cxr_ray.catalog.entry import Entry, described
from cxr_ray.catalog.files import FileIndex, find_table
from cxr_ray.catalog.findings import COVID, findings
from cxr_ray.catalog.sheets import named, read_sheet
from cxr_ray.study.places import place
from cxr_ray.study.settings import Source

REQUIRED = {"name": ["image_id"], "patient": ["patient_id"]}
OPTIONAL = {"view": ["projection"], **named("age", "sex")}


def read(source: Source) -> list[Entry]:
    table = find_table(place(source.path), "data.csv")
    files, known = FileIndex(table.parent, "png"), findings(frozenset({COVID}), frozenset())
    return [
        described(row["name"], origin, files.find(f"{row['name']}.png", origin), known, row)
        for origin, row in read_sheet(table, REQUIRED, OPTIONAL)
    ]
