"""Builds sites.csv: the metrics of each site that a study held out in turn."""

from collections.abc import Sequence

import pandas as pd

from cxr_ray.evaluation.bootstrap import BootstrapSamples
from cxr_ray.evaluation.predictions import Predictions
from cxr_ray.evaluation.summary import Confounded, summarise


def summarise_sites(
    runs: Sequence[Predictions],
    samples: BootstrapSamples,
    classes: Sequence[str],
    sites: Sequence[str],
    multiclass: bool,
    confounded: Confounded | None,
) -> pd.DataFrame:
    """The rows of metrics.csv for each site, with its counts. Fold n tests the n-th site."""
    tables = {}
    for fold, site in enumerate(sites):
        numbers = [number for number, run in enumerate(runs) if run.run_id.fold == fold]
        own_runs = [runs[number] for number in numbers]
        own_confounded = confounded and {
            name: None if aurocs_RD is None else aurocs_RD[numbers]
            for name, aurocs_RD in confounded.items()
        }
        metrics = summarise(
            own_runs, samples, classes, multiclass=multiclass, confounded=own_confounded
        ).metrics
        for heading, label in (("positives", 1), ("negatives", 0)):
            counts = dict(zip(classes, (own_runs[0].labels_NC == label).sum(axis=0), strict=True))
            metrics[heading] = metrics["class"].map(counts).astype("Int64")
        tables[site] = metrics
    return pd.concat(tables, names=["site"]).reset_index(0)
