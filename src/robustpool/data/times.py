"""Parsing of a time column of dates or numbers. An ambiguous day and month order is an error."""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from robustpool.errors import UserError

FORMAT_SAMPLE_SIZE = 50
MONTH_PATTERN = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# The year may have three digits, since a spreadsheet drops the trailing zero of 1.2020.
YEAR_LAST_PATTERN = r"[01]?\d\.(?:19|20)\d\d?|[0-3]?\d[0-3]\d(?:19|20)\d\d"


def parse_times(values: pd.Series, time_format: str | None) -> pd.Series:
    """Convert `values` to sortable numbers.

    Args:
        values: Strings that are all numbers or all dates.
        time_format: A `strptime` format, or None to infer one.

    Returns:
        Numbers unchanged, and dates as seconds since 1970, in UTC if they have no time zone.
    """
    values = values.str.strip()
    if time_format is None:
        values = values.str.removesuffix(" UTC")
        if values.str.fullmatch(YEAR_LAST_PATTERN).all():
            raise UserError(
                f"the time {values.iloc[0]!r} may be a number or a date that ends with its year: "
                "set `time_format`, such as '%m.%Y' or '%d%m%Y'"
            )
    if time_format is None and (numbers := pd.to_numeric(values, errors="coerce")).notna().all():
        return numbers.astype(float)
    formats = [time_format] if time_format else _guess_formats(values)
    times_by_format = {pattern: _to_epoch_seconds(values, pattern) for pattern in formats}
    valid_times_by_format = {
        pattern: times for pattern, times in times_by_format.items() if times.notna().all()
    }
    if not valid_times_by_format:
        is_unparsed = min((times.isna() for times in times_by_format.values()), key=pd.Series.sum)
        raise UserError(
            f"the time {values[is_unparsed].iloc[0][:40]!r} cannot be read like the others: "
            "correct it, or set `time_format`, such as '%d/%m/%Y %H:%M'"
        )
    (pattern, times), *alternatives = valid_times_by_format.items()
    for other_pattern, other_times in alternatives:
        if not other_times.equals(times):
            raise UserError(
                f"the time {values[other_times != times].iloc[0]!r} is ambiguous: set "
                f"`time_format` to {pattern!r} or {other_pattern!r}"
            )
    return times


def _guess_formats(values: pd.Series) -> list[str]:
    formats = ["ISO8601"]
    if values.str.match(r"\d{4}-\d\d-\d\d").all():
        return formats
    if values.str.contains(r"(?i)^(?=.*\b\d{4}\b).*\b(?:" + MONTH_PATTERN + ")").all():
        # With a month name, each date is unambiguous by itself.
        return ["mixed"]
    with warnings.catch_warnings(action="ignore"):
        for value in values.drop_duplicates().head(FORMAT_SAMPLE_SIZE):
            formats += [
                guess_datetime_format(value, dayfirst=day_first) or ""
                for day_first in (False, True)
            ]
    # Exclude year-day-month formats, which are not used in practice.
    return [
        pattern for pattern in dict.fromkeys(formats) if pattern and not re.match("%Y.?%d", pattern)
    ]


def _to_epoch_seconds(values: pd.Series, pattern: str) -> pd.Series:
    try:
        dates = pd.to_datetime(values, format=pattern, utc=True, errors="coerce")
    except ValueError as error:
        raise UserError(f"time_format {pattern!r} is not valid: {error}") from None
    return (dates - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds()
