"""Children aged 1 to 5 from Guangzhou (Kermany, Zhang and Goldbaum, doi:10.17632/rscbjbr9sj.2)."""

from cxr_ray.catalog.findings import BACTERIAL, COVID, PNEUMONIA, VIRAL, labels_from_list
from cxr_ray.catalog.readers import folders
from cxr_ray.catalog.records import ImageRecord
from cxr_ray.storage.paths import as_path
from cxr_ray.study.settings import SourceSettings

# The children with a bacterial and with a viral pneumonia are each numbered from 1.
PATIENT = r"(?:^|/)(person\d+_[a-z]+|(?:NORMAL2-)?IM-\d+|(?:NORMAL|BACTERIA|VIRUS)-\d+)[^/]*$"
CAUSES = {"bacteria": BACTERIAL, "virus": VIRAL}
REPORTED = frozenset({PNEUMONIA, BACTERIAL, VIRAL, COVID})  # It is from 2018.


def read(source: SourceSettings) -> list[ImageRecord]:
    root = as_path(source.path)
    # Some downloads hold the set in chest_xray/, and a second copy in chest_xray/chest_xray/.
    if not (root / "train").is_dir() and (root / "chest_xray").is_dir():
        root /= "chest_xray"
    records = []
    for record in folders.list_class_folders(
        SourceSettings(path=str(root), patient_pattern=PATIENT)
    ):
        if not record.name.startswith("chest_xray/"):
            file_name = as_path(record.name).name.lower()
            causes = {cause for word, cause in CAUSES.items() if word in file_name}
            labels = labels_from_list(record.labels.positive | causes, REPORTED)
            records.append(record._replace(labels=labels, view="AP"))
    return records
