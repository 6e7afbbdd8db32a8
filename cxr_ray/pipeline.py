"""The order of the stages."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from cxr_ray.cluster.start import Cluster
from cxr_ray.report.terminal import Terminal
from cxr_ray.stages.context import Context
from cxr_ray.stages.evaluate import evaluate
from cxr_ray.stages.prepare import prepare
from cxr_ray.stages.report import report, tell_prepared, tell_selected
from cxr_ray.stages.select import select
from cxr_ray.stages.survey import require_runnable, survey
from cxr_ray.stages.train import train
from cxr_ray.study.file import load_study
from cxr_ray.study.folder import RunFolder, claim
from cxr_ray.study.weights import read_weights


@dataclass(frozen=True)
class Result:
    folder: Path
    metrics: pd.DataFrame | None = None  # as in metrics.csv; None if stopped before


def run(
    study: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    overrides: Sequence[str] = (),
    address: str | None = None,
    update: bool = False,
    until: Literal["prepare", "select", "report"] = "report",
    quiet: bool = False,
) -> Result:
    """Run a study into the folder `out`, doing only what is missing there.

    `study` is a study file or a mapping of the same shape, and each override is `key.path=value`.
    Raises `InputError` for what the caller can mend, and `RunError` for work that failed.
    """
    found = survey(load_study(study, overrides))
    require_runnable(found.study, found.images)
    weights = read_weights(found.study.network.weights)

    with claim(out) as files, Cluster(address) as cluster:
        folder = RunFolder(files, update)
        folder.adopt(found.study)
        context = Context(found.study, weights, folder, cluster, Terminal(quiet))
        prepared = prepare(context, found.images)
        if until == "prepare":
            tell_prepared(context, prepared)
            return Result(Path(files.path))
        splits = select(context, prepared)
        if until == "select":
            tell_selected(context, prepared, splits)
            return Result(Path(files.path))
        trained = train(context, prepared, splits)
        metrics = evaluate(context, prepared, trained)
        report(context, prepared, splits, trained, metrics)
        return Result(Path(files.path), metrics)
