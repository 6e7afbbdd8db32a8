"""The SIIM-ACR Pneumothorax Segmentation challenge: NIH's images again, with a row per mask."""

from cxr_ray.catalog.files import find_table
from cxr_ray.catalog.findings import COVID, Labels, complete_labels
from cxr_ray.catalog.readers.layout import Layout
from cxr_ray.catalog.source_listing import SourceListing
from cxr_ray.storage.paths import as_path
from cxr_ray.study.source_settings import SourceSettings

PNEUMOTHORAX = frozenset({"Pneumothorax"})


def parse_mask(text: str) -> Labels:
    """`-1` stands for an empty mask, and not for an uncertain label."""
    if not text:
        return Labels()
    return complete_labels(frozenset() if text == "-1" else PNEUMOTHORAX, PNEUMOTHORAX | {COVID})


LAYOUT = Layout(
    required=["ImageId", "EncodedPixels"],
    columns={"path": "ImageId", "labels": "EncodedPixels", "box": "EncodedPixels"},
    parse_labels=parse_mask,
)


def read(source: SourceSettings) -> SourceListing:
    table = LAYOUT.read(find_table(as_path(source.path), "train-rle.csv", "stage_2_train.csv"))
    return SourceListing(LAYOUT.list_images(table, source))
