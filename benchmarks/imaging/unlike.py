"""How often `predict` marks an image as unlike the training data.

    python -m benchmarks.imaging.unlike runs/heat-maps/run DATA

The run is that of `benchmarks.imaging.heat_maps`, which was trained on NIH alone.
"""

import sys
import tempfile
from pathlib import Path

import cv2
import matplotlib
import numpy as np
import pandas as pd
import sklearn.datasets

import cxr_ray
from cxr_ray.catalog.files import images_below

SAMPLE = 100
CHANGES = {
    "on its side": np.rot90,
    "upside down": np.flipud,
    "bone dark": np.invert,
    "one half of the chest": lambda film: film[:, : film.shape[1] // 2],
    "the lower half": lambda film: film[len(film) // 2 :],
}


def photographs(rng: np.random.Generator) -> list[np.ndarray]:
    """Squares cut from the three that come with scikit-learn and Matplotlib."""
    files = images_below(Path(sklearn.datasets.__file__).with_name("images"))
    files.append(Path(matplotlib.get_data_path(), "sample_data/grace_hopper.jpg"))
    wholes = list(map(cxr_ray.read_image, files))
    corners = rng.integers(150, size=(SAMPLE, 2))
    return [wholes[n % 3][y : y + 270, x : x + 270] for n, (y, x) in enumerate(corners)]


def main(run: str, data: str) -> None:
    model, rng = cxr_ray.load_model(run), np.random.default_rng(0)
    images = pd.read_parquet(f"{run}/images.parquet").query("given_role == 'test'")
    files = {"NIH, other patients": list(images["path"])}
    files |= {name: images_below(Path(data, name)) for name in ("cohen", "hannover", "kermany")}
    sets = {
        name: [cxr_ray.read_image(paths[n]) for n in rng.permutation(len(paths))[:SAMPLE]]
        for name, paths in files.items()
    }
    for name, change in CHANGES.items():
        sets[f"NIH, {name}"] = list(map(change, sets["NIH, other patients"]))
    sets["Photographs"] = photographs(rng)
    print("| Images | Marked | Of those, by distance alone |")
    for name, films in sets.items():
        with tempfile.TemporaryDirectory() as folder:
            for number, film in enumerate(films):
                cv2.imwrite(f"{folder}/{number}.png", film)
            marks = model.predict(folder)["unlike_training"]
        print(
            f"| {name} | {marks.count()} of {len(marks)} | {marks.str.startswith('far').sum()} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
