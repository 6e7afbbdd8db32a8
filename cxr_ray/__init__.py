"""Train and validate chest X-ray classifiers on Ray. For research, not for diagnosis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cxr_ray.errors import InputError, RunError

if TYPE_CHECKING:
    from cxr_ray.cohort.selection import varpedis
    from cxr_ray.comparison import compare
    from cxr_ray.exporting.command import export
    from cxr_ray.imaging.decode import read_image
    from cxr_ray.pipeline import evaluate, run
    from cxr_ray.prediction.model import load_model
    from cxr_ray.prediction.preparation import load_preparation
    from cxr_ray.tuning.search import tune

__version__ = "0.5.0"
__all__ = [
    "InputError",
    "RunError",
    "compare",
    "evaluate",
    "export",
    "load_model",
    "load_preparation",
    "read_image",
    "run",
    "tune",
    "varpedis",
]

# Imported on first use, so that `--help` is instant and `learning` runs without Ray.
_HOMES = {
    "compare": "comparison",
    "tune": "tuning.search",
    "evaluate": "pipeline",
    "export": "exporting.command",
    "load_model": "prediction.model",
    "load_preparation": "prediction.preparation",
    "read_image": "imaging.decode",
    "run": "pipeline",
    "varpedis": "cohort.selection",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
