"""Sending a finished study's settings, metrics and report to MLflow, and nothing of a patient."""

import importlib.util
import os
import re
from typing import Any

import pandas as pd

from cxr_ray import __version__
from cxr_ray.errors import InputError, RunError
from cxr_ray.evaluation.results import Evaluation
from cxr_ray.storage.hashing import hash_values
from cxr_ray.study.layout import REPORT
from cxr_ray.study.run_folder import RunFolder
from cxr_ray.study.settings import Study

# The others hold paths, patients' ids, or values from the user's tables.
SENT_SECTIONS = (
    "task.",
    "prepare.",
    "network.",
    "embedder.",
    "select.",
    "split.",
    "train.",
    "evaluation.",
    "audit.",
)
NEVER_SENT = ("split.searched",)
RESULT_TAG = "cxr_ray.result"
MAX_VALUE_LENGTH = 6000
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # By default, a dead server costs four minutes.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def require_tracker(study: Study) -> None:
    if study.tracking.mlflow and not importlib.util.find_spec("mlflow"):
        raise InputError("tracking.mlflow needs its library: pip install 'cxr-ray[mlflow]'")


def track(study: Study, folder: RunFolder, evaluation: Evaluation) -> None:
    """Each result is sent once, however often its command is run."""
    if not study.tracking.mlflow:
        return
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    try:
        _send(study, folder, evaluation)
    except Exception as error:
        raise RunError(
            f"The results are saved in {folder.root.path}, but MLflow did not take them: {error}\n"
            "The same command sends them again, and trains nothing."
        ) from error


def _send(study: Study, folder: RunFolder, evaluation: Evaluation) -> None:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client = MlflowClient(study.tracking.mlflow)
    experiment = client.get_experiment_by_name(study.tracking.experiment)
    experiment_id = (
        experiment.experiment_id
        if experiment
        else client.create_experiment(study.tracking.experiment)
    )
    result = hash_values(folder.root.path, folder.current["report"]["key"])
    already_sent = f"tags.`{RESULT_TAG}` = '{result}' and status = 'FINISHED'"
    if client.search_runs([experiment_id], already_sent):
        return
    tags = {RESULT_TAG: result, "cxr_ray.version": __version__}
    if notes := sorted(set(evaluation.metrics["note"].dropna())):
        tags["cxr_ray.notes"] = "; ".join(notes)
    run_name = os.path.basename(folder.root.path)
    run = client.create_run(experiment_id, tags=tags, run_name=run_name).info
    client.log_batch(
        run.run_id,
        metrics=[
            Metric(name, x, run.start_time, 0) for name, x in _metrics(evaluation.metrics).items()
        ],
        params=[Param(name, str(x)[:MAX_VALUE_LENGTH]) for name, x in _settings(study).items()],
    )
    client.log_text(run.run_id, folder.root.read(REPORT).decode(errors="replace"), REPORT)
    client.set_terminated(run.run_id)


def _settings(study: Study) -> dict[str, Any]:
    settings = {f"sources.{name}.kind": source.kind for name, source in study.sources.items()}
    for name, value in study.flattened().items():
        if name.startswith(SENT_SECTIONS) and name not in NEVER_SENT and value is not None:
            is_file = isinstance(value, str) and (os.path.isabs(value) or "://" in value)
            settings[name] = os.path.basename(value) if is_file else value
    return {_as_key(name): value for name, value in settings.items()}


def _metrics(metrics: pd.DataFrame) -> dict[str, float]:
    """Under names such as `auroc/Effusion` and `auroc_ci_low/Effusion`."""
    values = {}
    for row in metrics.to_dict("records"):
        for column, suffix in (("mean", ""), ("ci_low", "_ci_low"), ("ci_high", "_ci_high")):
            if pd.notna(row[column]):
                values[f"{row['metric']}{suffix}/{_as_key(row['class'])}"] = float(row[column])
    return values


def _as_key(name: str) -> str:
    return re.sub(r"[^\w .-]|^\.|\.$", "_", name)[:200]
