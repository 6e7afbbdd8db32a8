"""A run folder as a Python object, with its tables and plots. It displays itself in a notebook."""

import html
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath

import pandas as pd

from cxr_ray.evaluation.results import Evaluation
from cxr_ray.finished.study import FinishedStudy
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.paths import AnyPath, PathLike, absolute, as_path
from cxr_ray.storage.tables import from_parquet
from cxr_ray.study import layout

PARQUET_TABLES = {"prepare": layout.IMAGES, "select": layout.SPLITS, "train": layout.PREDICTIONS}


@dataclass(frozen=True)
class Plot:
    svg: str = field(repr=False)

    def _repr_svg_(self) -> str:
        return self.svg


@dataclass(frozen=True, repr=False)
class Result:
    """What `run`, `evaluate`, `score` and `open_run` return.

    `folder` is the run folder, as a `Path` unless it is below s3://. `metrics` and `audit` are the
    tables of metrics.csv and audit.csv, or None if the command did not make them.
    """

    folder: AnyPath
    metrics: pd.DataFrame | None = None
    audit: pd.DataFrame | None = None

    @classmethod
    def of_folder(cls, root: Folder, evaluation: Evaluation | None = None) -> "Result":
        if evaluation is None:
            return cls(as_path(root.path))
        return cls(
            as_path(root.path), evaluation.metrics, evaluation.audit and evaluation.audit.checks
        )

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The folder's tables, by the names of their files without the extension."""
        of_evaluation = [("evaluate", file) for file in self._files_of("evaluate")]
        tables = {}
        for stage, file in [*PARQUET_TABLES.items(), *of_evaluation]:
            if file.endswith(".parquet") and (data := self._read(stage, file)):
                tables[PurePath(file).stem] = from_parquet(data).to_pandas()
        return tables

    @cached_property
    def plots(self) -> dict[str, Plot]:
        """The report's plots, by names such as `roc-Effusion`. Each has its SVG text as `svg`."""
        files = [file for file in self._files_of("report") if file.startswith(layout.FIGURES)]
        return {
            PurePath(file).stem: Plot((self.folder / file).read_bytes().decode()) for file in files
        }

    def __repr__(self) -> str:
        return f"<cxr-ray result in {self.folder}>"

    def _repr_html_(self) -> str:
        """The report's first screen and its main table."""
        summary = self._read("report", layout.SUMMARY)
        return summary.decode() if summary else f"<p>{html.escape(repr(self))}</p>"

    def _read(self, stage: str, file: str) -> bytes | None:
        return layout.read_output(Folder(str(self.folder)), stage, file)

    def _files_of(self, stage: str) -> list[str]:
        manifest = Folder(str(self.folder)).read_manifest(layout.manifest_file(stage))
        return list(manifest["files"]) if manifest else []


def open_run(folder: PathLike) -> Result:
    """Open the folder of a finished `run`, `evaluate` or `score`. Nothing in it is changed."""
    root = Folder(absolute(folder))
    return Result.of_folder(root, FinishedStudy(root).evaluation())
