"""What every stage works with."""

from dataclasses import dataclass

from cxr_ray.cluster.start import Cluster
from cxr_ray.report.terminal import Terminal
from cxr_ray.stages.models import Models
from cxr_ray.study.folder import RunFolder
from cxr_ray.study.settings import Study


@dataclass(frozen=True)
class Context:
    study: Study
    weights: bytes | None
    folder: RunFolder
    cluster: Cluster
    terminal: Terminal
    models: Models | None = None  # finished ones, if the study tests those and trains none
