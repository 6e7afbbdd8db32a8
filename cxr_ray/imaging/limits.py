"""What cannot be read, and how much can."""

MAX_PIXELS = 100_000_000  # the largest detectors have about 20 million


class UnreadableImage(ValueError):
    """The message is the cause."""


def require_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImage(f"{width} × {height} pixels is over the limit of {MAX_PIXELS:,}")
