"""The names of the files in a run folder, and how to open one that a command has finished."""

import re

from cxr_ray.errors import InputError
from cxr_ray.storage.folder import Folder, Manifest

STUDY = "study.yaml"
IMAGES = "images.parquet"
SPLITS = "splits.parquet"
PREDICTIONS = "predictions.parquet"
HISTORY = "history.csv"
REPORT = "report.html"
CASES = "cases.html"
FIGURES = "figures"  # the report's plots, as SVG
LOG = "log.txt"
TIMINGS = "timings.csv"
PREVIOUS = "previous"  # files that a command would otherwise have destroyed
TENSORBOARD = "tensorboard"
STATE = ".cxr-ray"
SUMMARY = f"{STATE}/summary.txt"  # the start of the report as a piece of HTML, for notebooks
PROGRESS = f"{STATE}/progress.json"
PENDING = f"{STATE}/pending"  # new results, laid out like the run folder, until they are published
PUBLISHING = f"{STATE}/publishing.json"  # exists only while they are being moved into place
CHECKPOINTS = f"{STATE}/checkpoints"
SEARCHES = f"{STATE}/search"


def manifest_file(name: str) -> str:
    """The manifest of a stage such as `select`, of the `settings`, or of a run as `runs/KEY`."""
    return f"{STATE}/{name}.json"


def is_key(name: str) -> bool:
    """Whether a name is one of our hashes, and not a stray file such as .DS_Store."""
    return bool(re.fullmatch("[0-9a-f]{32}", name))


def read_manifests(files: Folder) -> dict[str, Manifest]:
    """Those of the settings, the stages and the training runs, by their names."""
    stages = [name[:-5] for name in (files / STATE).names() if name.endswith(".json")]
    runs = [name[:-5] for name in (files / f"{STATE}/runs").names() if name.endswith(".json")]
    manifests = {}
    for name in [*stages, *(f"runs/{key}" for key in filter(is_key, runs))]:
        manifest = files.read_manifest(manifest_file(name))
        if manifest and ("key" in manifest or "study" in manifest or "history" in manifest):
            manifests[name] = manifest
    return manifests


def run_manifests(manifests: dict[str, Manifest]) -> dict[str, Manifest]:
    return {name: manifest for name, manifest in manifests.items() if name.startswith("runs/")}


def read_output(files: Folder, stage: str, file: str) -> bytes | None:
    """A file that a stage has published, or None if it has published none of that name."""
    manifest = files.read_manifest(manifest_file(stage))
    if not manifest or file not in manifest["files"]:
        return None
    if files.size(PUBLISHING) or not files.is_intact(file, manifest):
        raise InputError(
            f"{files.path_of(file)} is missing, damaged or being replaced. Run its study again, "
            "which makes it anew."
        )
    return files.read(file)
