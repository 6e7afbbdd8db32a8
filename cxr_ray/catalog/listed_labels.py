"""Labels that are written out, in a column such as `Effusion|Mass` or as the names of folders.

A finding that a label does not name counts as absent. So a label such as `Left pleural effusion`
must not become a class of its own, whose images would be negatives for `Effusion`.
"""

import re
from collections.abc import Collection, Mapping
from difflib import SequenceMatcher
from typing import NamedTuple

from cxr_ray.catalog import findings
from cxr_ray.catalog.findings import NORMAL, Labels, Reading, spelling_key
from cxr_ray.study.source_settings import SourceSettings

JOINING_WORDS = frozenset({"and", "with", "plus", "+", "&"})
# These say where or how large a finding is, or that it is there. They leave no doubt.
QUALIFIERS = frozenset(
    [
        "left",
        "right",
        "bilateral",
        "unilateral",
        "sided",
        "upper",
        "middle",
        "lower",
        "lobe",
        "lobar",
        "zone",
        "basal",
        "bibasal",
        "apical",
        "positive",
        "pos",
        "present",
        "small",
        "large",
        "massive",
        "minimal",
        "trace",
        "mild",
        "moderate",
        "severe",
        "multiple",
    ]
)
NEGATIONS = frozenset({"no", "non", "not", "without", "negative", "neg", "absent", "resolved"})
# An image with such a label has not been read.
NOT_READ = re.compile(
    r"un(labell?ed|read|sorted|clear|certain|sure)|not (yet )?(read|reported|done|labell?ed)|"
    r"pending|tbd|excluded?|indeterminate|equivocal|non.?diagnostic",
    re.IGNORECASE,
)
# An image with such a label has a finding, but the label does not say which.
UNSPECIFIC = re.compile(r"abnormal|not normal|pathological", re.IGNORECASE)
MIN_SIMILARITY_OF_A_MISSPELLING = 0.85
MIN_LETTERS_WITHIN_A_WORD = 5
MAX_WORDS_IN_A_FINDING = 4
SENTENCE = re.compile(
    r"\b(is|are|was|were|seen|noted)\b|(\S+\s+){7}|(\S+\s+){2}\S+\.$", re.IGNORECASE
)


class Meaning(NamedTuple):
    """What one label says."""

    positive: frozenset[str]
    uncertain: frozenset[str] = frozenset()


class ListedLabels(NamedTuple):
    readings: dict[frozenset[str], Reading]  # for each set of labels
    notes: list[str]


def is_sentence(text: str) -> bool:
    """Whether a cell is taken from a report, and is no list of labels."""
    return any(SENTENCE.search(part.strip()) for part in re.split(r"\||['\"], *['\"]", text))


def read_listed_labels(
    label_sets: Collection[frozenset[str]], source: SourceSettings, location: object
) -> ListedLabels:
    """A label that the source's `relabel` names is taken as it stands."""
    names = frozenset().union(*label_sets)
    findings.require_few_findings(names, location)
    explained = {spelling_key(findings.canonical_name(name)) for name in source.relabel}
    # A number or a letter within another label, as in `Type A`, is no mention of the class `A`.
    own_names = {
        spelling_key(name): name
        for name in names
        if re.search(r"[^\W\d]{4}", name) and name.lower() not in NEGATIONS | QUALIFIERS
    }
    in_source = {spelling_key(findings.canonical_name(x)) for x in (*names, *source.rules_out)}

    meanings, notes = {}, []
    for name in sorted(names):
        meaning = Meaning(frozenset({name}))
        if not findings.is_known(name) and spelling_key(name) not in explained:
            meaning = _interpret(name, own_names, in_source, names)
        meanings[name] = meaning
        if not meaning.positive:
            notes.append(f"Images with the label {name!r} count as unlabelled.")
        elif name not in meaning.positive:
            notes.append(f"The label {name!r} is read as {' and '.join(sorted(meaning.positive))}.")
        elif meaning.uncertain:
            unknown = " and ".join(sorted(meaning.uncertain))
            notes.append(f"Images with the label {name!r} count as unknown for {unknown}.")
    if notes:
        notes.append(
            "To keep such a label or to say what it means, name it in the source's `relabel`."
        )

    reported = frozenset().union(*(meaning.positive for meaning in meanings.values()))
    readings = {
        labels: _reading([meanings[name] for name in labels], reported) for labels in label_sets
    }
    return ListedLabels(readings, notes)


def _reading(meanings: list[Meaning], reported: frozenset[str]) -> Reading:
    positive = frozenset().union(*(meaning.positive for meaning in meanings))
    if not positive:
        return Reading(Labels())  # Nobody has looked at the image.
    uncertain = frozenset().union(*(meaning.uncertain for meaning in meanings)) - positive
    uncertain_keys = set(map(spelling_key, uncertain))
    negative = frozenset(name for name in reported if spelling_key(name) not in uncertain_keys)
    return Reading(findings.complete_labels(positive, negative), uncertain)


def _interpret(
    label: str, own_names: Mapping[str, str], in_source: Collection[str], labels: frozenset[str]
) -> Meaning:
    if NOT_READ.fullmatch(label.replace("_", " ")):
        return Meaning(frozenset())
    if UNSPECIFIC.fullmatch(label):
        return Meaning(
            frozenset({label}), findings.diseases_among(filter(findings.is_known, labels))
        )
    mentioned, other_words = _find_mentions(label, own_names)
    if not mentioned:
        return Meaning(frozenset({label}), _resembled_findings(label, labels))
    # Only a finding that the source names by itself could wrongly count as absent.
    at_risk = frozenset(name for name in mentioned if spelling_key(name) in in_source)
    if other_words <= JOINING_WORDS | QUALIFIERS and (len(mentioned) > 1 or at_risk):
        return Meaning(mentioned)
    is_plain_negation = len(mentioned) == 1 and other_words <= NEGATIONS
    return Meaning(frozenset({label}), frozenset() if is_plain_negation else at_risk)


def _resembled_findings(label: str, labels: Collection[str]) -> frozenset[str]:
    """The findings that a label misspells, or holds within a word as `Hydropneumothorax` does."""
    key = spelling_key(label)
    resembled = set()
    for finding in findings.diseases_among(filter(findings.is_known, labels)):
        other = spelling_key(finding)
        is_within = (
            len(other) >= MIN_LETTERS_WITHIN_A_WORD and other in key and not key.startswith("non")
        )
        if (
            is_within
            or SequenceMatcher(None, key, other).ratio() >= MIN_SIMILARITY_OF_A_MISSPELLING
        ):
            resembled.add(finding)
    return frozenset(resembled)


def _find_mentions(label: str, own_names: Mapping[str, str]) -> tuple[frozenset[str], set[str]]:
    """The findings that a label names within it, the longest first, and its remaining words."""
    words = re.findall(r"[^\W_]+|[+&/?]", label.lower())
    mentioned, other_words = set(), set()
    start = 0
    while start < len(words):
        for end in range(min(start + MAX_WORDS_IN_A_FINDING, len(words)), start, -1):
            phrase = " ".join(words[start:end])
            known = findings.known_name(phrase) or findings.known_name(_singular(phrase))
            own = own_names.get(spelling_key(phrase)) if end - start < len(words) else None
            if (name := known or own) and name != NORMAL:
                mentioned.add(name)
                break
        else:
            other_words.add(words[start])
        start = end
    return frozenset(mentioned), other_words


def _singular(word: str) -> str:
    return re.sub(r"(?<=ss)es$|s$", "", word)
