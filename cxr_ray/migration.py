"""Continuing in a run folder of formats 1 to 3, whose work is stored under keys of another kind.

Its models, splits and trials get today's keys, so that nothing is trained again. The other stages
simply run again. `study/old_formats.py` has what is needed only to read such a folder.
"""

from dataclasses import asdict, replace
from typing import Any

from cxr_ray.cohort.splits import folds_from_arrow
from cxr_ray.model_file import tensor_checksum
from cxr_ray.stages.preparing.stage import PreparedImages, result_of_images
from cxr_ray.stages.runner import Context, Stage
from cxr_ray.stages.select import SELECT, result_of_folds, selection_inputs
from cxr_ray.stages.training.runs import TrainingRun, common_key, plan_runs
from cxr_ray.storage.hashing import hash_values
from cxr_ray.storage.tables import from_parquet
from cxr_ray.study import layout
from cxr_ray.study.old_formats import SETTINGS_THAT_FOLDERS_KEEP, stored_study, upgrade_run
from cxr_ray.study.run_folder import RunFolder

OLD_CROP_VERSION = "1-54fc92a2"
# The old keys left these settings out while they had these values.
OMITTED_FROM_OLD_KEYS: dict[str, Any] = {
    **dict.fromkeys(("balance", "class_weights", "source_weights"), False),
    **dict.fromkeys(SETTINGS_THAT_FOLDERS_KEEP, False),
    **dict.fromkeys(("hidden", "dropout", "shear", "noise", "frozen_stages"), 0),
    **dict.fromkeys(("most_per_class", "loss", "augmentation")),
    "class_constants": {},
}


class Migration:
    """Create this before any stage runs, since it reads tables that the stages may replace."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._old = {name: dict(m) for name, m in folder.published.items() if m["format"] < 4}
        self._images_result = self._splits = None
        root = folder.root
        has_images = root.verified_manifest(layout.manifest_file("prepare"))
        if has_images and self._old.keys() - {"settings"}:
            self._images_result = result_of_images(from_parquet(root.read(layout.IMAGES)))
            # With a result to compare, `prepare` asks for --update if the images have changed.
            folder.published["prepare"]["result"] = self._images_result
            self._study = stored_study(folder.published["settings"])
            if root.verified_manifest(layout.manifest_file("select")):
                self._splits = root.read(layout.SPLITS)

    def take_over_training(self, context: Context, prepared: PreparedImages) -> None:
        """Keep the old splits and models if the images are unchanged. Call this after `prepare`."""
        if not self._splits or not self._has_same_images():
            return
        study = context.study
        folds = folds_from_arrow(from_parquet(self._splits), len(prepared.cohort))
        old_common = _old_common_key(context, prepared)
        old_runs = plan_runs(study, prepared.cohort, folds, old_common)
        new_runs = plan_runs(study, prepared.cohort, folds, common_key(context, prepared))
        pairs = [pair for pair in zip(old_runs, new_runs, strict=True) if pair[0].name in self._old]
        # A run's old key covers the weights and the preparation, which the selection used too.
        sections = {"split", "select", "prepare", "embedder"}
        if (
            pairs
            and "select" in self._old
            and self._study.model_dump(include=sections) == study.model_dump(include=sections)
        ):
            key = SELECT.key(context, *selection_inputs(study, prepared))
            files = {layout.SPLITS: self._splits}
            self._folder.root.write_manifest(
                layout.manifest_file("select"), files, key=key, result=result_of_folds(folds)
            )
        for old_run, new_run in pairs:
            self._take_over_run(old_run, new_run, old_common)
        self._folder.published = layout.read_manifests(self._folder.root)

    def old_trials(self, context: Context, search: Stage) -> list[dict[str, Any]]:
        """The records of an old search's trials, which lie under the key of its `select` stage."""
        if "select" not in self._old or not self._has_same_images():
            return []
        if search.key(replace(context, study=self._study)) != search.key(context):
            return []
        trials = self._folder.root / f"{layout.SEARCHES}/{self._old['select']['key']}"
        manifests = (
            trials.read_manifest(name) for name in trials.names() if name.endswith(".json")
        )
        return [manifest["attempt"] for manifest in manifests if manifest]

    def _has_same_images(self) -> bool:
        return self._images_result == self._folder.current["prepare"]["result"]

    def _take_over_run(self, old_run: TrainingRun, new_run: TrainingRun, study_id: str) -> None:
        """The files stay as they are. A damaged run is dropped, and so trained again."""
        root = self._folder.root
        old_file = layout.manifest_file(old_run.name)
        if manifest := root.verified_manifest(old_file):
            files = {file: root.read(file) for file in manifest["files"]}
            if manifest.get("checksum") in (None, tensor_checksum(files[old_run.model_file])):
                details = upgrade_run(manifest) | {"key": new_run.key, "study_id": study_id}
                root.write_manifest(layout.manifest_file(new_run.name), files, **details)
        root.delete(old_file)


def _old_common_key(context: Context, prepared: PreparedImages) -> str:
    study = context.study
    return hash_values(
        *(prepared.digests, prepared.cohort.labels_NC, context.weights, study.network.architecture),
        _without_omitted(study.task.model_dump()),
        *(study.prepare.pixel_settings, OLD_CROP_VERSION),
        _without_omitted(study.train.model_dump(exclude={"seeds", "frozen_stages", "grow_from"})),
        _without_omitted(asdict(study.recipe)),
        study.split.seed,
    )


def _without_omitted(values: Any) -> Any:
    if isinstance(values, tuple):
        return tuple(map(_without_omitted, values))
    if not isinstance(values, dict):
        return values
    kept = {
        k: v
        for k, v in values.items()
        if k not in OMITTED_FROM_OLD_KEYS or v != OMITTED_FROM_OLD_KEYS[k]
    }
    return {name: _without_omitted(value) for name, value in kept.items()}
