"""Ready recipes. They are plain data, so reading one does not import PyTorch."""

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
    first_scale: float = 1.0  # images grow from this share of their size to all of it


@dataclass(frozen=True, kw_only=True)
class Recipe:
    phases: tuple[Phase, ...]
    augmentation: Augmentation
    batch_size: int

    def adjusted(
        self, *, epochs: int | None, learning_rate: float | None, batch_size: int | None
    ) -> "Recipe":
        """Apply a study's settings to the last phase. No earlier phase is longer than that one."""
        *earlier, last = self.phases
        last = replace(
            last, epochs=epochs or last.epochs, learning_rate=learning_rate or last.learning_rate
        )
        earlier = [replace(phase, epochs=min(phase.epochs, last.epochs)) for phase in earlier]
        return replace(self, phases=(*earlier, last), batch_size=batch_size or self.batch_size)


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
    # Algorithm 2 and section IV of the paper. It gives no batch size, no limit on the second
    # phase and no ranges for its augmentation: those are ours.
    "varpedis": Recipe(
        phases=(
            Phase(trains="head", optimizer="sgd", learning_rate=1e-3, epochs=10, patience=7),
            Phase(trains="all", optimizer="adam", learning_rate=1e-4, epochs=100, patience=7),
        ),
        augmentation=Augmentation(shift=0.1, degrees=10, brightness=0.2, flip=True),
        batch_size=32,
    ),
}
