"""One vocabulary of findings, in which unknown is not negative."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

NORMAL = "No Finding"
COVID = "COVID-19"
PNEUMONIA = "Pneumonia"
BACTERIAL, FUNGAL, VIRAL = "Bacterial Pneumonia", "Fungal Pneumonia", "Viral Pneumonia"
PNEUMONIAS = frozenset({BACTERIAL, FUNGAL, VIRAL})  # COVID-19 is no part of "viral" in any data set
NIH_FINDINGS = (
    "Atelectasis",
    "Cardiomegaly",
    "Effusion",
    "Infiltration",
    "Mass",
    "Nodule",
    PNEUMONIA,
    "Pneumothorax",
    "Consolidation",
    "Edema",
    "Emphysema",
    "Fibrosis",
    "Pleural_Thickening",
    "Hernia",
)
VOCABULARY = (*NIH_FINDINGS, COVID, *sorted(PNEUMONIAS), "ARDS", "Tuberculosis", NORMAL)
SYNONYMS = {
    "normal": NORMAL,
    "healthy": NORMAL,
    "no findings": NORMAL,
    "covid": COVID,
    "sars-cov-2": COVID,
    "pleural effusion": "Effusion",
    "oedema": "Edema",
    "infiltrate": "Infiltration",
    "tb": "Tuberculosis",
}


@cache
def spelling_key(name: str) -> str:
    """Equal for names that differ only in case, spacing, underscores or inner hyphens."""
    return re.sub(r"[\s_]|(?<=\w)[-‐–](?=\w)", "", unicodedata.normalize("NFKC", name).casefold())


_KNOWN = {spelling_key(name): name for name in VOCABULARY} | {
    spelling_key(synonym): name for synonym, name in SYNONYMS.items()
}


def canonical(name: str) -> str:
    """The vocabulary's name for a finding. A finding of the user's own keeps its spelling."""
    return _KNOWN.get(spelling_key(name)) or " ".join(name.split())


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    rank = {name: number for number, name in enumerate(VOCABULARY)}
    return tuple(sorted(set(names), key=lambda name: (rank.get(name, len(rank)), name)))


class Findings(NamedTuple):
    """What is known of an image. A finding in neither set is unknown."""

    present: frozenset[str] = frozenset()
    absent: frozenset[str] = frozenset()

    def label(self, name: str) -> int:
        return 1 if name in self.present else 0 if name in self.absent else -1


@cache
def findings(present: frozenset[str], can_rule_out: frozenset[str]) -> Findings:
    """Complete an image's labels, given the findings that its source would have named."""
    if not present:
        return Findings()
    if present & PNEUMONIAS:
        present |= {PNEUMONIA}
    elif PNEUMONIA in present:
        can_rule_out -= PNEUMONIAS  # it has a cause, though none is given
    absent = (can_rule_out | {NORMAL}) - present
    return Findings(present, absent | PNEUMONIAS if PNEUMONIA in absent else absent)


def merged(copies: Iterable[Findings]) -> Findings:
    """What the copies of one image say together. Where they disagree, nothing is known."""
    presents, absents = zip(*copies, strict=True)
    present, absent = frozenset().union(*presents), frozenset().union(*absents)
    return Findings(present - absent, absent - present)
