"""Notebook calls, an export, `status`, starting weights and own parts, as users call them.

    python -m benchmarks.speed.interfaces runs/inference DATA/nih-originals runs/interfaces

runs/inference is from `benchmarks.speed.inference`. The studies run on the demo's drawn images.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch import nn

import cxr_ray
from benchmarks.speed.against_baselines import command
from benchmarks.speed.prices import seconds
from cxr_ray.demo.study import write_demo

IMAGES = 240


def small_network() -> nn.Module:
    return nn.Sequential(nn.Conv2d(3, 16, 7, 4), nn.ReLU(), nn.Conv2d(16, 64, 3, 2), nn.ReLU())


def mirror(images_B1HW: torch.Tensor) -> torch.Tensor:
    return images_B1HW.flip(3)


def time_a_model(run: Path, originals: Path, work: Path) -> None:
    model = cxr_ray.load_model(run)
    paths = (sorted(originals.glob("*.png")) * IMAGES)[:IMAGES]
    model.predict(paths[:8])
    arrays = list(map(cxr_ray.read_image, paths))
    contents = [path.read_bytes() for path in paths]
    images = list(map(Image.fromarray, arrays))
    export = cxr_ray.export(run, work / "export", quiet=True)
    script = [sys.executable, export / "predict.py", *paths]
    calls = {
        "predict, paths": lambda: model.predict(paths),
        "predict, bytes": lambda: model.predict(contents),
        "predict, arrays": lambda: model.predict(arrays),
        "predict, PIL images": lambda: model.predict(images),
        "embed, paths": lambda: model.embed(paths),
        "the export's script": lambda: subprocess.check_output(script),
    }
    for name, call in calls.items():
        print(f"{name}: {IMAGES / seconds(call):.1f} images/s", flush=True)
    print(f"open_run, with its tables: {seconds(lambda: cxr_ray.open_run(run).tables):.2f} s")
    print(f"status: {command('status', run):.1f} s", flush=True)


def time_studies(work: Path) -> None:
    demo = write_demo(work / "demo") | {"split": {"folds": 2}, "store": str(work / "store")}
    own = "benchmarks.speed.interfaces"
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    tracking = f"tracking={{mlflow: 'sqlite:///{work}/mlflow.db'}}"
    os.chdir(work)  # MLflow keeps the report below the working folder.
    studies = [
        ("the default weights", "first", []),
        ("a run folder as weights", "second", [f"network.weights={work}/first", "split.kind=all"]),
        (
            "DINOv2-small, as a probe",
            "third",
            ["network.weights=facebook/dinov2-small", "train.recipe=probe", "train.size=112"],
        ),
        (
            "own parts",
            "fourth",
            [f"network.architecture={own}:small_network", f"train.augmentation={own}:mirror"],
        ),
        ("a finished study, sent to MLflow", "first", [tracking]),
    ]
    for name, folder, overrides in studies:
        took = seconds(partial(cxr_ray.run, demo, work / folder, overrides=overrides, quiet=True))
        print(f"{name}: {took:.0f} s", flush=True)


if __name__ == "__main__":
    inference, originals, work = (Path(argument).absolute() for argument in sys.argv[1:])
    os.environ["PYTHONPATH"] = os.getcwd()  # for the workers, once the working folder has changed
    time_a_model(inference / "run", originals, work)
    time_studies(work)
