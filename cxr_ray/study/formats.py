"""What keeps the run folders of earlier formats whole."""

from typing import Any

from cxr_ray.study.settings import Report, Study
from cxr_ray.study.storage import FORMAT_VERSION, Manifest

# Settings and parts of a recipe that format 1 did not have, with the values that it stood for.
ADDED: dict[str, Any] = {
    **dict.fromkeys(("balance", "class_weights", "source_weights"), False),
    **dict.fromkeys(("hidden", "dropout", "shear", "noise", "frozen_stages"), 0),
    **dict.fromkeys(("most_per_class", "quantile", "budget")),
    **dict.fromkeys(("test", "searched"), ()),
    "class_constants": {},
    "centroids": 1,
    "prototype": "centroid",
    "similarity": "cosine",
}


def for_key(values: Any) -> Any:
    """Settings as a key takes them: one that was added, and is off, must not outdate a model."""
    if isinstance(values, tuple):
        return tuple(map(for_key, values))
    if not isinstance(values, dict):
        return values
    return {name: for_key(value) for name, value in values.items() if value != ADDED.get(name, ...)}


def began_in(settings: Manifest | None) -> int:
    return int(settings.get("began") or settings["format"]) if settings else FORMAT_VERSION


def for_search_key(values: dict[str, Any]) -> dict[str, Any]:
    """Of a study as it was given."""
    unset = {name for name in ("frozen_stages", "grow_from") if values["train"][name] is None}
    values = {name: part for name, part in values.items() if name != "embedder" or part}
    return values | {"train": {n: v for n, v in values["train"].items() if n not in unset}}


def recorded_study(settings: Manifest) -> Study:
    values = settings["study"]
    if settings["format"] == 1:
        train = values["train"] | {"class_weights": False}
        values = values | {"train": train, "report": Report(images=False)}
    return Study.model_validate(_with_old_recipe(values))


def as_it_was_meant(values: dict[str, Any], provenance: Any) -> dict[str, Any]:
    """A resolved study.yaml from before version 0.3 trains the same model in a new folder."""
    match provenance, values:
        case {"versions": {"cxr-ray": "0.1.0" | "0.2.0"}}, {"train": {"recipe": _}}:
            return values if "tune" in values else _with_old_recipe(values)
    return values


def _with_old_recipe(values: dict[str, Any]) -> dict[str, Any]:
    """Up to format 2 these were no settings, and `fast` was the same for any number of images."""
    train = {"frozen_stages": 0, "grow_from": 0.6 if values["train"]["recipe"] == "fast" else 1}
    return values | {"train": train | values["train"]}


def as_it_began(study: Study, settings: Manifest) -> Study:
    """Format 1 had no audit and no pictures. Its folders get them with --update, not unasked."""
    if settings["format"] > 1:
        return study
    old = recorded_study(settings)
    return study.model_copy(update={"audit": old.audit, "report": old.report})
