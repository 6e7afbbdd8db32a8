"""BIMCV COVID-19+ (de la Iglesia Vayá et al., arXiv:2006.01174), and its negative partition."""

import json
import re

from cxr_ray.catalog.entry import Entry, parse_view
from cxr_ray.catalog.files import walk
from cxr_ray.catalog.findings import COVID, Findings, findings
from cxr_ray.catalog.headers import with_tags
from cxr_ray.errors import InputError
from cxr_ray.study.places import Place, place
from cxr_ray.study.settings import Source

PARTITIONS = (r"(?<![a-z])pos|19\+$", r"(?<![a-z])neg|19-$")
POSITIVE = findings(frozenset({COVID}), frozenset())
NEGATIVE = findings(frozenset(), frozenset({COVID}))


def read(source: Source) -> list[Entry]:
    root = place(source.path)
    return [
        _entry(place(folder) / name, _partition(place(folder).relative_to(root.parent)))
        for folder, name in walk(root)
        if re.fullmatch(r"sub-.*\.(png|nii\.gz)", name)
    ]


def _partition(folder: Place) -> Findings:
    """By the nearest folder that says which it is. The set without a word is the positive one."""
    for name in reversed(folder.parts):
        positive, negative = (re.search(word, name.lower()) for word in PARTITIONS)
        if positive and negative:
            raise InputError(f"{name}: put BIMCV's partitions in covid19_posi/ and covid19_neg/")
        if positive or negative:
            return NEGATIVE if negative else POSITIVE
    return POSITIVE


def _entry(path: Place, known: Findings) -> Entry:
    volume, view = path.suffix == ".gz", re.search(r"_vp-([a-z]+)", path.name)
    tags = {} if volume else _tags(path.with_suffix(".json"))
    entry = Entry(
        name=path.name,
        origin=str(path),
        path=str(path),
        findings=known,
        patient=path.name.split("_")[0],
        view="CT" if volume else parse_view(view[1] if view else ""),
        # The PNG holds the stored values, and only the JSON says which way round they are.
        inverted=tags.get("PhotometricInterpretation") == "MONOCHROME1",
        excluded=None if volume or tags else "no JSON of DICOM fields beside it",
    )
    return with_tags(entry, tags)


def _tags(path: Place) -> dict[str, str]:
    """From DICOM's JSON form, {"00280004": {"Value": [...]}}, or from plain keywords."""
    from pydicom.datadict import keyword_for_tag

    try:
        fields = dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: not a JSON object of DICOM fields ({error})") from None
    tags = {}
    for key, field in fields.items():
        value = (field.get("Value") or [""])[0] if isinstance(field, dict) else field
        is_tag = re.fullmatch(r"[0-9A-Fa-f]{8}", key)
        tags[keyword_for_tag(int(key, 16)) if is_tag else key] = str(value or "").strip()
    return tags
