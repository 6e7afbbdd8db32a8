"""Which of a study's images belong to a published set that its starting weights were trained on."""

import pandas as pd

from cxr_ray.catalog.readers import READERS
from cxr_ray.study.settings import Study

# A user's own table may list a published set, whose files then still have its names.
PATH_PATTERNS = {
    "nih": r"/\d{8}_\d{3}\.\w+$",
    "chexpert": r"patient\d{5}[/_]study\d+[/_]view\d",
    "mimic": r"/(?:[0-9a-f]{8}-){4}[0-9a-f]{8}\.\w+$",
}
COLLECTIONS = {"covidx": "nih"}  # It has RSNA's images among its own.


def sets_seen_by_weights(study: Study, images: pd.DataFrame) -> list[str]:
    """The sets in `network.trained_on` that any test image is from. Pass only the used images."""
    if not study.network.trained_on:
        return []
    if study.split.is_given:
        images = images[images["given_role"] == "test"]
    elif study.split.kind == "site":
        images = images[images["site"].isin(study.split.test)]
    found = {
        name
        for name, pattern in PATH_PATTERNS.items()
        if images["path"].str.contains(pattern).any()
    }
    for name in images["source"].unique():
        kind = study.sources[name].kind or name
        found |= {name, kind, READERS[kind].site or kind, COLLECTIONS.get(kind, kind)}
    return [name for name in study.network.trained_on if name in found]
