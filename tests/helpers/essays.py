"""A synthetic essay scoring corpus."""

import random

import pandas as pd

from helpers.project import UNESCAPED_TEXT
from helpers.synthetic_data import COMMON_WORDS, HAM_WORDS

# For each prompt: the keyword whose count determines the score, and the five possible scores.
ESSAY_PROMPTS = {
    "=letter": (HAM_WORDS[0], [0, 1, 2, 3, 4]),
    "10": (HAM_WORDS[1], [10, 12.5, 15, 17.5, 20]),
}


def generate_essays():
    """Return 150 essays per prompt, in the columns Essay, Grade and Task."""
    rng, rows = random.Random(0), []
    for prompt, (keyword, scores) in ESSAY_PROMPTS.items():
        for index in range(150):
            keyword_count = 3 * (index % 5)
            words = [keyword] * keyword_count + rng.choices(COMMON_WORDS, k=16 - keyword_count)
            rng.shuffle(words)
            rows.append((" ".join([*words, UNESCAPED_TEXT]), scores[index % 5], prompt))
    return pd.DataFrame(rows, columns=["Essay", "Grade", "Task"])
