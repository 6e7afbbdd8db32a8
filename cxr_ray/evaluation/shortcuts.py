"""Whether a class can be told without the lungs, and whether the model does better than that."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.evaluation.draws import Estimate
from cxr_ray.evaluation.finding import LEFT_OUT, Finding
from cxr_ray.evaluation.probes import Probe

SOURCE_LIMIT, BORDER_LIMIT = 0.75, 0.9
CHANCE = 0.5
# Among exclusive classes, a confounded one is in every other's negatives, and lifts its AUROC.
BESIDE_CONFOUNDED_LIMIT = 0.6
LEAST_FOR_BORDER = 5  # groups of each label, below which a probe can reach its limit by luck


class Clues(NamedTuple):
    """All that is known of the images, but for their lungs."""

    sites: pd.Series
    views: pd.Series
    source_NC: np.ndarray
    border: Probe
    metadata: Probe


class Offer(NamedTuple):
    """The strongest shortcuts that the data hold for a class."""

    source: Estimate
    border: Estimate
    border_source: str | None


class Comparison(NamedTuple):
    """The model beside the probes, on the same images and draws."""

    checks: dict[str, Estimate]
    within_RD: np.ndarray

    @property
    def beats_probes(self) -> bool:
        """On few images a probe can fall below chance, and beating that would prove nothing."""
        gains = (self.checks[f"gain_over_{probe}"].low for probe in ("border", "metadata"))
        return all(gain > 0 for gain in gains) and self.checks["within_source"].low > CHANCE


def find_offer(parts: Sequence[Finding], clues: Clues) -> Offer:
    """In any of these parts of the data."""
    sites_N, names = pd.factorize(clues.sites, sort=True)
    sources = [Estimate()]
    borders: list[tuple[Estimate, str | None]] = [(Estimate(), None)]
    for part in parts:
        source_N, border_N = clues.source_NC[:, part.column], clues.border.within_NC[:, part.column]
        sources.append(Estimate.of(part.auroc(np.zeros_like(sites_N), source_N)))
        judged_N = part.judgeable(sites_N)
        if (judged_N == LEFT_OUT).all():
            judged_N = part.judgeable(sites_N, LEAST_FOR_BORDER)
        for site in np.unique(judged_N[judged_N != LEFT_OUT]):
            border_RD = part.auroc(np.where(sites_N == site, 0, LEFT_OUT), border_N)
            borders.append((Estimate.of(border_RD), names[site]))
    return Offer(
        max(sources, key=lambda source: np.nan_to_num(source.value, nan=-1)),
        *max(borders, key=lambda border: np.nan_to_num(border[0].value, nan=-1)),
    )


def which_confounded(offers: Sequence[Offer], multiclass: bool) -> list[bool]:
    beside = multiclass and any(offer.source.value >= SOURCE_LIMIT for offer in offers)
    limit = BESIDE_CONFOUNDED_LIMIT if beside else SOURCE_LIMIT
    return [offer.source.value >= limit or offer.border.value >= BORDER_LIMIT for offer in offers]


def compare_with_probes(finding: Finding, clues: Clues) -> Comparison:
    column, (sites_N, names) = finding.column, pd.factorize(clues.sites, sort=True)
    everything_N, within_N = np.zeros_like(sites_N), finding.judgeable(sites_N)
    views_N = pd.factorize(clues.views)[0]
    same_view_N = np.where(views_N < 0, LEFT_OUT, views_N * len(names) + sites_N)

    within_RD = finding.auroc(within_N)
    border_RD, metadata_RD = (
        finding.auroc(within_N, probe.within_NC[:, column])
        for probe in (clues.border, clues.metadata)
    )
    figures_RD = {
        "pooled": finding.auroc(everything_N),
        "border": finding.auroc(everything_N, clues.border.pooled_NC[:, column]),
        "metadata": finding.auroc(everything_N, clues.metadata.pooled_NC[:, column]),
        "within_source": within_RD,
        "within_source_view": finding.auroc(finding.judgeable(same_view_N)),
        "border_within_source": border_RD,
        "metadata_within_source": metadata_RD,
        "gain_over_border": within_RD - border_RD,
        "gain_over_metadata": within_RD - metadata_RD,
    }
    return Comparison({name: Estimate.of(values) for name, values in figures_RD.items()}, within_RD)
