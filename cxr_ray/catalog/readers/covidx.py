"""COVIDx (Wang, Lin and Wong, Scientific Reports, 2020), which gathers other published sets."""

import re

from cxr_ray.catalog.findings import COVID, NORMAL, PNEUMONIA, Labels, complete_labels
from cxr_ray.catalog.readers.covidx_table import read_covidx_table
from cxr_ray.catalog.readers.layout import Layout, join_parts
from cxr_ray.catalog.source_listing import SourceListing
from cxr_ray.errors import InputError
from cxr_ray.storage.paths import AnyPath, as_path, list_folder
from cxr_ray.study.source_settings import SourceSettings

LABELS = {
    "normal": complete_labels(frozenset({NORMAL}), frozenset({COVID, PNEUMONIA})),
    "pneumonia": complete_labels(frozenset({PNEUMONIA}), frozenset({COVID})),
    "covid-19": complete_labels(frozenset({COVID}), frozenset()),
    "positive": complete_labels(frozenset({COVID}), frozenset()),
    "negative": complete_labels(frozenset(), frozenset({COVID})),
}
LIST_NAME = re.compile(r"(train|val|test)(_COVIDx\w*)?\.txt")


def parse_label(text: str) -> Labels:
    if text.lower() not in LABELS:
        raise ValueError(f"the label {text!r} is none of {', '.join(LABELS)}")
    return LABELS[text.lower()]


# Each set that it gathers is a site of its own, since most of them have only one class.
LAYOUT = Layout(
    required=[],
    columns={name: name for name in ("patient", "path", "labels", "site")},
    parse_labels=parse_label,
)


def read(source: SourceSettings) -> SourceListing:
    parts = []
    for role, path in _find_lists(as_path(source.path)).items():
        root = path.parent / role if role and (path.parent / role).is_dir() else None
        parts.append(LAYOUT.list_images(read_covidx_table(path), source, role, root))
    return join_parts(parts)


def _find_lists(path: AnyPath) -> dict[str | None, AnyPath]:
    """The lists of one version: that of the given file, or else the only one in the folder."""
    folder = path.parent if path.is_file() else path
    names = (file.base_name for file in list_folder(str(folder)))
    lists = [match for name in sorted(names) if (match := LIST_NAME.fullmatch(name))]
    if path.is_file():
        given = LIST_NAME.fullmatch(path.name)
        if not given:
            return {None: path}
        lists = [match for match in lists if match[2] == given[2]]
    if not lists:
        raise InputError(
            f"{path}: found no train.txt or train_COVIDx*.txt; give the folder with it"
        )
    if len({match[2] for match in lists}) > 1:
        raise InputError(f"{path} holds several versions; give one's list, such as {lists[-1][0]}")
    return {match[1]: folder / match[0] for match in lists}
