"""What keeps the run folders of earlier formats whole."""

from typing import Any

from cxr_ray.study.settings import Report, Study
from cxr_ray.study.storage import Manifest

# Settings and parts of a recipe that format 1 did not have. Each is off by default.
ADDED = frozenset(
    {"balance", "most_per_class", "test", "class_weights", "class_constants", "source_weights"}
    | {"hidden", "dropout", "shear", "noise"}
)


def for_key(values: Any) -> Any:
    """Settings as a key takes them: one that was added, and is off, must not outdate a model."""
    if not isinstance(values, dict):
        return values
    return {name: for_key(value) for name, value in values.items() if value or name not in ADDED}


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
