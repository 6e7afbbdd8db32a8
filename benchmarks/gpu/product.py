"""Checks that each part of the product works on the device, through the users' commands."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from safetensors import SafetensorError, safe_open

import cxr_ray
from benchmarks.gpu.bench import NOT_MEASURED, Bench, most_runs_at_once, run_records

CLASSES = {"classes": ["Effusion", "Atelectasis", "Infiltration"]}
TRAINING_ONLY = {"task": CLASSES, "audit": {"enabled": False}, "report": {"images": False}}
BFLOAT16_TOLERANCE = 0.03  # on a probability
MOST_MEMORY_GROWTH = 32  # MiB


def study(bench: Bench) -> None:
    out = bench.work / "study"
    file = bench.study_file(
        "study",
        select={"method": "varpedis", "budget": 60, "centroids": 2},
        task=CLASSES,
        split={"folds": 2},
        train={"seeds": 2, "epochs": 8 if bench.has_gpu else 2},
    )
    printed, seconds = bench.command("run", file, "--out", out)
    shutil.copy(out / "report.html", bench.out)
    bench.record("study", "seconds for 2 folds × 2 seeds, with the audit and the report", seconds)
    for stage, spent in pd.read_csv(out / "timings.csv")[["stage", "seconds"]].to_numpy():
        bench.record("study", f"seconds: {stage}", spent)
    for work in ("Embedding", "Training"):
        is_named = f"{work} device: {bench.device}" in printed
        bench.require("study", f"{work.lower()} used this device", is_named, is_named)
    at_once = most_runs_at_once(out)
    bench.require("study", "runs at once", at_once, at_once > 1 or not bench.has_gpu)
    checks = len(pd.read_csv(out / "audit.csv"))
    bench.require("study", "rows of the audit", checks, checks > 0)
    bench.record("study", "mean AUROC", _mean_auroc(out))


def predict(bench: Bench) -> None:
    """`predict`, the same model in float32 on the CPU, and `evaluate`."""
    model = bench.work / "study/models/repeat0-fold0-seed0.safetensors"
    images = bench.work / "other/images"
    table = bench.work / "predictions.csv"
    heat_maps = bench.work / "heat-maps"
    printed, _ = bench.command("predict", model, images, "--out", table, "--heat-maps", heat_maps)
    is_named = f"Prediction device: {bench.device}" in printed
    bench.require("predict", "prediction used this device", is_named, is_named)
    with (
        patch("cxr_ray.learning.hardware.cuda_is_usable", return_value=False),
        patch("cxr_ray.learning.hardware.has_native_bfloat16", return_value=False),
    ):
        expected = cxr_ray.load_model(model).predict(images)[CLASSES["classes"]]
    gap = float((pd.read_csv(table)[CLASSES["classes"]] - expected).abs().to_numpy().max())
    bench.require("predict", "largest gap to float32 on the CPU", gap, gap <= BFLOAT16_TOLERANCE)

    out = bench.work / "evaluate"
    bench.command(
        "evaluate", bench.work / "study", bench.study_file("other", "other"), "--out", out
    )
    scored = (
        pd.read_parquet(out / "predictions.parquet").dropna(subset="score")["image_id"].nunique()
    )
    bench.require("evaluate", "images scored", scored, scored == len(expected))


def tune(bench: Bench) -> None:
    out = bench.work / "tune"
    search = {"search": "grid", "space": {"train.learning_rate": [1e-4, 1e-3]}}
    file = bench.study_file("tune", **TRAINING_ONLY, train={"epochs": 2}, tune=search)
    bench.command("tune", file, "--out", out)
    trials = pd.read_csv(out / "trials.csv")["finetune_auroc"].count()
    bench.require("tune", "trials with a result, of 2", trials, trials == 2)


def resume(bench: Bench) -> None:
    """A study is killed in its first run. One worker then does all four, one after the other."""
    out = bench.work / "resume"
    file = bench.study_file(
        "resume",
        **TRAINING_ONLY,
        split={"folds": 2},
        train={"seeds": 2, "epochs": 6},
        resources={"runs_at_once": 1},
    )
    with subprocess.Popen(bench.command_line("run", file, "--out", out)) as process:
        while process.poll() is None and not (saved := _checkpointed_epochs(out)):
            time.sleep(0.02)
        process.kill()
    bench.command("run", file, "--out", out)
    # An epoch that was trained again would have taken another time.
    kept = saved & set(pd.read_csv(out / "history.csv")["seconds"].round(9))
    bench.require("resume", "epochs kept from before the kill", len(kept), kept == saved)

    records = run_records(out)
    processes = len({record["process"] for record in records})
    bench.require("resume", "processes that did the 4 runs", processes, processes == 1)
    measure = "MiB of GPU memory gained from the second run to the fourth"
    if not bench.has_gpu:
        bench.record("resume", measure, "", NOT_MEASURED)
        return
    second, fourth = records[1]["gpu_memory"], records[3]["gpu_memory"]
    growth = (fourth["at_end"] - second["at_end"]) / 2**20
    bench.require("resume", measure, growth, growth <= MOST_MEMORY_GROWTH)
    for number, record in enumerate(records, start=1):
        bench.record("resume", f"peak MiB in run {number}", record["gpu_memory"]["peak"] / 2**20)


def ray_train(bench: Bench) -> None:
    """Two workers share the one card, and so exchange their gradients over gloo."""
    out = bench.work / "ray-train"
    resources = {"workers": 2, "gpus": 0.5 if bench.has_gpu else 0}
    sections = {"split": {"kind": "all"}, "train": {"epochs": 4}, "resources": resources}
    printed, _ = bench.command(
        "run", bench.study_file("ray-train", **TRAINING_ONLY, **sections), "--out", out
    )
    is_named = f"Training device: {bench.device}" in printed
    bench.require("ray_train", "training used this device", is_named, is_named)
    losses = pd.read_csv(out / "history.csv")["train_loss"]
    fall = losses.iloc[0] - losses.iloc[-1]
    bench.require("ray_train", "fall of the training loss with two workers", fall, fall > 0)


def gpu_tests(bench: Bench) -> None:
    tests = Path(__file__).parents[2] / "tests/test_gpu.py"
    options = ["-q", "--tb=short", "--noconftest", "-p", "no:cacheprovider"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options, tests], capture_output=True, text=True
    )
    print(result.stdout, result.stderr, flush=True)
    summary = result.stdout.splitlines()[-1]
    if bench.has_gpu or result.returncode:
        bench.require("gpu_tests", "tests/test_gpu.py", summary, result.returncode == 0)
    else:
        bench.record("gpu_tests", "tests/test_gpu.py", summary, NOT_MEASURED)


def _mean_auroc(out: Path) -> float:
    metrics = pd.read_csv(out / "metrics.csv").set_index(["class", "metric"])
    return float(metrics["mean"].get(("mean", "auroc"), float("nan")))


def _checkpointed_epochs(out: Path) -> set[float]:
    """The durations of the epochs in a finished checkpoint."""
    for manifest in out.glob(".cxr-ray/checkpoints/*/000002.json"):
        with suppress(OSError, SafetensorError):
            metadata = safe_open(manifest.with_suffix(".safetensors"), "np").metadata()
            return {round(epoch[-1], 9) for epoch in json.loads(metadata["cxr_ray"])["history"]}
    return set()
