"""Our speed beside both baselines. All three really run, on the same files and the same folds."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.gpu.bench import Bench, most_runs_at_once, run_records

FOLDS = 3
IMAGES_IN_A_STUDY = 2800
IMAGES_FOR_RATES = 8400
QUICK = {
    "prepare": {"duplicates": "identical"},  # The files are crops of each other on purpose.
    "split": {"folds": FOLDS},
    "audit": {"enabled": False},
    "report": {"images": False},
}


def training_and_embedding(bench: Bench) -> None:
    """Both training rates count all the time from building a network to its test scores."""
    from benchmarks.speed.baselines import Plain, Tuned, train_fold, weight_file
    from benchmarks.speed.prices import seconds

    our_rate, out = _our_training_rate(bench, "training", {})
    nih = _images_and_folds(out)
    plain = Plain(nih, weight_file(None))
    plain.size = _size(bench)
    plain_seconds = seconds(lambda: (plain.start(1), plain.logits(np.arange(len(nih.paths_N)))))
    our_seconds = pd.read_csv(out / "timings.csv").set_index("stage")["seconds"]["Preparing images"]
    bench.record("embedding", "images/s from PNG files: ours", len(nih.paths_N) / our_seconds)
    bench.record("embedding", "images/s from PNG files: plain", len(nih.paths_N) / plain_seconds)
    bench.compare("embedding", "ours over plain", plain_seconds / our_seconds, target=4)

    tuned = Tuned(nih, weight_file(None), _size(bench))
    tuned.epochs = tuned.patience = _epochs(bench)
    tuned_rate = tuned.epochs * len(nih.rows(0, "train")) / seconds(lambda: train_fold(tuned, 0))
    bench.record("training", "images/s: tuned timm", tuned_rate)
    bench.compare("training", "ours over tuned timm", our_rate / tuned_rate, target=2)


def one_run_on_a_card(bench: Bench) -> None:
    """What the default placement gains by sharing the card."""
    _our_training_rate(bench, "one_run_on_a_card", {"runs_at_once": 1})


def study_from_files(bench: Bench) -> None:
    """The baselines' time ends at their best epoch, although they must train on to find it."""
    from benchmarks.speed.baselines import Plain, Tuned, pooled, train_fold, weight_file

    images = bench.originals(IMAGES_IN_A_STUDY)
    our_seconds = {}
    for recipe in ("probe", "fast"):
        out = bench.work / recipe
        settings = {"train": {"recipe": recipe}, "store": f"{out}-store"}
        file = bench.study_file(recipe, images, **QUICK, **settings)
        _, our_seconds[recipe] = bench.command("run", file, "--out", out)
        print((out / "timings.csv").read_text())
        nih = _images_and_folds(out)
        predictions = pd.read_parquet(out / "predictions.parquet")
        scores_NC = predictions.pivot(index="image_id", columns="class", values="score").to_numpy()
        bench.record("study_from_files", f"seconds: our recipe {recipe}", our_seconds[recipe])
        bench.record("study_from_files", f"AUROC: our recipe {recipe}", nih.auroc(scores_NC))
    for name in ("plain", "tuned timm"):
        started = time.perf_counter()
        if name == "plain":
            baseline = Plain(nih, weight_file(None))
            baseline.size = _size(bench)
        else:
            baseline = Tuned(nih, weight_file(None), _size(bench))
        took = time.perf_counter() - started
        folds = [train_fold(baseline, fold) for fold in range(FOLDS)]
        took += sum(fold["seconds"] for fold in folds)
        bench.record("study_from_files", f"seconds: {name}", took)
        bench.record("study_from_files", f"AUROC: {name}", nih.auroc(pooled(nih, folds)))
        if name == "plain":
            for recipe, ours in our_seconds.items():
                measure = f"times sooner than plain: our recipe {recipe}"
                bench.compare("study_from_files", measure, took / ours, target=5)


def _size(bench: Bench) -> int:
    return 224 if bench.has_gpu else 64


def _epochs(bench: Bench) -> int:
    return 2 if bench.has_gpu else 1


def _our_training_rate(bench: Bench, name: str, resources: dict) -> tuple[float, Path]:
    """No stage is frozen and no image is shrunk, so each step does all that tuned timm's does."""
    out = bench.work / name
    sections = QUICK | {
        "split": {"folds": 4},
        "train": {
            "epochs": _epochs(bench),
            "frozen_stages": 0,
            "grow_from": 1,
            "with_probe": False,
        },
        "select": {"method": "random", "budget": 1_000_000},  # It keeps all, but needs embeddings.
        "resources": resources,
        "store": str(bench.work / "originals-store"),
    }
    bench.command(
        "run", bench.study_file(name, bench.originals(IMAGES_FOR_RATES), **sections), "--out", out
    )
    starts, ends = zip(*(record["worked"] for record in run_records(out)), strict=True)
    images = _epochs(bench) * pd.read_parquet(out / "splits.parquet")["selected"].sum()
    rate = float(images / (max(ends) - min(starts)))
    bench.record(name, f"images/s: ours, with {most_runs_at_once(out)} at once", rate)
    return rate, out


def _images_and_folds(out: Path):
    from benchmarks.speed.nih import Nih

    predictions = pd.read_parquet(out / "predictions.parquet")
    labels = predictions.pivot(index="image_id", columns="class", values="label")
    splits = pd.read_parquet(out / "splits.parquet")
    roles = splits.pivot(index="image_id", columns="fold", values="role").loc[labels.index]
    images = pd.read_parquet(out / "images.parquet").set_index("image_id").loc[labels.index]
    paths_N, patients_N = images["path"].to_numpy(), images["patient"].to_numpy()
    return Nih(paths_N, labels.to_numpy(np.int8), patients_N, roles.to_numpy(str).T)
