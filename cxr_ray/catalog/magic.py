"""Telling a file's kind by its first bytes. This imports nothing, so that decoding needs little."""


def is_dicom(start: bytes) -> bool:
    """By its preamble, or in an old file that has none, by its first group of tags."""
    return start[128:132] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00")
