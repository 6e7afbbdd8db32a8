"""What keeps the run folders of earlier formats whole."""

from typing import Any

from cxr_ray.study.settings import Report, Study
from cxr_ray.study.storage import Manifest

# Settings and parts of a recipe that format 1 did not have, with the values that it stood for.
ADDED: dict[str, Any] = {
    **dict.fromkeys(("balance", "class_weights", "source_weights"), False),
    **dict.fromkeys(("hidden", "dropout", "shear", "noise", "frozen_stages"), 0),
    "head_boost": 1,
    **dict.fromkeys(("most_per_class", "quantile", "budget")),
    **dict.fromkeys(("test", "searched"), ()),
    "class_constants": {},
    "centroids": 1,
    "prototype": "centroid",
    "similarity": "cosine",
}


def for_key(values: Any) -> Any:
    """Settings as a key takes them: one that was added, and is off, must not outdate a model."""
    if not isinstance(values, dict):
        return values
    return {name: for_key(value) for name, value in values.items() if value != ADDED.get(name, ...)}


def recorded_study(settings: Manifest) -> Study:
    values = settings["study"]
    if settings["format"] == 1:
        train = values["train"] | {"class_weights": False}
        values = values | {"train": train, "report": Report(images=False)}
    return Study.model_validate(values)


def as_it_began(study: Study, settings: Manifest) -> Study:
    """Format 1 had no audit and no pictures. Its folders get them with --update, not unasked."""
    if settings["format"] > 1:
        return study
    old = recorded_study(settings)
    return study.model_copy(update={"audit": old.audit, "report": old.report})
