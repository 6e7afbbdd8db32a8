"""Checks on a file that come before decoding it. They import no library, and so cost nothing."""

MAX_PIXELS = 100_000_000  # The largest detectors have about 20 million.


class UnreadableImage(ValueError):
    """A file cannot be used as an image. The message says why."""


def is_dicom(first_bytes: bytes) -> bool:
    """Look for DICOM's preamble. An old file has none, and starts with its first group of tags."""
    return first_bytes[128:132] == b"DICM" or first_bytes[:2] in (b"\x02\x00", b"\x08\x00")


def require_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImage(f"{width} × {height} pixels is over the limit of {MAX_PIXELS:,}")
