"""Time and memory to split and select all of a job's runs, on NIH's whole label table.

    python -m benchmarks.speed.split_select NIH_FOLDER

Only the table is needed: the embeddings are made up. So are the scores and statistics that time the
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
from cxr_ray.cohort.cohort import Role
from cxr_ray.cohort.splits import fold_numbers, folds_to_arrow, make_folds
from cxr_ray.evaluation.audit import AuditedImages, audit
from cxr_ray.evaluation.bootstrap import BootstrapSamples
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.shortcut_features import fit_shortcut_probes
from cxr_ray.evaluation.summary import summarise
from cxr_ray.imaging.lungs import find_lungs
from cxr_ray.imaging.statistics import ImageStatistics, image_statistics
from cxr_ray.stages.catalog import catalog_study, make_cohort
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.tables import to_parquet
from cxr_ray.study.study_file import load_study

JOB = Path(__file__).parents[2] / "jobs/varpedis.yaml"


def main(nih: str) -> None:
    last = time.perf_counter()

    def lap(step: str) -> None:
        nonlocal last
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"{step}: {time.perf_counter() - last:.1f} s, peak memory so far {peak:.2f} GB")
        last = time.perf_counter()

    classes = f"task.classes=[{', '.join(NIH_FINDINGS)}]"
    found = catalog_study(
        load_study(JOB, [f"sources.nih.path={nih}", "sources.cohen=null", classes])
    )
    study, cohort = found.study, make_cohort(found.study, found.images.assign(excluded=None))
    lap(f"Read {len(cohort):,} rows")

    rng = np.random.default_rng(0)
    embeddings = rng.standard_normal((len(cohort), 1024), dtype=np.float32)
    embeddings *= rng.lognormal(-0.8, 0.3, (len(cohort), 1)).astype(np.float32)
    embeddings += 1
    lap("Made up embeddings")

    folds = list(make_folds(cohort, embeddings, study.split, study.select))
    with tempfile.TemporaryDirectory() as out:
        table = folds_to_arrow(folds, pa.array(list(found.images["image_id"])))
        Folder(out).write("splits.parquet", to_parquet(table))
    kept = np.mean([fold.selection.selected_N.sum() for fold in folds])
    lap(f"Split, selected ({kept:,.0f} images each) and wrote {len(folds)} folds")

    runs = []
    for fold in folds:
        rows = np.flatnonzero(fold.roles_N == Role.test)
        labels = cohort.labels_NC[rows]
        scores = labels + rng.standard_normal(labels.shape)
        runs.append(Predictions(RunId(*fold[:2], 0), rows, labels, scores, scores > 0.5))
    draws = BootstrapSamples.draw(runs, cohort.groups_N)
    summarise(runs, draws, study.classes)
    lap(f"Evaluated {len(runs)} runs with intervals")

    width = len(image_statistics(np.eye(64, dtype=np.uint8), find_lungs(np.eye(64))))
    statistics = ImageStatistics.from_rows(embeddings[:, :width])
    features = fit_shortcut_probes(
        found.images, cohort, statistics, fold_numbers(cohort, study.split)
    )
    audit(AuditedImages(runs, draws), study.classes, features)
    lap(f"Audited {len(runs)} runs")


if __name__ == "__main__":
    main(sys.argv[1])
