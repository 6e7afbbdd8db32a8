"""How often a heat map's peak lies in one of NIH's lesion boxes.

    python -m benchmarks.imaging.heat_maps DATA/nih runs/heat-maps [RECIPE]

A model is trained on the patients who have no box. The baselines point at the centre of the image,
and at the spot that hits most of the class's boxes in other patients.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import cxr_ray
from cxr_ray.catalog.findings import NORMAL, canonical_name
from cxr_ray.catalog.listing import used_images
from cxr_ray.evaluation.bootstrap import Estimate, bootstrap_weights
from cxr_ray.stages.catalog import catalog_study
from cxr_ray.study.study_file import load_study

BOX_SIDE, GRID = 1024, 32


def read_boxes(nih: str, images: pd.DataFrame) -> pd.DataFrame:
    """The boxes of the images that are there."""
    names = ["name", "finding", "x", "y", "width", "height"]
    boxes = pd.read_csv(f"{nih}/BBox_List_2017.csv", header=0, usecols=range(6), names=names)
    boxes["finding"] = boxes["finding"].map(canonical_name)
    boxes["stem"] = boxes["name"].str.removesuffix(".png")
    stems = images["path"].map(lambda path: Path(path).stem)
    return boxes.merge(images[["path", "patient"]].assign(stem=stems))


def hits(boxes: pd.DataFrame, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Whether each point, in shares of the image, lies in any of the boxes."""
    left, top, width, height = (
        boxes[["x", "y", "width", "height"]].to_numpy().T[..., None] / BOX_SIDE
    )
    return ((left <= x) & (x <= left + width) & (top <= y) & (y <= top + height)).any(axis=0)


def train(images: pd.DataFrame, boxes: pd.DataFrame, runs: Path, recipe: str) -> Path:
    table = images[["path", "patient", "view", "age", "sex"]].assign(
        labels=["|".join(sorted(known.positive)) or NORMAL for known in images["labels"]],
        split=np.where(images["patient"].isin(boxes["patient"]), "test", "train"),
    )
    runs.mkdir(parents=True, exist_ok=True)
    table.to_csv(runs / "images.csv", index=False)
    study = {
        "sources": {"nih": {"kind": "table", "path": runs / "images.csv"}},
        "split": {"kind": "given"},
        "train": {"recipe": recipe},
    }
    return cxr_ray.run(study, runs / "run").folder


def main(nih: str, runs: str, recipe: str = "probe") -> None:
    images = used_images(
        catalog_study(load_study({"sources": {"nih": {"path": nih, "partial": True}}})).images
    )
    boxes = read_boxes(nih, images)
    model = cxr_ray.load_model(train(images, boxes, Path(runs), recipe))
    grid_y, grid_x = (np.indices((GRID, GRID)).reshape(2, -1) + 0.5) / GRID
    rows = []
    for (path, patient), of_image in boxes.groupby(["path", "patient"]):
        heat = model.heat_maps(path)
        for finding, own in of_image.groupby("finding"):
            peak = np.unravel_index(heat[finding].argmax(), heat[finding].shape)
            y, x = (np.array(peak) + 0.5) / heat[finding].shape
            found, centre = hits(own, np.array([x, 0.5]), np.array([y, 0.5]))
            rows.append((finding, patient, found, centre, hits(own, grid_x, grid_y)))
    table = pd.DataFrame(rows, columns=["finding", "patient", "heat_map", "centre", "grid"])
    grids = np.stack(table["grid"])
    table["spot"] = [
        grid[grids[(table["finding"] == finding) & (table["patient"] != patient)].sum(0).argmax()]
        for finding, patient, grid in table[["finding", "patient", "grid"]].to_numpy()
    ]

    patients, names = pd.factorize(table["patient"])
    weights = bootstrap_weights(len(names))[patients]
    print("| Finding | Boxed images | Heat map | Centre | Gain (95% interval) | Usual spot |")
    for name, part in [*table.groupby("finding"), ("All", table)]:
        gains = (part["heat_map"].astype(float) - part["centre"]).to_numpy() @ weights[part.index]
        gain = Estimate.from_samples((gains / weights[part.index].sum(axis=0))[None])
        rates = part[["heat_map", "centre", "spot"]].mean()
        print(
            f"| {name} | {len(part)} | {rates['heat_map']:.0%} | {rates['centre']:.0%} | "
            f"{gain.value:+.0%} ({gain.low:+.0%} to {gain.high:+.0%}) | {rates['spot']:.0%} |"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
