"""A study's images and stored embeddings, for benchmarks that fit probes."""

from pathlib import Path
from typing import Any

import numpy as np

from cxr_ray.report.terminal import Terminal
from cxr_ray.stages.context import Context
from cxr_ray.stages.opening import opened
from cxr_ray.stages.preparing.stage import Prepared, prepare
from cxr_ray.stages.survey import survey
from cxr_ray.study.file import load_study
from cxr_ray.study.weights import read_weights


def embedded(study: dict[str, Any], out: Path) -> tuple[Prepared, np.ndarray]:
    found = survey(load_study(study))
    weights = read_weights(found.study.network.weights)
    terminal = Terminal()
    with opened(found.study, out, None, False, terminal) as (folder, cluster):
        context = Context(folder.adopt(found.study), weights, folder, cluster, terminal)
        prepared = prepare(context, found.images)
        return prepared, prepared.stock.embeddings.get(prepared.digests)[:]
