"""The space of a search: for each setting, a list of choices or a range of numbers."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from pydantic import Field, ValidationError

from cxr_ray.errors import InputError, closest_match
from cxr_ray.study.setting_types import MAX_IMAGE_SIZE, MIN_IMAGE_SIZE, Section
from cxr_ray.study.settings import Study
from cxr_ray.study.study_file import with_settings

SEARCHABLE_SECTIONS = ("select", "train", "prepare", "network")
# Each value of a setting in these sections needs all the images to be prepared again.
IMAGE_SECTIONS = ("prepare.", "network.")
# These decide who is one patient and how often settings are tried, and not what is tried.
NOT_SEARCHABLE = ("prepare.duplicates", "train.seeds")
# A trial fine-tunes the network alone on one selection, so these would change nothing in it.
NOT_IN_A_TRIAL = ("train.with_probe", "train.share_frozen_stages", "select.redraw")
VARPEDIS_SETTINGS = ("threshold", "quantile", "min_bucket", "centroids", "prototype", "similarity")
OVERRIDDEN_BY = {
    "quantile": ["threshold"],
    "budget": ["min_bucket", "per_bucket", "keep_all_up_to"],
}


class SearchRange(Section):
    low: Any
    high: Any
    log: bool = False
    points: int = Field(default=5, ge=2, le=1000)  # in a grid search


SearchSpace = dict[str, list[Any] | SearchRange]


def read_search_space(study: Study) -> SearchSpace:
    """The study's `tune.space`, with each value checked and converted to its setting's type."""
    if not study.tune:
        raise InputError("the study has no `tune:` block; `cxr-ray init tune-selection` writes one")
    sections = study.model_dump(include=set(SEARCHABLE_SECTIONS))
    known = [f"{section}.{name}" for section, settings in sections.items() for name in settings]
    space: SearchSpace = {}
    for name, given in dict(_flatten(study.tune.space)).items():
        if name.split(".")[0] not in SEARCHABLE_SECTIONS or name in NOT_SEARCHABLE:
            raise InputError(
                f"tune.space: `{name}` cannot be searched; name a setting under "
                f"{', '.join(SEARCHABLE_SECTIONS)}, other than {' and '.join(NOT_SEARCHABLE)}"
            )
        if name in NOT_IN_A_TRIAL:
            raise InputError(
                f"tune.space: trials do not use `{name}`. Run a study with each value, and set "
                "them side by side with `cxr-ray compare`."
            )
        if name not in known:
            suggestion = closest_match(name, known)
            raise InputError(f"tune.space: unknown key `{name}`; the nearest is `{suggestion}`")
        if isinstance(given, Mapping):
            space[name] = _read_range(study, name, given)
        elif choices := list(given) if isinstance(given, list | tuple) else [given]:
            typed = [_to_setting_type(study, name, choice) for choice in choices]
            space[name] = [value for n, value in enumerate(typed) if value not in typed[:n]]
        else:
            raise InputError(f"tune.space: `{name}` has no choices")
    _refuse_settings_without_effect(study, space)
    return space


def grid_values(values: list[Any] | SearchRange) -> list[Any]:
    """The choices themselves, or evenly spaced points of a range."""
    if isinstance(values, list):
        return values
    spacing: Any = np.geomspace if values.log else np.linspace
    points = spacing(values.low, values.high, values.points).tolist()[1:-1]
    points = [round(x) if isinstance(values.low, int) else float(f"{x:.6g}") for x in points]
    return sorted({values.low, values.high, *(x for x in points if values.low < x < values.high)})


def _flatten(space: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A file has the one key `select.buckets`, which `--set tune.space.select.buckets=…` nests."""
    for name, given in space.items():
        if isinstance(given, Mapping) and not prefix and "." not in name:
            yield from _flatten(given, f"{name}.")
        else:
            yield prefix + name, given


def _to_setting_type(study: Study, name: str, value: Any) -> Any:
    settings = {name: value}
    if name.endswith(".size"):  # One image size must not be refused because of the other.
        settings = {"prepare.size": MAX_IMAGE_SIZE, "train.size": MIN_IMAGE_SIZE} | settings
    section, key = name.split(".")
    return getattr(getattr(with_settings(study, settings, "tune.space"), section), key)


def _read_range(study: Study, name: str, given: Mapping[str, Any]) -> SearchRange:
    try:
        untyped = SearchRange.model_validate(given)
    except ValidationError:
        raise InputError(
            f"tune.space: `{name}` takes a list, or {{low: …, high: …}} with any of "
            "`log: true` and `points: 5`"
        ) from None
    low, high = (_to_setting_type(study, name, end) for end in (untyped.low, untyped.high))
    if type(low) not in (int, float) or name.startswith(IMAGE_SECTIONS):
        raise InputError(f"tune.space: `{name}` takes a list of choices, not a range")
    if low >= high or (untyped.log and low <= 0):
        raise InputError(f"tune.space: `{name}` needs low below high, and above 0 with `log`")
    return untyped.model_copy(update={"low": low, "high": high})


def _refuse_settings_without_effect(study: Study, space: SearchSpace) -> None:
    """A setting that another one overrides would only fill the search with equal trials."""
    settings = study.select.model_dump()
    tried = {key: grid_values(space.get(f"select.{key}", [settings[key]])) for key in settings}
    reasons: dict[str, str] = {}
    if "varpedis" not in tried["method"]:
        reasons |= dict.fromkeys(VARPEDIS_SETTINGS, "`select.method` is not varpedis")
    if tried["method"] == ["all"]:
        reasons |= dict.fromkeys(settings.keys() - {"method"}, "`select.method` is all")
    for name, overridden in OVERRIDDEN_BY.items():
        if None not in tried[name]:
            reasons |= dict.fromkeys(overridden, f"`select.{name}` is given")
    for name, reason in reasons.items():
        if f"select.{name}" in space:
            raise InputError(f"tune.space: `select.{name}` has no effect while {reason}")
