"""Images in a folder for each class, or with one `label` for all, also below train/ and test/."""

import re
from collections import defaultdict
from collections.abc import Collection

from cxr_ray.catalog.files import IMAGE_SUFFIXES, may_be_an_image, walk_files, why_no_radiograph
from cxr_ray.catalog.findings import Labels
from cxr_ray.catalog.listed_labels import read_listed_labels
from cxr_ray.catalog.records import ImageRecord, parse_findings
from cxr_ray.catalog.source_listing import SourceListing, records_to_frame
from cxr_ray.catalog.unused_ids import find_patient
from cxr_ray.errors import InputError, parse_at
from cxr_ray.storage.paths import AnyPath, as_path
from cxr_ray.study.source_settings import SourceSettings

ROLES = r"(?P<train>train(ing)?)|(?P<val>val(id(ate|ation)?)?|dev)|(?P<test>test(ing)?)"
ROLE_FOLDER = re.compile(
    rf"(?:(?:seg|img|images|data)[ _-])?(?:{ROLES})(?:[ _-]?(?:set|data|dataset|images|split))?",
    re.IGNORECASE,
)
NO_CLASS_FOLDER = re.compile(
    r"(images?|imgs?|data(set)?|files|png|jpe?g|dicoms?|archive|frontal|laterals?)", re.I
)
SECOND_COPY = "in a second copy of the folder"


def read(source: SourceSettings) -> SourceListing:
    root = as_path(source.path)
    names = [
        (as_path(folder) / file).relative_to(root).as_posix() for folder, file in walk_files(root)
    ]
    names = [name for name in names if may_be_an_image(name)]
    has_class_folders = not (source.label or source.label_table)
    copies = _second_copies(root, names) if has_class_folders else set()
    wrapper = _wrapper([name for name in names if name not in copies])

    records = []
    for name in names:
        folders = name.removeprefix(wrapper).split("/")[:-1]
        roles = [match.lastgroup for match in map(ROLE_FOLDER.fullmatch, folders[:2]) if match]
        classes = [
            x for x in folders if not (ROLE_FOLDER.fullmatch(x) or NO_CLASS_FOLDER.fullmatch(x))
        ]
        label = classes[0] if classes and has_class_folders else source.label or ""
        # DICOM files often have no extension, so among labelled files any unknown one counts.
        if label or source.label_table or name.lower().endswith(IMAGE_SUFFIXES):
            path = str(root / name)
            excluded = SECOND_COPY if name in copies else why_no_radiograph(name)
            labels = Labels() if excluded else Labels(parse_at(path, parse_findings, label))
            patient = find_patient(name, source.patient_pattern)
            role = roles[0] if roles else None
            records.append(
                ImageRecord(name, path, path, labels, patient, given_role=role, excluded=excluded)
            )

    label_sets = {record.labels.positive for record in records}
    if not any(label_sets) and not source.label_table:
        raise InputError(
            f"{root}: found no folder per class with images in it. For images of one class, give "
            "the source a `label`. If a table has the labels, give it as `label_table`."
        )
    readings, notes = read_listed_labels(label_sets, source, root)
    records = [record._replace(**readings[record.labels.positive]._asdict()) for record in records]
    return SourceListing(records_to_frame(records), notes=notes)


def _wrapper(names: Collection[str]) -> str:
    """The one folder that holds all of `train/CLASS/` and `test/CLASS/`, as a download may have."""
    starts = {tuple(name.split("/")[:2]) for name in names if name.count("/") >= 3}
    tops = {name.partition("/")[0] for name in names if "/" in name}
    if len(tops) == 1 and starts and all(ROLE_FOLDER.fullmatch(second) for _, second in starts):
        return f"{min(tops)}/"
    return ""


def _second_copies(root: AnyPath, names: Collection[str]) -> set[str]:
    """The files in a folder that repeats the folders beside it, as chest_xray/chest_xray/ does."""
    subfolders = defaultdict(set)
    for name in names:
        top, *rest = name.split("/")
        if rest:
            subfolders[top].update(rest[:-1][:1])
    copies: set[str] = set()
    for top, inner in subfolders.items():
        if inner & (subfolders.keys() - {top}) and not ROLE_FOLDER.fullmatch(top):
            inside = {name for name in names if name.startswith(f"{top}/")}
            if not {name.partition("/")[2] for name in inside} <= set(names):
                raise InputError(
                    f"{root / top}/ has the same folders as those beside it, but other files. "
                    "It is no class. Give one of the two as the source's path, or move it away."
                )
            copies |= inside
    return copies
