"""Public chest weights: their names, and the published data sets that each was trained on."""

import re
from pathlib import PurePath

from cxr_ray.study.network_settings import NetworkSettings

TORCHXRAYVISION = "torchxrayvision/densenet121-res224-"
TORCHXRAYVISION_URL = "https://github.com/mlmed/torchxrayvision/releases/download/v1"
TORCHXRAYVISION_FILE_ENDING = "-densenet121-d121-tw-lr001-rot45-tr15-sc15-seed0-best.pt"
# By the ending of the model's name: the start of its file's name, and the kinds of source it saw.
TORCHXRAYVISION_MODELS = {
    "all": ("nih-pc-chex-mimic_ch-google-openi-kaggle", ("nih", "padchest", "chexpert", "mimic")),
    "nih": ("nih", ("nih",)),
    "rsna": ("kaggle", ("nih",)),  # RSNA's images are NIH's.
    "pc": ("pc", ("padchest",)),
    "chex": ("chex", ("chexpert",)),
    "mimic_nb": ("mimic_nb", ("mimic",)),
    "mimic_ch": ("mimic_ch", ("mimic",)),
}
MEDICAL_MAE = r"cxr_0\.[35]m|medical.?mae"
EVA_X_SAW = ("nih", "chexpert", "mimic")
# By a pattern in the name of a Hugging Face model, a file or its folder.
OTHERS_SAW = {
    r"rad.?dino": ("nih", "chexpert", "mimic", "padchest", "brax"),
    r"cxformer": ("nih", "chexpert", "mimic", "padchest", "brax"),
    r"eva.?x": EVA_X_SAW,
    MEDICAL_MAE: ("nih", "chexpert", "mimic"),
}
# Weights that saw no chest radiographs, as far as their publishers say.
GENERAL_WEIGHTS = ("timm/", "facebook/dinov2")


def torchxrayvision_file(name: str) -> str | None:
    """The name of the file that TorchXRayVision keeps for a model's name."""
    model = TORCHXRAYVISION_MODELS.get(name.removeprefix(TORCHXRAYVISION))
    return model[0] + TORCHXRAYVISION_FILE_ENDING if model and "/" in name else None


def name_matches(pattern: str, weights: str) -> bool:
    """A path's last four parts count, which reach a model's name in Hugging Face's cache."""
    return bool(re.search(pattern, "/".join(PurePath(weights).parts[-4:]), re.IGNORECASE))


def known_sets(network: NetworkSettings) -> tuple[str, ...] | None:
    """The sets that a study's settled weights were trained on, or None if nobody has said."""
    is_general = network.starts_at_random or network.weights.startswith(GENERAL_WEIGHTS)
    return (network.trained_on or ()) if is_general else network.trained_on


def sets_seen_by(weights: str) -> tuple[str, ...] | None:
    """The kinds of source that these weights were trained on, or None if their name is unknown."""
    file = torchxrayvision_file(weights) or PurePath(weights).name
    for start, seen in TORCHXRAYVISION_MODELS.values():
        if file == start + TORCHXRAYVISION_FILE_ENDING:
            return seen
    return next((seen for name, seen in OTHERS_SAW.items() if name_matches(name, weights)), None)
