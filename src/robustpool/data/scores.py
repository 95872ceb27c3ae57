"""Numeric labels of scoring tasks: parsing, per-prompt scales and quadratic weighted kappa."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from robustpool.errors import UserError

# The `prompt` value for data without a prompt column.
DEFAULT_PROMPT = "all"
MAX_PROMPT_COUNT = 200
DECIMAL_PLACES = 6
_NUMBER_PATTERN = re.compile(r"[-+]?(?:\d{1,9}(?:[.,]\d*)?|[.,]\d+)")
# Number of steps of the scale if the scores fit no coarser one.
MAX_STEP_COUNT = 1000


def format_score(score: float) -> str:
    """Format `score` rounded to `DECIMAL_PLACES`, without trailing zeros."""
    return format(
        Decimal(f"{round(score, DECIMAL_PLACES) + 0.0:.{DECIMAL_PLACES}f}").normalize(), "f"
    )


def parse_score(cell: str) -> str | None:
    """Normalise `3.5`, `3,50` and `+3.5` to one string. Return None for a non-numeric `cell`."""
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    return format_score(float(cell.replace(",", "."))) if _NUMBER_PATTERN.fullmatch(cell) else None


def parse_scores(cells: pd.Series) -> pd.Series:
    """Apply `parse_score` to `cells`.

    The comma in `1,250` could be a thousands separator, so such a cell is read as a decimal only if
    all unambiguous scores are below 100 in magnitude. Otherwise its result is missing.
    """
    scores, is_ambiguous = (
        cells.map(parse_score),
        cells.str.fullmatch(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*"),
    )
    has_small_scores = scores[~is_ambiguous].dropna().astype(float).abs().max() < 100
    return scores if has_small_scores else scores.mask(is_ambiguous)


def list_prompts(examples: pd.DataFrame) -> list[str]:
    """Return the prompts in the order of their models, which is numeric: 2 precedes 10."""
    return sorted(set(examples["prompt"]), key=lambda name: (name.zfill(20), name))


def get_strata(examples: pd.DataFrame) -> pd.Series:
    """Return each example's stratum for sampling and folds: its prompt if any, else its label.

    Scores cannot be strata, because some occur only once.
    """
    return "prompt " + examples["prompt"] if "prompt" in examples else examples["label"]


@dataclass(frozen=True)
class ScoreScale:
    """The valid scores of one prompt: from `low` to `high` in increments of `step`."""

    low: float
    high: float
    step: float

    @classmethod
    def from_training_rows(cls, training_rows: pd.DataFrame) -> Self:
        """Infer the scale from one prompt's training rows, so that no test score influences it."""
        scores = np.unique(training_rows["label"].astype(float))
        if len(scores) < 2:
            prompt = training_rows["prompt"].iloc[0]
            raise UserError(
                f"all training texts of prompt {prompt[:40]!r} have the score "
                f"{format_score(scores[0])}: add others, or remove that prompt's rows"
            )
        low, high = float(scores[0]), float(scores[-1])
        for step_count in range(len(scores) - 1, MAX_STEP_COUNT):
            step_indices = (scores - low) / (high - low) * step_count
            # The tolerance accepts rounded means of three raters, such as 3.333333.
            if np.abs(step_indices - step_indices.round()).max() < 1e-3:
                return cls(low, high, (high - low) / step_count)
        return cls(low, high, (high - low) / MAX_STEP_COUNT)

    def normalise_scores(self, scores: ArrayLike) -> NDArray[np.float64]:
        """Map `scores` linearly, with `low` to 0 and `high` to 1."""
        return (np.asarray(scores, np.float64) - self.low) / (self.high - self.low)

    def denormalise_scores(self, normalised_scores: ArrayLike) -> NDArray[np.float64]:
        """Invert `normalise_scores` and round to the nearest step of the scale."""
        step_indices = np.round(
            np.asarray(normalised_scores, np.float64) * (self.high - self.low) / self.step
        )
        return np.round(self.low + step_indices * self.step, DECIMAL_PLACES)


def compute_quadratic_weighted_kappa(gold_scores: ArrayLike, predicted_scores: ArrayLike) -> float:
    """Compute the kappa with every step of the scale as a category, whether or not it occurs.

    Returns:
        The kappa, or NaN if `gold_scores` is constant, which makes it undefined for every model.
    """
    gold_scores, predicted_scores = (
        np.asarray(gold_scores, np.float64),
        np.asarray(predicted_scores, np.float64),
    )
    chance_disagreement = (
        gold_scores.var()
        + predicted_scores.var()
        + (gold_scores.mean() - predicted_scores.mean()) ** 2
    )
    if np.ptp(gold_scores) == 0:
        return np.nan
    return float(1 - np.square(gold_scores - predicted_scores).mean() / chance_disagreement)
