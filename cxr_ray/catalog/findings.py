"""One vocabulary of findings, in which unknown is not negative."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from cxr_ray.errors import InputError, nearest

NORMAL = "No Finding"
COVID = "COVID-19"
PNEUMONIA = "Pneumonia"
TUBERCULOSIS = "Tuberculosis"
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
VOCABULARY = (*NIH_FINDINGS, COVID, *sorted(PNEUMONIAS), "ARDS", TUBERCULOSIS, NORMAL)
SYNONYMS = {
    "normal": NORMAL,
    "healthy": NORMAL,
    "no findings": NORMAL,
    "covid": COVID,
    "sars-cov-2": COVID,
    "pleural effusion": "Effusion",
    "oedema": "Edema",
    "infiltrate": "Infiltration",
    "tb": TUBERCULOSIS,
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


def spelled(wanted: str, named: Iterable[str], setting: str) -> str:
    """A finding from the study file, as the vocabulary or the sources spell it."""
    spellings = {spelling_key(name): name for name in (*VOCABULARY, *named)}
    if name := spellings.get(spelling_key(canonical(wanted))):
        return name
    raise InputError(
        f"{setting}: no source names {wanted!r}; the nearest finding is "
        f"{nearest(wanted, spellings.values())!r}"
    )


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
    if NORMAL in present and can_rule_out & PNEUMONIAS:
        can_rule_out |= {PNEUMONIA}
    if present & PNEUMONIAS:
        present |= {PNEUMONIA}
    elif PNEUMONIA in present:
        can_rule_out -= PNEUMONIAS  # it has a cause, though none is given
    absent = (can_rule_out | {NORMAL} if present else can_rule_out) - present
    return Findings(present, absent | PNEUMONIAS if PNEUMONIA in absent else absent)


def labelled(present: frozenset[str], can_rule_out: frozenset[str]) -> Findings:
    """The same for a list of labels, where an empty one means that nobody has looked."""
    return findings(present, can_rule_out) if present else Findings()


def merged(copies: Iterable[Findings], not_seen: frozenset[str]) -> tuple[Findings, frozenset[str]]:
    """What the copies of one image say together, and what they dispute and so leave unknown."""
    presents, absents = zip(*copies, strict=True)
    present, absent = frozenset().union(*presents), frozenset().union(*absents)
    disputed = present & (absent | not_seen)
    known = Findings(present - disputed, absent - disputed)
    if disputed and not known.present:  # it may be normal after all
        known = known._replace(absent=known.absent - {NORMAL})
    return known, disputed
