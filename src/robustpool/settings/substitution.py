"""Settings of the word-substitution attacks."""

from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field, ValidationInfo, field_validator

from robustpool.settings.attack_base import SearchAttack
from robustpool.settings.resources import (
    WORDNET,
    AuxiliaryModel,
    Lexicon,
    ModelSource,
    get_lexicon_files,
)

# Set by benchmarks/similarity_threshold.py, for the default similarity model.
TEXTFOOLER_SIMILARITY = 0.88


class Substitution(SearchAttack):
    max_words: int | None = Field(None, ge=1, description="Maximum number of words to change.")
    max_share: float | None = Field(
        None,
        gt=0,
        le=1,
        description="Maximum fraction of a text's words to change; the word count is rounded up.",
    )
    candidates: int | None = Field(
        None, ge=1, description="Maximum number of replacements tried per word."
    )
    queries: int | None = Field(None, ge=1, description="Maximum number of queries per text.")
    queries_per_word: int | None = Field(
        None,
        ge=1,
        description="Maximum number of queries per text, as a multiple of its word count.",
    )
    similarity: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Minimum cosine similarity of the 15-word window around an edit, before and "
        "after the edit.",
    )
    similarity_model: ModelSource = Field(
        "sentence-transformers/all-MiniLM-L6-v2",
        min_length=1,
        description="A sentence-transformers model with mean pooling, by name or directory.",
    )
    stop_words: list[str] | str | None = Field(
        None,
        description="Words that are never changed: a list, or a file with one word per line. "
        "Defaults to English function words and negations.",
    )

    @field_validator("stop_words", mode="before")
    @classmethod
    def _validate_stop_words(cls, value: object) -> object:
        if isinstance(value, str):
            if not Path(value).expanduser().is_file():
                raise ValueError(f"there is no file {value!r}; for no stop words, write []")
        elif isinstance(value, list):
            if any(isinstance(word, bool) or word is None for word in value):
                raise ValueError("YAML reads no, yes, on, off and null as values: quote them")
        elif value is not None:
            raise ValueError(f"expected a list of words or a file, not {value!r}")
        return value

    @property
    def entry_point(self) -> str:
        return f"robustpool.attacks.substitution.recipes:build_{self.kind}"

    @property
    def auxiliary_models(self) -> list[AuxiliaryModel]:
        return [AuxiliaryModel("similarity", self.similarity_model)] if self.similarity else []

    def get_input_files(self, data_dir: Path) -> dict[str, Path]:
        stop_words = self.stop_words
        return {"stop_words": Path(stop_words).expanduser()} if isinstance(stop_words, str) else {}

    def get_query_budget(self, word_count: int) -> float:
        length_budget = self.queries_per_word and self.queries_per_word * max(word_count, 1)
        return min(self.queries or float("inf"), length_budget or float("inf"))


class DeepWordBug(Substitution):
    max_distance: int = Field(
        30, ge=1, description="Maximum number of characters to edit in a text."
    )


class WordSwap(Substitution):
    """Replaces words by other words."""

    ranking: Literal["queries", "gradient"] = Field(
        "queries",
        description="`gradient` uses a single gradient to rank the words and shortlist their "
        "replacements.",
    )
    allow_antonyms: bool = Field(
        False, description="Accept WordNet's antonyms, as the published recipes do."
    )
    part_of_speech: bool = Field(
        False, description="Preserve the part of speech; nouns and verbs may replace each other."
    )
    strict: bool = Field(
        False,
        description="Forbid antonyms, and require an identical part of speech and inflection.",
    )

    @field_validator("strict")
    @classmethod
    def _reject_antonyms_if_strict(cls, strict: bool, info: ValidationInfo) -> bool:
        if strict and info.data.get("allow_antonyms"):
            raise ValueError("it forbids antonyms; remove allow_antonyms")
        return strict

    def get_input_files(self, data_dir: Path) -> dict[str, Path]:
        antonym_files = {} if self.allow_antonyms else {"wordnet": data_dir / WORDNET}
        return super().get_input_files(data_dir) | antonym_files


class SynonymSwap(WordSwap):
    defaults: ClassVar = {
        "pwws": {"synonyms": "wordnet"},
        "textfooler": {
            "candidates": 50,
            "part_of_speech": True,
            "similarity": TEXTFOOLER_SIMILARITY,
        },
        "hotflip": {"candidates": 50, "max_words": 2, "word_cosine": 0.8, "part_of_speech": True},
    }

    synonyms: Lexicon = Field(
        "counter_fitted",
        description="`wordnet`, `counter_fitted`, or a file of word vectors or of neighbours.",
    )
    word_cosine: float = Field(
        0.5,
        ge=0,
        le=1,
        description="Minimum cosine similarity between the vectors of a word and its replacement.",
    )

    def get_input_files(self, data_dir: Path) -> dict[str, Path]:
        return super().get_input_files(data_dir) | get_lexicon_files(self.synonyms, data_dir)


class HotFlip(SynonymSwap):
    beam: int = Field(
        10,
        ge=1,
        description="Beam width: the number of texts kept at each step, and of swaps tried on "
        "each text.",
    )

    @field_validator("ranking")
    @classmethod
    def _reject_gradient_ranking(cls, ranking: str) -> str:
        if ranking == "gradient":
            raise ValueError("hotflip's beam goes by the gradient already: remove it")
        return ranking


class BertAttack(WordSwap):
    defaults: ClassVar = {"bert_attack": {"candidates": 48, "max_share": 0.4, "similarity": 0.2}}

    masked_lm: ModelSource = Field(
        "google-bert/bert-base-uncased",
        min_length=1,
        description="The masked language model that proposes words, by name or directory.",
    )

    @field_validator("candidates")
    @classmethod
    def _require_candidate_limit(cls, candidates: int | None) -> int:
        if candidates is None:
            raise ValueError("a language model proposes every word it knows: give a number")
        return candidates

    @property
    def auxiliary_models(self) -> list[AuxiliaryModel]:
        return [*super().auxiliary_models, AuxiliaryModel("masked_lm", self.masked_lm)]
