"""Formatting of numbers, intervals and lists for the report."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

MISSING_VALUE = "n/a"


def format_number(value: float, pattern: str = ".3f") -> str:
    return MISSING_VALUE if math.isnan(value) else format(value, pattern)


def format_percent(fraction: float) -> str:
    return format_number(fraction, ".1%")


def format_points(fraction: float, sign: str = "") -> str:
    """Format `fraction` in percentage points, without a unit. `sign="+"` forces the sign."""
    return format_number(100 * fraction, f"{sign}.1f")


def format_with_interval(value: float, low: float, high: float, sign: str = "") -> str:
    """Format fractions as "value (low to high)" in points, or only `value` if `low` is NaN."""
    if math.isnan(low):
        return format_points(value, sign)
    return (
        f"{format_points(value, sign)} ({format_points(low, sign)} to {format_points(high, sign)})"
    )


def format_p_value(p: float) -> str:
    # An exact test can underflow to zero.
    return "<1e-300" if p < 1e-300 else format_number(p, ".3f" if not p < 0.001 else ".0e")


def format_range(bounds: Iterable[str]) -> str:
    """Join formatted `bounds` as "low to high", or return one of them if they are equal."""
    return " to ".join(dict.fromkeys(bounds))


def format_list(names: Iterable[str]) -> str:
    """Join `names` as "a, b and c"."""
    *leading, last = names
    return f"{', '.join(leading)} and {last}" if leading else last


def describe_corpus_status(provenance: Mapping[str, Any]) -> str:
    """Return the suffix for a known corpus's title; empty if its files are verified as complete."""
    status = provenance.get("corpus_status", "not verified")
    return "" if status == "complete" else f" ({status})"
