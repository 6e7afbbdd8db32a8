"""The demo's patients, label table and study."""

from typing import Any

import cv2
import numpy as np
import pandas as pd

from cxr_ray.demo.phantoms import FINDINGS, Anatomy, draw_chest
from cxr_ray.storage.paths import PathLike
from cxr_ray.storage.tables import to_csv
from cxr_ray.study.layout import STATE
from cxr_ray.study.run_folder import claim_folder

PATIENTS = 300
PREVALENCE = 0.25
SELECTION = {
    "method": "varpedis",
    "buckets": 4,
    "min_bucket": 15,
    "per_bucket": 15,
    "keep_all_up_to": 50,
}
PHANTOMS_MANIFEST = f"{STATE}/phantoms.json"


def write_demo(out: PathLike, shuffle_labels: bool = False) -> dict[str, Any]:
    """Draw the phantoms into the run folder, unless they are there, and return their study."""
    with claim_folder(out) as root:
        if not root.verified_manifest(PHANTOMS_MANIFEST):
            files = {f"phantoms/{name}": data for name, data in phantom_files(PATIENTS).items()}
            root.commit(PHANTOMS_MANIFEST, files)
    table = "shuffled" if shuffle_labels else "labels"
    about = "shuffled labels" if shuffle_labels else "planted findings"
    return {
        "description": f"Demo on synthetic phantoms with {about}: drawings, not patients.",
        "sources": {"phantoms": {"kind": "table", "path": root.path_of(f"phantoms/{table}.csv")}},
        "select": SELECTION,
        "split": {"folds": 3},
        "train": {"size": 64, "epochs": 4, "batch_size": 16},
    }


def phantom_files(patients: int, size: int = 128, seed: int = 0) -> dict[str, bytes]:
    """One to three images of each patient, with `labels.csv` and `shuffled.csv`, by file name."""
    rng = np.random.default_rng(seed)
    files = {}
    rows = []
    for patient in range(patients):
        anatomy = Anatomy.random(rng)
        age = int(rng.integers(20, 90))
        sex = str(rng.choice(["F", "M"]))
        first_findings = [name for name in FINDINGS if rng.random() < PREVALENCE]
        for visit in range(rng.integers(1, 4)):
            findings = [name for name in first_findings if visit == 0 or rng.random() < 0.8]
            path = f"images/{patient:04}_{visit}.png"
            _, png = cv2.imencode(".png", draw_chest(anatomy, findings, rng, size))
            files[path] = png.tobytes()
            rows.append([path, "|".join(findings) or "No Finding", f"P{patient:04}", age, sex])
    table = pd.DataFrame(rows, columns=["path", "labels", "patient", "age", "sex"])
    shuffled = table.assign(labels=table["labels"].to_numpy()[rng.permutation(len(table))])
    return files | {"labels.csv": to_csv(table), "shuffled.csv": to_csv(shuffled)}
