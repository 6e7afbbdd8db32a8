"""A user's own network, loss, augmentation or reader, which a study names as `module:name`."""

import hashlib
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cxr_ray.errors import InputError, closest_match

NAME_PATTERN = r"\w+(\.\w+)*:\w+"


def is_own_code(name: str | None) -> bool:
    return ":" in (name or "")


def import_own(name: str) -> Callable[..., Any]:
    """The module must be installed, or lie in the working folder."""
    module_name, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:  # Python adds it for `python -m`, but not for a command.
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise InputError(
            f"cannot import {module_name} ({type(error).__name__}: {error}). It must be installed "
            "on every node, or lie in the folder in which you run the command."
        ) from error
    if not callable(found := getattr(module, attribute, None)):
        nearest = closest_match(attribute, dir(module))
        raise InputError(
            f"{module_name} has no function or class {attribute}; the nearest is {nearest}"
        )
    return found


def source_digests(*names: str | None) -> list[str]:
    """A hash of the source of each user's module, so that editing it invalidates stored work."""
    digests = []
    for name in names:
        if name and is_own_code(name):
            import_own(name)
            file = sys.modules[name.partition(":")[0]].__file__
            digests.append(hashlib.sha256(Path(file).read_bytes()).hexdigest() if file else "")
    return digests
