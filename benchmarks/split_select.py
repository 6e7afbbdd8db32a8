"""Time and memory to split and select all of a job's runs, on NIH's whole label table.

    python -m benchmarks.split_select NIH_FOLDER

Only the table is needed: the embeddings are made up. So are the scores and frames that time the
evaluation and the audit.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from cxr_ray.catalog.findings import NIH_FINDINGS
from cxr_ray.cohort.folds import fold_numbers, make_folds, splits_table
from cxr_ray.cohort.splits import Role
from cxr_ray.evaluation.audit import Tested, audit, gather_clues
from cxr_ray.evaluation.draws import Draws
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.summary import summarise
from cxr_ray.imaging.frame import frame_features
from cxr_ray.imaging.lungs import find_lungs
from cxr_ray.stages.survey import cohort_of, survey
from cxr_ray.study.file import load_study
from cxr_ray.study.storage import Folder

JOB = Path(__file__).parents[1] / "jobs/varpedis.yaml"


def main(nih: str) -> None:
    last = time.perf_counter()

    def lap(step: str) -> None:
        nonlocal last
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"{step}: {time.perf_counter() - last:.1f} s, peak memory so far {peak:.2f} GB")
        last = time.perf_counter()

    classes = f"task.classes=[{', '.join(NIH_FINDINGS)}]"
    found = survey(load_study(JOB, [f"sources.nih.path={nih}", "sources.cohen=null", classes]))
    study, cohort = found.study, cohort_of(found.study, found.images.assign(excluded=None))
    lap(f"Read {len(cohort):,} rows")

    rng = np.random.default_rng(0)
    embeddings = rng.standard_normal((len(cohort), 1024), dtype=np.float32)
    embeddings *= rng.lognormal(-0.8, 0.3, (len(cohort), 1)).astype(np.float32)
    embeddings += 1
    lap("Made up embeddings")

    folds = list(make_folds(cohort, embeddings, study.split, study.select))
    with tempfile.TemporaryDirectory() as out:
        table = splits_table(folds, pa.array(list(found.images["image_id"])))
        Folder(out).write_table("splits.parquet", table)
    kept = np.mean([fold.selection.selected_N.sum() for fold in folds])
    lap(f"Split, selected ({kept:,.0f} images each) and wrote {len(folds)} folds")

    runs = []
    for fold in folds:
        rows = np.flatnonzero(fold.roles_N == Role.test)
        labels = cohort.labels_NC[rows]
        scores = labels + rng.standard_normal(labels.shape)
        runs.append(Predictions(RunId(*fold[:2], 0), rows, labels, scores, scores > 0.5))
    draws = Draws.of(runs, cohort.groups_N)
    summarise(runs, draws, study.classes)
    lap(f"Evaluated {len(runs)} runs with intervals")

    frames = embeddings[
        :, : len(frame_features(np.eye(64, dtype=np.uint8), find_lungs(np.eye(64))))
    ]
    clues = gather_clues(found.images, cohort, frames, fold_numbers(cohort, study.split))
    audit(Tested(runs, draws), study.classes, found.images, clues)
    lap(f"Audited {len(runs)} runs")


if __name__ == "__main__":
    main(sys.argv[1])
