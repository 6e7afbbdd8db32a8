"""Finding trained models, and making sure that they are intact and belong together."""

import fnmatch
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cxr_ray.errors import InputError, os_error_text
from cxr_ray.evaluation.predictions import RunId
from cxr_ray.finished.study import FinishedStudy
from cxr_ray.imaging.lungs import LOCATORS
from cxr_ray.imaging.preprocessing import Preprocessing
from cxr_ray.model_file import ModelMetadata, read_metadata, tensor_checksum
from cxr_ray.own_code import is_own_code
from cxr_ray.report.cautions import AUDIT_UNKNOWN, cautions
from cxr_ray.storage.folder import FORMAT_VERSION, Folder
from cxr_ray.storage.paths import PathLike, absolute, as_path
from cxr_ray.study.layout import STATE
from cxr_ray.study.old_formats import upgrade_model_metadata

if TYPE_CHECKING:
    from cxr_ray.learning.predictor import Predictor

SHARED_METADATA = (
    "architecture",
    "network",
    "hidden",
    "task",
    "classes",
    "prepare",
    "size",
    "study",
)


@dataclass(frozen=True)
class TrainedModels:
    """Model files that have been checked. PyTorch is not imported until they are loaded."""

    paths: list[str]
    metadata: list[ModelMetadata]
    origin: FinishedStudy | None = None  # their run folder, if they were found through it

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.metadata[0]["classes"])

    @property
    def is_multiclass(self) -> bool:
        return self.metadata[0]["task"] == "multiclass"

    @property
    def thresholds(self) -> list[float] | None:
        """The models' probabilities are averaged, and so are their thresholds."""
        each: list[Any] = [metadata["thresholds"] for metadata in self.metadata]
        return np.mean(each, axis=0).tolist() if each[0] else None

    def require_trust(self, trust_code: bool) -> "TrainedModels":
        """A model's file must not be able to make us import a module, unless the caller agrees."""
        if is_own_code(name := self.metadata[0]["architecture"]) and not trust_code:
            raise InputError(
                f"{self.paths[0]} needs the network {name}, and loading it would import that "
                "module. If you trust it, add --trust-code, or in Python trust_code=True."
            )
        return self

    def read_cautions(self) -> list[str]:
        """The audit's warnings. Model files before format 4 lack them, so their folder is read."""
        if with_cautions := [metadata for metadata in self.metadata if "cautions" in metadata]:
            return with_cautions[0]["cautions"]
        origin = self.with_run_folder().origin
        return cautions(origin.evaluation().audit) if origin else [AUDIT_UNKNOWN]

    def with_run_folder(self) -> "TrainedModels":
        """The same models with their `origin`, if their files lie in the folder that made them."""
        if self.origin:
            return self
        try:
            of_folder = _of_run_folder(str(as_path(self.paths[0]).parent.parent))
            paths = [of_folder.paths[of_folder.metadata.index(own)] for own in self.metadata]
        except (InputError, OSError, ValueError):
            return self
        return TrainedModels(paths, self.metadata, of_folder.origin)

    def load_predictor(self, device: str = "auto", precision: str = "auto") -> "Predictor":
        from cxr_ray.learning.hardware import Hardware
        from cxr_ray.learning.predictor import Predictor

        files = [as_path(path).read_bytes() for path in self.paths]
        for path, data, metadata in zip(self.paths, files, self.metadata, strict=True):
            if tensor_checksum(data) != metadata["checksum"]:
                raise InputError(f"{path} has changed since it was opened; load the model again")
        if self.metadata[0]["precision"] == "float32":
            precision = "float32"
        return Predictor.load(files, self.metadata, Hardware.detect(precision, device))


def stored_preprocessing(metadata: Mapping[str, Any], file: PathLike) -> Preprocessing:
    """The preprocessing that a model or an export was trained with. Prediction must repeat it."""
    if metadata["imaging_version"] not in LOCATORS:
        raise _newer_version_error(file)
    return Preprocessing(**metadata["prepare"], crop_version=metadata["imaging_version"])


def find_models(where: PathLike) -> TrainedModels:
    """The models of a run folder, those in any other folder, or the one in a file."""
    path = as_path(absolute(where))
    if path.is_file():
        return open_models([str(path)])
    if (path / STATE).is_dir():
        return _of_run_folder(str(path))
    folder = Folder(str(path / "models" if (path / "models").is_dir() else path))
    names = fnmatch.filter(folder.names(), "[!.]*.safetensors")
    if not names:
        raise InputError(
            f"{where}: found no models; give a run folder or one of its .safetensors files"
        )
    models = open_models(list(map(folder.path_of, names)))
    runs = {RunId(*metadata["run"]) for metadata in models.metadata if "run" in metadata}
    for repeat, _, seed in runs:
        for fold in range(models.metadata[0]["folds"]):
            if (repeat, fold, seed) not in runs:
                raise InputError(
                    f"{folder.path}: the model of repeat {repeat}, fold {fold} is missing"
                )
    return models


def open_models(paths: list[str], origin: FinishedStudy | None = None) -> TrainedModels:
    all_metadata = list(map(_read_and_verify, paths))
    first = all_metadata[0]
    for path, metadata in zip(paths, all_metadata, strict=True):
        for name in SHARED_METADATA:  # A model of format 1 does not name its study.
            if name in metadata and name in first and metadata[name] != first[name]:
                raise InputError(
                    f"{path} and {paths[0]} do not belong together: their {name} differs"
                )
    return TrainedModels(paths, all_metadata, origin)


def _of_run_folder(path: str) -> TrainedModels:
    origin = FinishedStudy(Folder(path))
    runs = {file: run for run in origin.runs for file in run["files"] if file.startswith("models/")}
    if len(runs) != origin.study.run_count:
        raise InputError(f"{path} does not hold all its study's models; `cxr-ray run` trains them")
    files = sorted(runs)
    models = open_models(list(map(origin.files.path_of, files)), origin)
    for file, metadata in zip(files, models.metadata, strict=True):
        run = runs[file]
        same_model = run.get("checksum", metadata["checksum"]) == metadata["checksum"]
        if not (
            same_model
            and run["thresholds"] == metadata["thresholds"]
            and origin.files.is_intact(file, run)
        ):
            raise InputError(
                f"{path}/{file} is not the model that this study trained. Restore that one, or run "
                "the study again."
            )
    return models


def _newer_version_error(file: PathLike) -> InputError:
    return InputError(f"{file} was written by a newer cxr-ray; upgrade to open it")


def _read_and_verify(path: str) -> Any:
    try:
        data = as_path(path).read_bytes()
        metadata = upgrade_model_metadata(read_metadata(data))
        is_newer = metadata["format"] > FORMAT_VERSION
    except OSError as error:
        raise InputError(f"{path}: cannot read this model: {os_error_text(error)}") from None
    except (KeyError, ValueError, TypeError):
        raise InputError(
            f"{path} is not a model file of cxr-ray, or its header is damaged"
        ) from None
    if is_newer or metadata["imaging_version"] not in LOCATORS:
        raise _newer_version_error(path)
    checksum = tensor_checksum(data)
    if metadata.setdefault("checksum", checksum) != checksum:  # Format 1 has no checksum.
        raise InputError(
            f"{path} is damaged: its weights do not match their checksum. Restore it, or run its "
            "study again, which trains it anew."
        )
    return metadata
