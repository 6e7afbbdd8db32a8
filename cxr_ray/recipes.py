"""The training recipes. They are plain data, so reading one does not import PyTorch."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """Ranges of the random changes to each training image."""

    shift: float = 0.0  # share of the width and of the height, either way
    degrees: float = 0.0
    zoom: float = 0.0  # share of the size, either way
    brightness: float = 0.0  # pixels are multiplied by 1 ± this
    flip: bool = False
    shear: float = 0.0  # degrees, either way
    noise: float = 0.0  # standard deviation, with pixels from 0 to 1


@dataclass(frozen=True, kw_only=True)
class Phase:
    """Some epochs under one optimiser, starting from the best weights so far."""

    trains: Literal["head", "all"]
    optimizer: Literal["sgd", "adam", "adamw"]
    learning_rate: float
    epochs: int
    weight_decay: float = 0.0
    one_cycle: bool = False
    patience: int | None = None  # stop after this many epochs without a better validation loss
    first_scale: float = 1.0  # progressive resizing starts at this scale: `train.grow_from`
    frozen_stages: int = 0  # if above 0, the stem and this many stages are frozen


@dataclass(frozen=True, kw_only=True)
class Recipe:
    phases: tuple[Phase, ...]  # With none, no network is fine-tuned.
    augmentation: Augmentation
    batch_size: int
    hidden: int = 0  # width of a dense layer before the last one
    dropout: float = 0.0  # before that layer
    class_weights: bool = False

    def adjusted(
        self,
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        frozen_stages: int | None = None,
        grow_from: float | None = None,
    ) -> "Recipe":
        """Apply a study's settings to the last phase.

        Earlier phases are capped at `epochs`. Those that had the last phase's learning rate get the
        new rate too.
        """
        if not self.phases:
            return self
        last = self.phases[-1]
        epochs = epochs or last.epochs
        phases = []
        for phase in self.phases:
            if learning_rate and phase.learning_rate == last.learning_rate:
                phase = replace(phase, learning_rate=learning_rate)
            phases.append(replace(phase, epochs=min(phase.epochs, epochs)))
        frozen = last.frozen_stages if frozen_stages is None else frozen_stages
        scale = grow_from or last.first_scale
        phases[-1] = replace(phases[-1], epochs=epochs, frozen_stages=frozen, first_scale=scale)
        return replace(self, phases=tuple(phases), batch_size=batch_size or self.batch_size)


RECIPES = {
    "fast": Recipe(
        phases=(
            Phase(
                trains="all",
                optimizer="adamw",
                learning_rate=5e-4,
                epochs=8,
                weight_decay=0.05,
                one_cycle=True,
                first_scale=0.6,
            ),
        ),
        augmentation=Augmentation(shift=0.05, degrees=7, zoom=0.1, brightness=0.15),
        batch_size=32,
    ),
    "probe": Recipe(phases=(), augmentation=Augmentation(), batch_size=32),
    # Algorithm 2 and section IV of VarPEDIS. It gives no batch size, no limit on the second
    # phase and no ranges for its augmentation: those are ours.
    "varpedis": Recipe(
        phases=(
            Phase(trains="head", optimizer="sgd", learning_rate=1e-3, epochs=10, patience=7),
            Phase(trains="all", optimizer="adam", learning_rate=1e-4, epochs=100, patience=7),
        ),
        augmentation=Augmentation(shift=0.1, degrees=10, brightness=0.2, flip=True),
        batch_size=32,
    ),
    # Sections 3.4 and 4 of CoVScreen, which gives one rate and one limit for all its training. The
    # dense layer's width, the dropout rate and the ranges of the augmentation are ours.
    "covscreen": Recipe(
        phases=(
            Phase(trains="head", optimizer="adam", learning_rate=1e-6, epochs=30, patience=3),
            Phase(trains="all", optimizer="adam", learning_rate=1e-6, epochs=30, patience=3),
        ),
        augmentation=Augmentation(degrees=10, zoom=0.1, flip=True, shear=5, noise=0.01),
        batch_size=8,
        hidden=256,
        dropout=0.3,
        class_weights=True,
    ),
}

# A small study has too few images to teach the early stages anything, and is fast enough without
# progressive resizing.
SMALL_STUDY_IMAGES = 10_000
FAST_FOR_SMALL_STUDIES = RECIPES["fast"].adjusted(epochs=5, frozen_stages=2, grow_from=1)


MAX_SIZE_TO_SHARE_BY_DEFAULT = 256  # At this size, an image's activations take 0.5 MB of the store.
MAX_VIEWS = 4  # With shared stages, the epochs take turns with an image and three augmented copies.


def default_recipe(name: str, image_count: int, is_pretrained: bool) -> Recipe:
    if name == "fast" and is_pretrained and image_count < SMALL_STUDY_IMAGES:
        return FAST_FOR_SMALL_STUDIES
    return RECIPES[name]
