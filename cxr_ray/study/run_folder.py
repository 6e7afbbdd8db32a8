"""A run folder while one command works in it.

New results are written to a pending folder and published from there. If the run folder already has
results, they stay untouched until the command has finished all that replaces them.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from textwrap import shorten
from typing import Any

from filelock import Timeout

from cxr_ray.errors import InputError, os_error_text
from cxr_ray.storage.folder import Folder, Manifest
from cxr_ray.storage.lock import lock_folder
from cxr_ray.storage.paths import PathLike, absolute
from cxr_ray.study import layout, publishing
from cxr_ray.study.layout import manifest_file
from cxr_ray.study.old_formats import stored_study
from cxr_ray.study.settings import Study
from cxr_ray.study.study_file import dump_study

SETTINGS_WITHOUT_EFFECT = ("store", "resources", "tracking")
RESULT_STAGES = {"train", "report"}


@contextmanager
def claim_folder(out: PathLike) -> Iterator[Folder]:
    """Lock a folder that is new, empty or a run folder."""
    root = Folder(absolute(out))
    with ExitStack() as stack:
        try:
            names = set(root.names()) - {".DS_Store"}
            if names and layout.STATE not in names:
                raise InputError(f"{out} holds other files; give --out a new or empty folder")
            root.create_private()
            stack.enter_context(lock_folder(root / layout.STATE))
        except Timeout:
            raise InputError(f"{out} is in use by another cxr-ray command; wait for it") from None
        except OSError as error:
            raise InputError(f"{out} cannot be the run folder: {os_error_text(error)}") from None
        publishing.finish_publishing(root)
        yield root


class RunFolder:
    """Each piece of work, such as `select` or `runs/KEY`, has a manifest that holds its key."""

    def __init__(self, root: Folder, update: bool, note: Callable[[str], None]) -> None:
        self.root = root
        self.pending = root / layout.PENDING
        self.update = update  # The user allows earlier work to be replaced.
        self.published = layout.read_manifests(root)
        self.current: dict[str, Manifest] = {}  # the work that this command has made or reused
        self.had_results = not RESULT_STAGES.isdisjoint(self.published)
        self.has_worked = False
        self._note = note
        self._unpublished: set[str] = set()
        self._outdates_later_work = False

    def record_settings(self, study: Study, as_written: Study | None = None) -> None:
        """Record the study, and write it as study.yaml unless `as_written` is given for that."""
        if not study.tune and any(map(layout.is_key, (self.root / layout.SEARCHES).names())):
            raise InputError(f"{self.root.path} holds a search; give another --out")
        recorded = self.published.get("settings")
        changes = _describe_changes(stored_study(recorded), study) if recorded else []
        significant = [text for text in changes if not text.startswith(SETTINGS_WITHOUT_EFFECT)]
        if significant:
            self.outdate(f"was made with other settings ({'; '.join(significant)})")
        if recorded and not changes and self._can_reuse(self.root, recorded):
            self.current["settings"] = recorded
        else:
            files = {layout.STUDY: dump_study(as_written or study).encode()}
            self.add("settings", files, study=study.model_dump(mode="json"))

    def outdate(self, cause: str) -> None:
        """Declare published work to be outdated. That needs `--update`."""
        if not self.update and self.published.keys() - {"settings"}:
            raise InputError(
                f"{self.root.path} {cause}. Give another --out, or add --update to redo what "
                "that affects."
            )
        self._outdates_later_work = True

    def require_no_training(self, command: str) -> None:
        manifests = self.published | layout.read_manifests(self.pending)
        checkpoints = filter(layout.is_key, (self.root / layout.CHECKPOINTS).names())
        if layout.run_manifests(manifests) or any(checkpoints):
            raise InputError(
                f"{self.root.path} holds a training; give {command} an --out of its own"
            )

    def find(self, name: str, key: str) -> Manifest | None:
        """The manifest of finished work that has this key, if its files are intact."""
        for folder in (self.pending, self.root):
            manifest = folder.read_manifest(manifest_file(name))
            if manifest and manifest.get("key") == key and self._can_reuse(folder, manifest):
                self.current[name] = manifest
                if folder is self.pending:
                    self._unpublished.add(name)
                return manifest
        return None

    def add(self, name: str, files: Mapping[str, bytes], /, **details: Any) -> Manifest:
        self.current[name] = self.pending.commit(manifest_file(name), files, **details)
        self._unpublished.add(name)
        return self.current[name]

    def location(self, name: str) -> Folder:
        """The folder in which the files of this command's work lie at the moment."""
        return self.pending if name in self._unpublished else self.root

    def read(self, name: str, file: str) -> bytes:
        return self.location(name).read(file)

    def publish(self) -> None:
        """Move this command's work into place, and remove the work that it has outdated."""
        new = {name: self.current[name] for name in self._unpublished}
        if not new:
            return
        # Runs are kept for as long as a later command could still use them.
        unused = self.published.keys() - self.current.keys()
        unused_runs = unused & layout.run_manifests(self.published).keys()
        outdated = unused_runs if "train" in self.current else set()
        outdated |= unused - unused_runs if self._outdates_later_work else set()
        replaced = {name: old for name, old in self.published.items() if name in {*new, *outdated}}
        if outdated & RESULT_STAGES:  # This command stops before it has anything in their place.
            copy = publishing.keep_copies(self.root, publishing.files_of(self.published))
            self._note(f"The earlier results are outdated, and are now in {copy.path}")
        else:
            self._keep_edited_files(replaced)
        to_delete = publishing.files_of(replaced) - publishing.files_of(self.current)
        publishing.publish_files(self.root, publishing.files_of(new), to_delete)
        self.published = layout.read_manifests(self.root)
        self._unpublished.clear()
        if not RESULT_STAGES.isdisjoint(self.current):
            self.root.delete(layout.PENDING)
            self.root.delete(layout.CHECKPOINTS)

    def _can_reuse(self, folder: Folder, manifest: Manifest) -> bool:
        """No stage reads a text file back, so one that a user has edited can stay as it is."""
        for file in manifest["files"]:
            if not folder.is_intact(file, manifest):
                is_text = file.endswith(publishing.TEXT_SUFFIXES) and folder is self.root
                if self.update or not (is_text and publishing.was_edited(folder, file, manifest)):
                    return False
                self._note(f"{file} was edited, and stays as it is. --update writes it again.")
        return True

    def _keep_edited_files(self, manifests: Mapping[str, Manifest]) -> None:
        for manifest in manifests.values():
            for file in manifest["files"]:
                if publishing.was_edited(self.root, file, manifest):
                    copy = publishing.keep_copies(self.root, [file]).path_of(file)
                    self._note(f"{file} differed from what cxr-ray wrote. It is kept as {copy}")


def _describe_changes(old: Study, new: Study) -> list[str]:
    before, after = old.flattened(), new.flattened()
    changes = []
    for name in before | after:
        if before.get(name) != after.get(name):
            was, now = (shorten(str(values.get(name, "absent")), 200) for values in (before, after))
            changes.append(f"{name} was {was}, is {now}")
    return changes
