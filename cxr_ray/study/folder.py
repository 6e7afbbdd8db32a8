"""The run folder: whose it is, which settings it holds, and which stages are finished."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from typing import Any

from filelock import FileLock, Timeout

from cxr_ray.errors import InputError
from cxr_ray.study.file import dump_study, local_path
from cxr_ray.study.formats import as_it_began, recorded_study
from cxr_ray.study.settings import Study
from cxr_ray.study.storage import FORMAT_VERSION, Folder, Manifest

STATE = ".cxr-ray"
SETTINGS = f"{STATE}/settings.json"
RUNS, CHECKPOINTS = f"{STATE}/runs", f"{STATE}/checkpoints"
SEARCHES = f"{STATE}/search"
IMAGES, SPLITS, PREDICTIONS = "images.parquet", "splits.parquet", "predictions.parquet"
STAGES = ("prepare", "select", "train", "evaluate", "report")
# The first stage that a change of settings can outdate; `prepare` for those not named.
FIRST_AFFECTED = {
    "select": "select",
    "split": "select",
    "tune": "select",
    "train": "train",
    "audit": "evaluate",
    "report": "report",
    "description": "report",
}


@contextmanager
def claim(out: str | os.PathLike[str]) -> Iterator[Folder]:
    """Take a folder that is new, empty or ours, for one command at a time."""
    path = Path(local_path(os.fspath(out), Path.cwd()))
    try:
        if path.exists() and not (path / STATE).is_dir() and any(path.iterdir()):
            raise InputError(f"{out} holds other files; give --out a new or empty folder")
        (path / STATE).mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / STATE / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"{out} is in use by another cxr-ray command; wait for it") from None
    except OSError as error:
        raise InputError(f"{out} cannot be the run folder: {error.strerror}") from None
    with lock:
        yield Folder.local(str(path))


@dataclass(frozen=True)
class RunFolder:
    files: Folder
    update: bool

    def adopt(self, study: Study, as_given: Study | None = None) -> Study:
        """Record the settings that hold here. Work under other ones goes only with `--update`.

        A search writes them `as_given`: resolved, they would bind every recipe to one's defaults.
        """
        if not study.tune and (self.files / SEARCHES).names():
            raise InputError(f"{self.files.path} holds a search; give another --out")
        recorded = self.files.manifest(SETTINGS)
        if recorded and not self.update:
            study = as_it_began(study, recorded)
        changes = _changes(recorded_study(recorded), study) if recorded else {}
        outdating = {name: change for name, change in changes.items() if name != "store"}
        if outdating:
            listed = "; ".join(f"{name} {change}" for name, change in outdating.items())
            self.require_update(f"was made with other settings ({listed})")
            stages = (FIRST_AFFECTED.get(name.split(".")[0], "prepare") for name in outdating)
            self.discard_from(min(stages, key=STAGES.index))
        if changes or not self.files.committed(SETTINGS):
            self.files.write("study.yaml", dump_study(as_given or study).encode())
            version = recorded["format"] if recorded and not self.update else FORMAT_VERSION
            self.files.commit(SETTINGS, study=study.model_dump(mode="json"), format=version)
        elif not self.files.size("study.yaml"):
            self.files.write("study.yaml", dump_study(as_given or study).encode())
        return study

    def finished(self, stage: str, key: str) -> Manifest | None:
        """The stage's manifest if its work is there. If not, it and all later stages are gone."""
        manifest = self.files.committed(manifest_name(stage))
        if manifest and manifest["key"] == key:
            return manifest
        earlier = self.files.manifest(manifest_name(stage))
        if earlier and earlier["key"] != key:
            self.require_update(
                "was made from other images, labels or weights, or by another version"
            )
        self.discard_from(stage)
        return None

    def finish(self, stage: str, key: str, files: Iterable[str], **facts: Any) -> Manifest:
        return self.files.commit(manifest_name(stage), files, key=key, **facts)

    def discard_from(self, stage: str) -> None:
        for later in reversed(STAGES[STAGES.index(stage) :]):
            self.files.retract(manifest_name(later))

    def require_no_training(self, command: str) -> None:
        if any((self.files / part).names() for part in (RUNS, CHECKPOINTS)):
            raise InputError(
                f"{self.files.path} holds a training; give {command} an --out of its own"
            )

    def require_update(self, reason: str) -> None:
        trained = any((self.files / part).names() for part in (RUNS, CHECKPOINTS))
        if not self.update and (trained or self.files.manifest(manifest_name("prepare"))):
            raise InputError(
                f"{self.files.path} {reason}. Give another --out, or add --update to redo what "
                "that affects."
            )


def manifest_name(stage: str) -> str:
    return f"{STATE}/{stage}.json"


def _changes(old: Study, new: Study) -> dict[str, str]:
    before, after = (_flat(study.model_dump(mode="json")) for study in (old, new))
    return {
        name: "was {}, is {}".format(
            *(shorten(str(side.get(name, "absent")), 200) for side in (before, after))
        )
        for name in before | after
        if before.get(name) != after.get(name)
    }


def _flat(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= (
            _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
        )
    return flat
