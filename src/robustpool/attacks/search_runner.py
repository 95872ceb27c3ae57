"""`AttackContext`, and the runner that applies a search attack to a sample of test texts."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from robustpool.attacks.batching import SearchCoroutine, run_searches
from robustpool.attacks.query_session import QuerySession
from robustpool.attacks.victim import Victim
from robustpool.model.device import Device
from robustpool.seeding import derive_seed
from robustpool.settings.attack_base import SearchAttack
from robustpool.text.edits import Edit, apply_edits
from robustpool.text.words import find_word_spans

SEARCH_RESULT_SCHEMA = pa.schema(
    {
        "fold": pa.int64(),
        "id": pa.int64(),
        "outcome": pa.string(),
        "prediction": pa.string(),
        "queries": pa.int64(),
        "words": pa.int64(),
        "edits": pa.list_(pa.struct({"start": pa.int64(), "end": pa.int64(), "new": pa.string()})),
        "adversarial_text": pa.string(),
        **dict.fromkeys(
            ("saturated", "random", "zero_gradient", "exhausted", "no_candidates"), pa.bool_()
        ),
    }
)

# Limit on queries times windows for one text. Both grow with the text's length, so an unlimited
# search would take quadratic time. The value is about TextFooler's maximum query count on a text
# truncated to 512 tokens.
MAX_WINDOW_QUERIES = 20_000

# Searches one correctly classified text, and returns its best edits, sorted by offset, whether or
# not they succeed. Success is recorded by `QuerySession.confirm_success`.
Attacker = Callable[[QuerySession], SearchCoroutine[Sequence[Edit]]]


@dataclass(frozen=True)
class AttackContext:
    """The argument of an attack recipe: everything that is shared by the texts of one run.

    A recipe is called once per run, and returns an `Attacker` that is called once per text.
    Attackers run interleaved, so per-text state belongs in the attacker's local variables.

    Attributes:
        settings: The attack's validated config entry, an instance of its settings class.
        victim: The model under attack.
        device: The victim's device, also used for auxiliary models.
        files: Paths of lexicons, word lists and auxiliary models, by role (such as "wordnet").
        train_rows: The run's training rows, with the columns `text`, `input_ids` and `gold` (the
            class index). May be empty.
        ascii_only: Whether the study's text cleaning keeps only ASCII characters.
        seed: The run's seed. Use `create_rng` for per-text random numbers.
    """

    settings: Any
    victim: Victim
    device: Device
    files: Mapping[str, Path]
    train_rows: pd.DataFrame
    ascii_only: bool
    seed: int

    @property
    def max_concurrent_searches(self) -> int:
        """Number of interleaved searches: enough to fill batches, yet few to redo on a crash."""
        # Each text in a beam holds a gradient of the size of its embeddings.
        memory_limit = 512 // getattr(self.settings, "beam", 1)
        return max(min(self.device.micro_batch_tokens // 64, memory_limit), 16)

    def is_valid_word(self, word: str) -> bool:
        """Return whether `word` is a single word that the study's cleaning leaves unchanged."""
        return word.isprintable() and " " not in word and (word.isascii() or not self.ascii_only)

    def create_rng(self, purpose: str, text: str, *extra_keys: int) -> np.random.Generator:
        """Return a random generator for `text`, independent of other texts and their order.

        Args:
            purpose: Label that separates this random stream from others for the same text.
            text: The text under attack.
            *extra_keys: Further seed components, such as a word index.
        """
        checksum = zlib.crc32(text.encode())
        return np.random.default_rng(derive_seed(purpose, self.seed, checksum, *extra_keys))


def get_draw_count(attack: SearchAttack) -> int | None:
    """Return the `draws` argument of `Victim`: None if the attack ignores inference noise."""
    return attack.draws if attack.noise == "aware" else None


def sample_rows(rows: pd.DataFrame, row_count: int, order: str, sample_seed: int) -> pd.DataFrame:
    """Return the first `row_count` rows in an order that depends only on their IDs.

    All models and attacks therefore share the sample, and a smaller sample is a subset of a larger
    one.

    Args:
        rows: Rows indexed by example ID.
        row_count: Maximum number of rows to return.
        order: "file" for ascending IDs, or "random".
        sample_seed: Seed of the random order.
    """
    if order == "file":
        return rows.sort_index().head(row_count)
    rng = np.random.default_rng(derive_seed("attack sample", sample_seed))
    sort_keys = rng.random(rows.index.to_numpy().max(initial=0) + 1)[rows.index]
    return rows.iloc[np.argsort(sort_keys, kind="stable")[:row_count]]


def _compute_budget(context: AttackContext, text: str, word_count: int) -> float:
    budget: float = context.settings.get_query_budget(word_count)
    window_count = context.victim.count_windows(
        context.victim.retokenizer.encode_input(text, by_chunk=False)
    )
    if window_count > 1 and context.settings.writes_text:
        return min(budget, max(MAX_WINDOW_QUERIES // window_count, 2))
    return budget


def search_rows(
    context: AttackContext, attacker: Attacker, rows: pd.DataFrame, labels: Sequence[str]
) -> Iterator[dict[str, Any]]:
    """Run `attacker` on each correctly classified row, and yield results in completion order.

    Rows with the same text and gold class are searched once.

    Args:
        context: The context from which `attacker` was built.
        attacker: The search to run on each text.
        rows: Rows indexed by example ID, with the columns `text` and `gold`.
        labels: Class names by class index.

    Yields:
        One record of `SEARCH_RESULT_SCHEMA` per row, without `fold`.
    """

    def search_text(
        text: str, gold: int, example_ids: list[int]
    ) -> SearchCoroutine[list[dict[str, Any]]]:
        word_count = len(find_word_spans(text))
        session = QuerySession(
            context.victim, text, gold, _compute_budget(context, text, word_count)
        )
        is_correct = yield from session.query_clean_text()
        edits = (yield from attacker(session)) if is_correct else []
        is_success = session.adversarial_class is not None
        predicted_class = (
            session.clean_logits.argmax()
            if session.adversarial_class is None
            else session.adversarial_class
        )
        row = {
            "outcome": "success" if is_success else "fail" if is_correct else "skipped",
            "prediction": labels[int(predicted_class)],
            "queries": session.query_count,
            "words": word_count,
            "edits": [edit._asdict() for edit in edits],
            "adversarial_text": apply_edits(text, edits) if context.settings.writes_text else None,
            "saturated": session.is_saturated,
            "random": context.victim.is_random,
            "zero_gradient": session.has_zero_gradient,
            "no_candidates": session.has_no_candidates,
            "exhausted": session.is_exhausted and not is_success,
        }
        return [{"id": example_id, **row} for example_id in example_ids]

    ids_by_example: dict[tuple[str, int], list[int]] = {}
    for example_id, text, gold in zip(rows.index, rows["text"], rows["gold"], strict=True):
        ids_by_example.setdefault((text, int(gold)), []).append(int(example_id))
    searches = (
        search_text(text, gold, example_ids) for (text, gold), example_ids in ids_by_example.items()
    )
    for result_rows in run_searches(searches, context.max_concurrent_searches):
        yield from result_rows
