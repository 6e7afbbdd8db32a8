"""Write the reference from the settings themselves. A test holds the page against this.

python -m scripts.reference > docs/settings.md
"""

import json
from itertools import groupby
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from cxr_ray.study.settings import all_settings
from cxr_ray.study.source_settings import FilterRule

TOP = """\
# Settings

<!-- Written by `python -m scripts.reference`. Change the docstrings, and not this. -->

Every key of [a study file](study.md#the-study-file). Each can also be given as `--set key=value`.
"""
PAGES = {
    "sources": "[Sources](sources.md)",
    "prepare": "[Images](images.md)",
    "network": "[Starting weights](weights.md)",
    "select": "[Selection](selection.md)",
    "split": "[Splits](method.md#splits)",
    "train": "[Training](training.md)",
    "evaluation": "[Clinical questions](clinical.md)",
    "audit": "[The audit](audit.md)",
    "tracking": "[Following a run](following.md)",
    "resources": "[Placement](cluster.md#placement)",
    "tune": "[Searching](tuning.md)",
}
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def row(name: str, field: FieldInfo) -> str:
    inner = get_args(field.annotation)
    limits = [*field.metadata, *(m for kind in inner for m in getattr(kind, "__metadata__", ()))]
    limits += [m for limit in limits for m in getattr(limit, "metadata", ())]
    bounds = [
        f"{sign} {getattr(limit, bound):,}"
        for limit in limits
        for bound, sign in BOUNDS.items()
        if hasattr(limit, bound)
    ]
    is_choice = get_origin(field.annotation) is Literal
    values = [f"`{choice}`" for choice in inner] if is_choice else bounds
    if field.is_required():
        default = "required"
    elif field.default_factory or field.default in (None, "", (), {}):
        default = ""
    else:
        default = "`" + json.dumps(field.default).strip('"') + "`"
    meaning = " ".join(field.description.split())
    return f"| `{name}` | {default} | {', '.join(values)} | {meaning} |"


def table(title: str, fields: dict[str, FieldInfo]) -> str:
    see = f"See {PAGES[title]}.\n\n" if title in PAGES else ""
    rows = "\n".join(row(name, field) for name, field in fields.items())
    return f"## {title}\n\n{see}| Key | Default | Values | Meaning |\n|---|---|---|---|\n{rows}\n"


def reference() -> str:
    settings = all_settings()
    top = {keys[0]: field for keys, field in settings.items() if not keys[1:] and field.description}
    parts = [TOP, table("At the top", top)]
    inner = (keys for keys in settings if keys[1:] and keys[0] != "embedder")
    for section, members in groupby(inner, key=lambda keys: keys[0]):
        parts.append(table(section, {".".join(keys): settings[keys] for keys in members}))
        if section == "sources":
            parts.append(table("A filter's rule", FilterRule.model_fields))
    return "\n".join(parts)


if __name__ == "__main__":
    print(reference(), end="")
