"""The names of findings, and an image's labels, in which unknown is not the same as negative."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

from cxr_ray.errors import InputError, closest_match

NORMAL = "No Finding"
COVID = "COVID-19"
PNEUMONIA = "Pneumonia"
TUBERCULOSIS = "Tuberculosis"
BACTERIAL = "Bacterial Pneumonia"
FUNGAL = "Fungal Pneumonia"
VIRAL = "Viral Pneumonia"
PNEUMONIAS = frozenset({BACTERIAL, FUNGAL, VIRAL})  # No data set counts COVID-19 as "viral".
NIH_FINDINGS = (
    *("Atelectasis", "Cardiomegaly", "Effusion", "Infiltration", "Mass", "Nodule", PNEUMONIA),
    *("Pneumothorax", "Consolidation", "Edema", "Emphysema", "Fibrosis", "Pleural_Thickening"),
    "Hernia",
)
VOCABULARY = (*NIH_FINDINGS, COVID, *sorted(PNEUMONIAS), "ARDS", TUBERCULOSIS, NORMAL)
# These are known too, but a user's spelling of them stays, and they are sorted like a user's own.
CHEXPERT_FINDINGS = (
    *("Enlarged Cardiomediastinum", "Lung Opacity", "Lung Lesion", "Pleural Other", "Fracture"),
    "Support Devices",
)
NOT_DISEASES = frozenset({"nofinding", "supportdevices"})  # by `spelling_key`
SYNONYMS = {
    "normal": NORMAL,
    "healthy": NORMAL,
    "no findings": NORMAL,
    "covid": COVID,
    "sars-cov-2": COVID,
    "covid-19 pneumonia": COVID,
    "pulmonary edema": "Edema",
    "pulmonary oedema": "Edema",
    "pleural effusion": "Effusion",
    "oedema": "Edema",
    "infiltrate": "Infiltration",
    "pna": PNEUMONIA,
    "ptx": "Pneumothorax",
    "tb": TUBERCULOSIS,
}
MAX_FINDINGS_IN_A_SOURCE = 1000


class Labels(NamedTuple):
    """The findings that an image has, and those that it lacks. Any other finding is unknown."""

    positive: frozenset[str] = frozenset()
    negative: frozenset[str] = frozenset()

    def value(self, finding: str) -> int:
        return 1 if finding in self.positive else 0 if finding in self.negative else -1


class Reading(NamedTuple):
    """What a source says of one image."""

    labels: Labels
    uncertain: frozenset[str] = frozenset()  # said to be uncertain, and so never negative


def diseases_among(names: Iterable[str]) -> frozenset[str]:
    """Drop `No Finding`, and `Support Devices`, since a normal image may show a tube or line."""
    return frozenset(name for name in names if spelling_key(name) not in NOT_DISEASES)


@cache
def complete_labels(positive: frozenset[str], reported: frozenset[str]) -> Labels:
    """An image's labels, given the findings that its source reports whenever it sees them."""
    if NORMAL in positive and reported & PNEUMONIAS:
        reported |= {PNEUMONIA}
    if positive & PNEUMONIAS:
        positive |= {PNEUMONIA}
    elif PNEUMONIA in positive:
        reported -= PNEUMONIAS  # The pneumonia has a cause, although none is given.
    negative = (reported | {NORMAL} if diseases_among(positive) else reported) - positive
    return Labels(positive, negative | PNEUMONIAS if PNEUMONIA in negative else negative)


def labels_from_list(positive: frozenset[str], reported: frozenset[str]) -> Labels:
    """Like `complete_labels`, but an empty list means that nobody has looked at the image."""
    return complete_labels(positive, reported) if positive else Labels()


def merge_labels(
    copies: Iterable[Labels], doubted: frozenset[str]
) -> tuple[Labels, frozenset[str]]:
    """What the copies of one image agree on, and the findings that they dispute."""
    positives, negatives = zip(*copies, strict=True)
    positive = frozenset().union(*positives)
    negative = frozenset().union(*negatives)
    disputed = positive & (negative | doubted)
    if disputed and positive == disputed:  # The image may be normal after all.
        negative -= {NORMAL}
    return Labels(positive - disputed, negative - disputed), disputed


def require_few_findings(names: Collection[str], location: object) -> None:
    """Each image gets a label for every finding of its source, which takes quadratic memory."""
    if len(names) > MAX_FINDINGS_IN_A_SOURCE:
        raise InputError(
            f"{location}: there are {len(names):,} different labels, such as {min(names)[:60]!r}, "
            f"and the limit is {MAX_FINDINGS_IN_A_SOURCE:,}. Are they ids or free text?"
        )


@cache
def spelling_key(name: str) -> str:
    """It is equal for names that differ only in case, spacing, underscores or inner hyphens."""
    return re.sub(r"[\s_]|(?<=\w)[-‐–](?=\w)", "", unicodedata.normalize("NFKC", name).casefold())


_CANONICAL_NAMES = {spelling_key(name): name for name in VOCABULARY}
_CANONICAL_NAMES |= {spelling_key(synonym): name for synonym, name in SYNONYMS.items()}
_KNOWN_NAMES = _CANONICAL_NAMES | {spelling_key(name): name for name in CHEXPERT_FINDINGS}


def known_name(name: str) -> str | None:
    """The vocabulary's spelling of a finding, or None if it is one of the user's own."""
    return _KNOWN_NAMES.get(spelling_key(name).rstrip("."))


def is_known(name: str) -> bool:
    return known_name(name) is not None


def canonical_name(name: str) -> str:
    """The vocabulary's name for a finding. A finding of the user's own keeps its spelling."""
    return _CANONICAL_NAMES.get(spelling_key(name).rstrip(".")) or " ".join(name.split())


def resolve_finding(name: str, in_sources: Iterable[str], setting: str) -> str:
    """A finding that the study file names, as the vocabulary or the sources spell it."""
    spellings = {
        spelling_key(known): known for known in (*VOCABULARY, *CHEXPERT_FINDINGS, *in_sources)
    }
    if spelling := spellings.get(spelling_key(canonical_name(name))):
        return spelling
    closest = closest_match(name, spellings.values())
    raise InputError(f"{setting}: no source names {name!r}; the nearest finding is {closest!r}")


def sort_findings(names: Iterable[str]) -> tuple[str, ...]:
    """In the order of the vocabulary, and then of the alphabet."""
    rank = {name: number for number, name in enumerate(VOCABULARY)}
    return tuple(sorted(set(names), key=lambda name: (rank.get(name, len(rank)), name)))
