"""One spelling for the id of a patient or an exam, whatever program has saved it."""

import re
import unicodedata
from decimal import Decimal


def normalise_id(written: str) -> str:
    """One spelling for `7`, `00000007` and `7.0`, and one for `P-007` and `p7`."""
    if written.isascii() and written.isdecimal():  # Most ids are, and this is much faster.
        return written.lstrip("0") or "0"
    text = unicodedata.normalize("NFKC", written).casefold().strip()
    if re.fullmatch(r"\d[.,]\d+e\+\d\d?", text):  # Excel's scientific notation
        text = f"{Decimal(text.replace(',', '.')):.0f}"
    if number := re.fullmatch(r"(\d+|\d{1,3}(?:[,.' ]\d{3})+)(?:[.,]0{1,2})?", text):
        text = re.sub(r"\D", "", number[1])
    words_and_numbers = re.findall(r"[^\W\d_]+|\d+", text)
    return " ".join(part.lstrip("0") or "0" for part in words_and_numbers) or text
