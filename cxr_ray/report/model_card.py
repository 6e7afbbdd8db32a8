"""The model card, in Markdown. It holds no patient's image, id or path."""

import re
from typing import NamedTuple

import pandas as pd

from cxr_ray import __version__
from cxr_ray.evaluation.audit import AuditTables
from cxr_ray.model_file import ModelMetadata
from cxr_ray.report import count_tables
from cxr_ray.report.rendering import render
from cxr_ray.report.verdict import Verdict
from cxr_ray.study.settings import Study

TITLE = "# Model card: a chest X-ray classifier from cxr-ray"
# An underscore inside a word, as in Pleural_Thickening, is not markup.
MARKUP_CHARACTER = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


class StudyEvidence(NamedTuple):
    """What the models' run folder says about them."""

    study: Study
    images: pd.DataFrame
    verdict: Verdict
    notes: list[str]
    methods: str
    metrics: pd.DataFrame
    audit: AuditTables | None


def render_model_card(
    models: list[ModelMetadata],
    thresholds: list[float] | None,
    cautions: list[str],
    evidence: StudyEvidence | None,
) -> str:
    """The card shows the `cautions` only if there is no evidence, whose verdict includes them."""
    values = {"model": models[0], "models": len(models), "thresholds": thresholds}
    values |= {
        "cautions": cautions,
        "evidence": evidence,
        "version": __version__,
        "counts": count_tables,
    }
    body = render("card.md", values, escape=_escape_markdown)
    return f"{TITLE}\n\n" + re.sub(r"\n{3,}", "\n\n", body.strip()) + "\n"


def _escape_markdown(value: object) -> str:
    return MARKUP_CHARACTER.sub(r"\\\g<0>", " ".join(str(value).split()))
