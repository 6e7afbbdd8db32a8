"""Children aged 1 to 5 from Guangzhou (Kermany, Zhang and Goldbaum, doi:10.17632/rscbjbr9sj.2)."""

from cxr_ray.catalog.entry import Entry
from cxr_ray.catalog.findings import BACTERIAL, COVID, PNEUMONIA, VIRAL, labelled
from cxr_ray.catalog.readers import folders
from cxr_ray.study.places import place
from cxr_ray.study.settings import Source

PATIENT = r"(?:^|/)(person\d+|(?:NORMAL2-)?IM-\d+|(?:NORMAL|BACTERIA|VIRUS)-\d+)[^/]*$"
CAUSES = {"bacteria": BACTERIAL, "virus": VIRAL}
RULES_OUT = frozenset({PNEUMONIA, BACTERIAL, VIRAL, COVID})  # it is from 2018


def read(source: Source) -> list[Entry]:
    root = place(source.path)
    # Some downloads hold the set in chest_xray/, and a second copy in chest_xray/chest_xray/.
    if not (root / "train").is_dir() and (root / "chest_xray").is_dir():
        root /= "chest_xray"
    entries = []
    for entry in folders.listed(Source(path=str(root), patient_pattern=PATIENT)):
        if not entry.name.startswith("chest_xray/"):
            causes = {
                name for word, name in CAUSES.items() if word in place(entry.name).name.lower()
            }
            known = labelled(entry.findings.present | causes, RULES_OUT)
            entries.append(entry._replace(findings=known, view="AP"))
    return entries
