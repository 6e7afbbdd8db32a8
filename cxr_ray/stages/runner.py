"""The one way to run a stage, and the only place that decides whether stored work is stale.

A stage's key is a hash of its version, the settings that it reads, the results of the stages before
it, and any other inputs. If the run folder has intact files under that key, the stage is skipped.

To add a stage, declare a `Stage`, write a function that returns its files, pass both to
`run_stage`, and call that from `run` or `evaluate` in `pipeline.py`, or both. The files' names
go in `study/layout.py`. `select.py` is a short example.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cxr_ray.cluster.cluster import Cluster
from cxr_ray.report.terminal import Terminal
from cxr_ray.storage.folder import Manifest
from cxr_ray.storage.hashing import hash_values
from cxr_ray.study.run_folder import RunFolder
from cxr_ray.study.settings import Study


@dataclass(frozen=True)
class Context:
    """What every stage of one command works with."""

    study: Study
    weights: bytes | None  # the content of the pretrained weights' file
    folder: RunFolder
    cluster: Cluster
    terminal: Terminal


@dataclass(frozen=True)
class Stage:
    name: str
    version: int  # Raise it when a change to the code could change the stage's files.
    settings: tuple[str, ...] = ()  # sections such as "split", or settings such as "task.kind"
    ignored_settings: tuple[str, ...] = ()  # within those sections
    after: tuple[str, ...] = ()  # the names of the stages whose results it reads
    # If set, replacing a different published result needs `--update`, and this text says why.
    reason_to_ask: str | None = None

    def key(self, context: Context, *inputs: Any) -> str:
        settings = {}
        for name, value in context.study.flattened().items():
            is_read = _is_below(name, self.settings) and not _is_below(name, self.ignored_settings)
            # A setting that is off is left out, so that adding one to cxr-ray outdates nothing.
            if is_read and value is not None and value is not False and value != []:
                settings[name] = value
        earlier_results = [context.folder.current[name]["result"] for name in self.after]
        return hash_values(self.name, self.version, settings, earlier_results, *inputs)


class StageOutput(NamedTuple):
    files: Mapping[str, bytes]
    # A hash of what later stages depend on. If it stays the same when this stage runs again, they
    # need not. By default it is the stage's key.
    result: str | None = None
    details: Mapping[str, Any] = {}  # for the manifest


def run_stage(
    context: Context,
    stage: Stage,
    make: Callable[[], StageOutput],
    inputs: Sequence[Any] = (),
    force: bool = False,
) -> Manifest:
    """Call `make`, unless its files are there already. `context.folder.read` then has the files."""
    folder = context.folder
    key = stage.key(context, *inputs)
    manifest = None if force else folder.find(stage.name, key)
    if not manifest:
        folder.has_worked = True
        files, result, details = make()
        manifest = folder.add(stage.name, files, key=key, result=result or key, **details)
    published_result = folder.published.get(stage.name, {}).get("result")
    if stage.reason_to_ask and published_result not in (None, manifest["result"]):
        folder.outdate(stage.reason_to_ask)
    if not folder.had_results:  # Otherwise those stay until the whole command has succeeded.
        folder.publish()
    return manifest


def _is_below(name: str, prefixes: tuple[str, ...]) -> bool:
    return any(name == prefix or name.startswith(f"{prefix}.") for prefix in prefixes)
