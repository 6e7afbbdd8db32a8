"""Reading what earlier versions stored as if today's version had written it.

No file is changed here. `migration.py` takes over an old folder's finished work when a
command continues in it.
"""

from typing import Any

import pandas as pd

from cxr_ray.storage.folder import Manifest
from cxr_ray.study.settings import Study

# Under `train`. They are on by default in small studies, but older folders were made without.
SETTINGS_THAT_FOLDERS_KEEP = ("with_probe", "share_frozen_stages")


def stored_defaults(study: Study, as_given: Study, settings: Manifest | None) -> dict[str, bool]:
    """The values that a run folder keeps, so that its study does not train again for a new default.

    `study` has its defaults settled, and `settings` is the folder's manifest of that name.
    """
    if not settings:
        return {}
    stored = stored_study(settings).train
    may_differ = {*SETTINGS_THAT_FOLDERS_KEEP, "seeds"}
    if stored.model_dump(exclude=may_differ) != study.train.model_dump(exclude=may_differ):
        return {}
    unset = [name for name in SETTINGS_THAT_FOLDERS_KEEP if getattr(as_given.train, name) is None]
    return {
        name: False for name in unset if getattr(study.train, name) and not getattr(stored, name)
    }


def keep_recipe_of_older_release(values: dict[str, Any], provenance: Any) -> None:
    """A study.yaml or best.yaml that cxr-ray wrote must train the same recipe in every release."""
    match provenance, values:
        case {"versions": {"cxr-ray": str(version)}}, {"train": dict(train)}:
            if version.startswith(("0.1.", "0.2.", "0.3.", "0.4.")):
                values["train"] = dict.fromkeys(SETTINGS_THAT_FOLDERS_KEEP, False) | train


def with_train_settings(study: Study, values: dict[str, bool]) -> Study:
    return study.model_copy(update={"train": study.train.model_copy(update=values)})


def stored_study(settings: Manifest) -> Study:
    """The study that a run folder stores. Newer settings get the values that applied then."""
    values = dict(settings["study"])
    grow_from = 0.6 if values["train"]["recipe"] == "fast" else 1
    values["train"] = {"frozen_stages": 0, "grow_from": grow_from} | values["train"]
    values["train"] = dict.fromkeys(SETTINGS_THAT_FOLDERS_KEEP, False) | values["train"]
    if settings["format"] == 1:
        values["train"]["class_weights"] = False
        values["report"] = {"images": False}
    return Study.model_validate(values)


def upgrade_model_metadata(metadata: dict[str, Any]) -> Any:
    """Format 1 had no hidden layer, no calibration and no detector for unfamiliar images."""
    return {"hidden": 0, "calibration": (), "familiar": None} | metadata


def upgrade_run(manifest: Manifest) -> Manifest:
    return {"within_sources": False, "calibrated": manifest["format"] > 1} | manifest


def upgrade_audit(checks: pd.DataFrame) -> pd.DataFrame:
    """An older audit does not say whether the source or the border was over its limit."""
    if "over_limit" in checks:
        return checks
    by_border = (checks["check"] == "border_worst_source") & (checks["value"] >= 0.9)
    has_no_other_cause = ~by_border.groupby(checks["class"]).transform("any")
    by_source = (checks["check"] == "source") & ((checks["value"] >= 0.75) | has_no_other_cause)
    return checks.assign(over_limit=checks["confounded"] & (by_border | by_source))
