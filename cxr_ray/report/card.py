"""The model card, in Markdown. It holds no patient's image, id or path."""

import re
from typing import NamedTuple

import pandas as pd

from cxr_ray import __version__
from cxr_ray.evaluation.audit import Audit
from cxr_ray.learning.cards import Card
from cxr_ray.report import audit_tables, tables
from cxr_ray.report.templating import templates
from cxr_ray.report.verdict import Verdict

TITLE = "# Model card: a chest X-ray classifier from cxr-ray"
MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


class Evidence(NamedTuple):
    """From the models' run folder."""

    description: str
    verdict: Verdict
    notes: list[str]
    training: str
    by_source: pd.DataFrame
    by_class: pd.DataFrame
    by_subgroup: pd.DataFrame
    metrics: pd.DataFrame
    audit: Audit | None


def render_card(
    cards: list[Card],
    thresholds: list[float] | None,
    cautions: list[str],
    evidence: Evidence | None,
) -> str:
    """The cautions stand in for the evidence where there is none."""
    template = templates(autoescape=False, finalize=_as_text).get_template("card.md")
    body = template.render(
        card=cards[0],
        models=len(cards),
        thresholds=thresholds,
        evidence=evidence,
        cautions=cautions,
        version=__version__,
        tables=tables,
        audit_tables=audit_tables,
    )
    return TITLE + re.sub(r"\n{3,}", "\n\n", f"\n\n{body}\n\n").removesuffix("\n")


def _as_text(value: object) -> str:
    return MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))
