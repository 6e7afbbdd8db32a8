"""The ways in which a table says that it has no value."""

BLANKS = frozenset({"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "todo"})


def none_if_blank(text: str) -> str | None:
    return None if text.lower() in BLANKS else text
