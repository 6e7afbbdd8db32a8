"""The two ways in which a command ends early."""

import os
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import TypeVar

T = TypeVar("T")
V = TypeVar("V")


class InputError(ValueError):
    """Something that the user can mend. The message says where and how. Exit status 2."""


class RunError(RuntimeError):
    """Work that started and failed. Exit status 1."""


def reason(error: OSError) -> str:
    """PyArrow's errors from S3 have only a text."""
    return os.strerror(error.errno) if error.errno else str(error)


def nearest(word: str, known: Iterable[str]) -> str:
    """The known word that is most like this one."""
    by_lower_case = {name.lower(): name for name in known}
    return by_lower_case[get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0)[0]]


def located(origin: str, parse: Callable[[V], T], value: V) -> T:
    """Parse a value from a user's file, and say where it stands if that fails."""
    try:
        return parse(value)
    except ValueError as error:
        raise InputError(f"{origin}: {error}") from None
