"""Verdicts on each claim of a paper and on each value in its tables."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from robustpool.paper.measurements import Interval, PaperStudies
from robustpool.paper.published import Claim, Paper, ResultSelector

REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE = "reproduced", "not reproduced", "inconclusive"
BELOW_SCALE = "not run at the paper's scale"
VERDICTS = (REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE, BELOW_SCALE)


def check_bounds(measured: Interval, low: float, high: float) -> str:
    """Return the verdict on `low` <= true value <= `high`: inconclusive without an interval."""
    if low <= measured.low and measured.high <= high:
        return REPRODUCED
    return NOT_REPRODUCED if measured.high < low or measured.low > high else INCONCLUSIVE


def check_published_difference(measured: Interval, published: float) -> str:
    """Return the verdict on a difference having the sign and at least half of `published`."""
    sign = math.copysign(1, published)
    low, high = sorted((sign * measured.low, sign * measured.high))
    if low > 0 and sign * measured.value >= abs(published) / 2:
        return REPRODUCED
    return NOT_REPRODUCED if high < abs(published) / 2 else INCONCLUSIVE


def build_claims_table(paper: Paper, studies: PaperStudies) -> pd.DataFrame:
    """Build one row per claim, then one per published value that has a `tolerance`."""
    rows = [
        *(_evaluate_claim(paper, studies, claim) for claim in paper.claims),
        *_evaluate_cells(paper, studies),
    ]
    return pd.DataFrame(rows)


def _evaluate_claim(paper: Paper, studies: PaperStudies, claim: Claim) -> dict[str, Any]:
    cells = [paper.get_cell(*address) for address in claim.cells]
    selectors = claim.measures or [cell.selector for cell in cells]
    published_values = [float(str(cell.published)) for cell in cells] or [math.nan] * len(selectors)
    if len(selectors) == 1:
        published, measured = published_values[0], studies.get_interval(*selectors)
    elif claim.ratio:
        published, measured = (
            published_values[0] / published_values[1],
            studies.compute_ratio(*selectors),
        )
    else:
        published = published_values[0] - published_values[1]
        measured = studies.compute_difference(*selectors)

    if claim.at_least is not None:
        criterion = f"at least {claim.at_least:g}"
        verdict = check_bounds(measured, claim.at_least, math.inf)
    elif claim.at_most is not None:
        criterion = f"at most {claim.at_most:g}"
        verdict = check_bounds(measured, -math.inf, claim.at_most)
    else:
        criterion, verdict = "half of it or more", check_published_difference(measured, published)
    source = f"figure {claim.figure}" if claim.figure else f"table {claim.cells[0][0]}"
    row = {"kind": "claim", "source": source, "claim": claim.says, "published": published}
    return row | _build_verdict_columns(paper, studies, selectors, measured, criterion, verdict)


def _evaluate_cells(paper: Paper, studies: PaperStudies) -> Iterator[dict[str, Any]]:
    for table in paper.tables:
        for cell in table.iter_cells():
            if (tolerance := cell.selector.tolerance) is None or not isinstance(
                cell.published, float
            ):
                continue
            measured = studies.get_interval(cell.selector)
            verdict = check_bounds(measured, cell.published - tolerance, cell.published + tolerance)
            yield {
                "kind": "figure",
                "source": f"table {table.number}",
                "claim": ", ".join(filter(None, cell[:3])),
                "published": cell.published,
                **_build_verdict_columns(
                    paper, studies, [cell.selector], measured, f"within {tolerance:g}", verdict
                ),
            }


def _build_verdict_columns(
    paper: Paper,
    studies: PaperStudies,
    selectors: Sequence[ResultSelector],
    measured: Interval,
    criterion: str,
    verdict: str,
) -> dict[str, Any]:
    shortfalls = [
        cause for selector in selectors for cause in studies.find_shortfalls(selector, paper.scales)
    ]
    return {
        "measured": measured.value,
        "low": measured.low,
        "high": measured.high,
        "digits": selectors[0].digits,
        "test": criterion,
        "verdict": BELOW_SCALE if shortfalls else verdict,
        "shortfalls": " | ".join(dict.fromkeys(shortfalls)),
    }
