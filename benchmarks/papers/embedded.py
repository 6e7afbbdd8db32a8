"""A study's images and stored embeddings, for benchmarks that fit probes."""

from pathlib import Path
from typing import Any

import numpy as np

from cxr_ray.report.terminal import Terminal
from cxr_ray.stages.catalog import catalog_study
from cxr_ray.stages.preparing.stage import PreparedImages, prepare
from cxr_ray.stages.session import study_session
from cxr_ray.study.run_folder import RunFolder, claim_folder
from cxr_ray.study.study_file import load_study
from cxr_ray.study.weights import read_weights


def embedded(values: dict[str, Any], out: Path) -> tuple[PreparedImages, np.ndarray]:
    study, images, *_ = catalog_study(load_study(values))
    weights = read_weights(study.network.weights)
    terminal = Terminal()
    with claim_folder(out) as root:
        folder = RunFolder(root, False, terminal.note)
        folder.record_settings(study)
        with study_session(study, weights, folder, None, terminal) as context:
            prepared = prepare(context, images)
            return prepared, prepared.load_cache().embeddings.get(prepared.digests)[:]
