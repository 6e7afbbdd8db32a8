"""`cxr-ray status`: how far a running or stopped study is. It only reads, and takes no lock."""

import time
from datetime import timedelta

from cxr_ray.errors import InputError
from cxr_ray.storage.folder import Folder, Manifest
from cxr_ray.storage.paths import PathLike, absolute
from cxr_ray.study import layout
from cxr_ray.study.old_formats import stored_study
from cxr_ray.study.progress_file import is_alive

STAGES = {
    "prepare": "preparing",
    "select": "splitting",
    "train": "predictions",
    "evaluate": "metrics",
    "report": "report",
}
GO_ON = "The same command goes on from there."


def describe_status(run: PathLike) -> list[str]:
    root = Folder(absolute(run))
    if layout.STATE not in root.names():
        raise InputError(f"{run} is no run folder")
    progress = _read_progress(root)
    published = layout.read_manifests(root)
    pending = layout.read_manifests(root / layout.PENDING)
    if progress:
        lines = [_describe_command(root, progress)]
    elif "report" in published:
        lines = [f"Finished. The report is {root.path_of(layout.REPORT)}"]
    elif parts := [name for name in root.names() if name.startswith("share-")]:
        return [f"{part}: {describe_status(root.path_of(part))[0]}" for part in parts]
    else:
        lines = ["Not finished, and no work is under way. `cxr-ray run` does what is missing."]

    # While a finished folder is being updated, only the pending work belongs to that command.
    is_update = bool(progress) and "report" in published
    manifests = pending if is_update else published | pending
    if done := [title for name, title in STAGES.items() if name in manifests]:
        lines.append(f"Stages done: {', '.join(done)}.")
    if is_update:
        lines.append("The earlier results stay in place until the new ones are complete.")
    elif "settings" in manifests and not (study := stored_study(manifests["settings"])).tune:
        trained = len(layout.run_manifests(manifests))
        if trained or "train" not in manifests:  # `evaluate` and `score` train nothing.
            lines.append(f"Models trained: {trained} of {study.run_count}.")
    return lines


def _read_progress(root: Folder) -> Manifest | None:
    """The file may be caught while it is being replaced, so its absence is checked twice."""
    progress = root.read_manifest(layout.PROGRESS)
    if not progress:
        time.sleep(0.05)
    return progress or root.read_manifest(layout.PROGRESS)


def _describe_command(root: Folder, progress: Manifest) -> str:
    stage = f"{progress['stage']}, {progress.get('share_done', 0):.0%}"
    age = timedelta(seconds=round(max(0, time.time() - progress["written"])))
    if ending := progress.get("ending"):
        return (
            f"Stopped: the command {ending} {age} ago at: {stage}. See "
            f"{root.path_of(layout.LOG)}. {GO_ON}"
        )
    if (alive := is_alive(progress)) is False:
        return f"Stopped: its process ended {age} ago at: {stage}. {GO_ON}"
    if seconds := progress.get("seconds_left"):
        stage += f", with about {timedelta(seconds=round(seconds))} left in this stage"
    if alive:
        return f"Running: {stage}."
    return f"Running on {progress['host']}, and last heard from {age} ago: {stage}."
