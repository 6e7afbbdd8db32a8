"""`report.html`, which is safe to send, and `cases.html`, which shows patients. Both open offline.

Their text is in `templates/page.html` and `templates/cases.html`.
"""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd

from cxr_ray.catalog.listing import used_images
from cxr_ray.cohort.splits import Fold
from cxr_ray.evaluation import bootstrap, class_predictions, shortcuts
from cxr_ray.evaluation.predictions import Predictions
from cxr_ray.evaluation.results import Evaluation
from cxr_ray.report import count_tables
from cxr_ray.report.characteristics import characteristics_table
from cxr_ray.report.checklists import checklist
from cxr_ray.report.overview import Origin, Overview, describe_operating_point
from cxr_ray.report.rendering import render
from cxr_ray.report.verdict import Verdict
from cxr_ray.study.layout import REPORT, SUMMARY
from cxr_ray.study.settings import Study

TILE_SIZE = 160
JPEG_QUALITY = 75
LIMITS = {
    "samples": bootstrap.SAMPLE_COUNT,
    "groups": class_predictions.MIN_GROUPS,
    "source": shortcuts.SITE_LIMIT,
    "gain": shortcuts.MIN_GAIN,
    **shortcuts.PROBE_LIMITS,
}


class Tile(NamedTuple):
    """One small image with its caption."""

    pixels: np.ndarray
    title: str
    image_id: str = ""

    @property
    def uri(self) -> str:
        jpeg = cv2.imencode(".jpg", self.pixels, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
        return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()


TileRow = list[Tile]  # tiles that stay side by side


class Gallery(NamedTuple):
    """The content of `cases.html`: all that shows a patient or names an image."""

    cases: dict[str, list[TileRow]]  # by class
    has_heat_maps: bool
    doubtful_labels: dict[str, list[TileRow]]  # by class
    selection: dict[str, list[TileRow]]  # by class
    marks: dict[str, list[TileRow]]  # by class
    cleaning: list[TileRow]
    duplicates: list[tuple[str, str]]  # the copy, and the image that stays

    def render(self, description: str) -> str:
        return render("cases.html", {"gallery": self, "description": description})


@dataclass(frozen=True, kw_only=True)
class ReportPage:
    study: Study
    images: pd.DataFrame
    is_tested_N: np.ndarray  # for each used image
    origin: Origin
    overview: Overview
    design: str
    thresholds: str  # a sentence on how they were chosen
    notes: Sequence[str]
    verdict: Verdict
    methods: str
    classes: dict[str, int]  # those that get plots, with their columns
    evaluation: Evaluation
    predictions: Sequence[Predictions]  # by the study's unit
    folds: Sequence[Fold]  # of the first repeat
    has_heat_maps: bool
    # Only a study that trains has the rest.
    history: pd.DataFrame | None
    hardware: Sequence[str]
    by_role: pd.DataFrame | None
    selection: dict[str, pd.DataFrame]

    def files(self) -> dict[str, bytes]:
        """The page, and each of its plots as a file of its own."""
        from cxr_ray.report import figures, flow_diagram, plotting  # Matplotlib is slow to import.

        audit = self.evaluation.audit
        used = used_images(self.images)
        plots = plotting.SavedPlots()
        values = vars(self) | self.evaluation._asdict()
        values |= {
            "confounded": set(audit.checks.query("confounded")["class"]) if audit else set(),
            "first_runs": [run for run in self.predictions if run.run_id.is_first_repeat_and_seed],
            "operating_point": describe_operating_point(self.study, self.evaluation.metrics),
            "flow": flow_diagram.flow_figure(
                self.images, count_tables.sizes_of_roles(used, self.folds)
            ),
            "characteristics": characteristics_table(self.study, used, self.is_tested_N),
            "checklist": checklist(self),
            "limits": LIMITS,
            "figures": figures,
            "plots": plots,
            "counts": count_tables,
        }
        pages = {REPORT: render("page.html", values), SUMMARY: render("summary.html", values)}
        return {file: text.encode() for file, text in pages.items()} | plots.files
