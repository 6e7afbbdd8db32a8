"""What a network needs besides the name of its architecture. Reading this needs no PyTorch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

# A weight file that has a tensor whose name ends like this is in that library's layout.
DINOV2_TENSOR = "encoder.layer.0.layer_scale1.lambda1"  # of the transformers library
EVA_TENSOR = "blocks.0.mlp.w3.weight"  # of the EVA repository, as in EVA-X


class NetworkOptions(NamedTuple):
    """The settings of the same names under `network`. None is the architecture's own default."""

    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    pooling: str | None = None
    arguments: Mapping[str, Any] | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value}


DEFAULT_OPTIONS = NetworkOptions()
