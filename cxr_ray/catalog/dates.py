"""Reading a column of dates. Its cells together decide whether the day or the month comes first."""

import pandas as pd

from cxr_ray.catalog.blanks import BLANKS

FORMATS = ["%Y%m%d", "%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y", "%d-%b-%Y", "%d-%b-%y"]
FORMATS += ["%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]
FORMATS += [f"%{a}{x}%{b}{x}%{year}" for a, b in ("dm", "md") for x in "/-" for year in "Yy"]
EXCEL_DAY_ZERO = "1899-12-30"
TIME_OF_DAY = r"[ T]\d{1,2}:\d\d.*$|\.0+$"  # or the `.0` that pandas adds to 20190131


def parse_dates(cells: pd.Series) -> tuple[pd.Series, str | None]:
    """Each cell as YYYY-MM-DD or None, and a sentence about any that could not be read."""
    distinct = pd.Index(
        [cell for cell in cells.unique() if cell.lower() not in BLANKS], dtype="str"
    )
    days = distinct.str.replace(TIME_OF_DAY, "", regex=True)
    # Excel's own date cells arrive in this format, and may stand among dates typed as text.
    dates = _by_cell(distinct, pd.to_datetime(days, format="%Y-%m-%d", errors="coerce"))
    is_typed = ~distinct.isin(list(dates))
    typed = distinct[is_typed]
    days = days[is_typed]
    readings = [pd.to_datetime(days, format=format, errors="coerce") for format in FORMATS]
    serial_numbers = pd.to_numeric(days.where(days.str.fullmatch(r"\d{5}(\.\d+)?")))
    readings.append(pd.to_datetime(serial_numbers, unit="D", origin=EXCEL_DAY_ZERO))
    most = max(reading.notna().sum() for reading in readings)
    best, *as_good = (reading for reading in readings if reading.notna().sum() == most)

    doubt = None
    if most and any((best != other)[best.notna()].any() for other in as_good):
        doubt = f"dates such as {min(typed[best.notna()])!r} may start with the day or the month"
    else:
        dates |= _by_cell(typed, best)
        if unread := sorted(set(typed) - dates.keys()):
            doubt = f"{unread[0]!r} is no date, or is not written like the others"
    values = pd.Series([dates.get(cell) for cell in cells.tolist()], cells.index, dtype=object)
    unread_count = (cells.isin(typed) & values.isna()).sum()
    advice = f"Such dates are not used ({unread_count:,} in all); write them as 2019-01-31."
    return values, doubt and f"{doubt}. {advice}"


def _by_cell(cells: pd.Index, dates: pd.DatetimeIndex) -> dict[str, str]:
    return dict(zip(cells[dates.notna()], dates.dropna().strftime("%Y-%m-%d"), strict=True))
