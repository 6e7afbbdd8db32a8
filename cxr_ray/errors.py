"""The two ways in which a command ends early, and helpers for wording their messages."""

import os
from collections.abc import Callable, Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something that the user can correct. The message says where and how. Exit status 2."""


class RunError(RuntimeError):
    """Work that started and failed. Exit status 1."""


def os_error_text(error: OSError) -> str:
    """The cause without the path. PyArrow's errors from S3 have no error number."""
    return os.strerror(error.errno) if error.errno else str(error)


def closest_match(word: str, known: Iterable[str]) -> str:
    by_lower_case = {name.lower(): name for name in known}
    return by_lower_case[get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0)[0]]


def parse_at[V, T](location: str, parse: Callable[[V], T], value: V) -> T:
    """Parse a value from a user's file. If that fails, the message starts with its location."""
    try:
        return parse(value)
    except ValueError as error:
        raise InputError(f"{location}: {error}") from None
