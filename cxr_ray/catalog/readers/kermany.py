"""Children aged 1 to 5 from Guangzhou (Kermany, Zhang and Goldbaum, doi:10.17632/rscbjbr9sj.2)."""

from cxr_ray.catalog.findings import BACTERIAL, COVID, PNEUMONIA, VIRAL, Labels, labels_from_list
from cxr_ray.catalog.readers import folders
from cxr_ray.catalog.source_listing import SourceListing
from cxr_ray.storage.paths import as_path
from cxr_ray.study.source_settings import SourceSettings

# The children with a bacterial and with a viral pneumonia are each numbered from 1.
PATIENT = r"(?:^|/)(person\d+_[a-z]+|(?:NORMAL2-)?IM-\d+|(?:NORMAL|BACTERIA|VIRUS)-\d+)[^/]*$"
CAUSES = {"bacteria": BACTERIAL, "virus": VIRAL}
REPORTED = frozenset({PNEUMONIA, BACTERIAL, VIRAL, COVID})  # It is from 2018.


def read(source: SourceSettings) -> SourceListing:
    root = as_path(source.path)
    # Some downloads hold the set in chest_xray/, and a second copy in chest_xray/chest_xray/.
    if not (root / "train").is_dir() and (root / "chest_xray").is_dir():
        root /= "chest_xray"
    images = folders.read(SourceSettings(path=str(root), patient_pattern=PATIENT)).images
    images = images[images["excluded"] != folders.SECOND_COPY].reset_index(drop=True)
    return SourceListing(
        images.assign(labels=list(map(_add_cause, images["name"], images["labels"])), view="AP")
    )


def _add_cause(name: str, labels: Labels) -> Labels:
    file_name = name.rpartition("/")[2].lower()
    causes = {cause for word, cause in CAUSES.items() if word in file_name}
    return labels_from_list(labels.positive | causes, REPORTED)
