"""What a table or a header says about the kind of image: its view, modality and body part."""

import re
import unicodedata
from functools import cache

from cxr_ray.catalog.blanks import none_if_blank

# The views that are left out, with the reason that images.parquet gives.
NOT_FRONTAL = {
    "CT": "CT, not a radiograph",
    "lateral": "lateral view",
    "oblique": "oblique view",
    "other": "a special view, such as decubitus or ribs",
}
FRONTAL = ("AP", "PA", "frontal")
NO_FRONTAL_CHEST = "its pixels show no frontal chest"

# The first pattern that a view's words match names it.
VIEW_PATTERNS = {
    "other": r"\b(LLD|RLD|DECUB\w*|SWIMMERS?|COSTAL|RIBS|LORDOTIC|L5 S1|(AP|PA) AXIAL)\b",
    "CT": r"^(CT|AXIAL|CORONAL|SAGITTAL)\b",
    "oblique": r"\b([LR][AP]O|OBLI\w*|OBL)\b",
    "lateral": r"^L$|\b(LL|RL|LAT|LATERAL[ES]?|[LR]LAT|XTABLE|SEITL\w*|PROFIL|PERFIL)\b",
    "AP": r"\b(A ?P|ANTERO ?POSTERIOR)\b",
    "PA": r"\b(P ?A|POSTERO ?ANTERIOR)\b",
    "frontal": r"\bFRONTAL\b",
}
OTHER_MODALITIES = frozenset(
    [
        "CT",
        "MR",
        "MRI",
        "US",
        "NM",
        "PT",
        "PET",
        "MG",
        "XA",
        "RF",
        "SEG",
        "SR",
        "PR",
        "KO",
        "DOC",
        "REG",
        "RTIMAGE",
        "RTDOSE",
        "RTSTRUCT",
        "ECG",
        "BMD",
        "IO",
        "PX",
    ]
)
LATERAL_IN_A_PATH = re.compile(r"(^|/)laterals?/|(^|[/ _.-])lat(eral)?\d*\.\w+$", re.IGNORECASE)
CHEST = r"CHEST|THORAX|TORAX|TORACE|LUNG|PULM|CXR|HEART|MEDIASTIN"
OTHER_BODY_PART = (
    r"\b(ABDOM\w*|KUB|PELVI\w*|HIPS?|\w*SPINE|SKULL|HEAD|NECK|SINUS\w*|JAW|SHOULDER|CLAVICLE|"
    r"SCAPULA|HUMERUS|ELBOW|(FORE)?ARM|WRIST|HAND|FINGER|THUMB|FEMUR|KNEE|LEG|TIBIA|ANKLE|FOOT|TOE|"
    r"(UP |LOW )?EXM|EXTREM\w*|BREAST|PHANTOM)\b"
)


@cache
def parse_view(text: str) -> str | None:
    """One of `FRONTAL` or `NOT_FRONTAL`, or else the text itself, such as `Supine`."""
    return parse_described_view(text) or (None if _named_views(text) else none_if_blank(text))


@cache
def parse_described_view(text: str) -> str | None:
    """The view that free text names. `PA and lateral` describes an exam, and says nothing."""
    views = _named_views(text)
    is_whole_exam = views[:1] == ["lateral"] and len(views) > 1
    return views[0] if views and not is_whole_exam else None


def view_in_name(name: str) -> str | None:
    """`lateral` for a path such as `Effusion/Lateral/1.png` or `p17_lat.png`."""
    return "lateral" if LATERAL_IN_A_PATH.search(name) else None


def combine_views(*views: str | None) -> str | None:
    """One view from several for the same image. A non-frontal one wins, and then AP or PA."""
    ranks = {view: rank for rank, view in enumerate([*NOT_FRONTAL, *FRONTAL])}
    return min(filter(None, views), key=lambda view: ranks.get(view, len(ranks)), default=None)


@cache
def why_no_chest_radiograph(modality: str, body_part: str) -> str | None:
    if modality.upper() in OTHER_MODALITIES:
        return f"{modality.upper()}, not a radiograph"
    words = _words(body_part)
    is_other_part = re.search(OTHER_BODY_PART, words) and not re.search(CHEST, words)
    return "another part of the body" if is_other_part else None


def _named_views(text: str) -> list[str]:
    words = _words(text)
    return [view for view, pattern in VIEW_PATTERNS.items() if re.search(pattern, words)]


def _words(text: str) -> str:
    """In capitals, without accents or punctuation, and with one space between the words."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return " ".join(re.findall(r"[A-Z\d]+", plain.upper()))
