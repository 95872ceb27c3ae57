"""Inference with an exported model: the classes that `robustpool.load` returns."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

from robustpool.data.cleaning import prepare_text
from robustpool.data.labels import format_quoted_names, make_label_key
from robustpool.data.scores import ScoreScale
from robustpool.errors import UserError
from robustpool.export.manifest import (
    EXTRA_STATE_FILENAME,
    HEAD_FILENAME,
    Manifest,
    get_prompt_directory_name,
    make_damaged_export_error,
)
from robustpool.files import compute_sha256
from robustpool.model.classifier import Classifier
from robustpool.model.device import Device, increase_trim_threshold
from robustpool.model.encoder import Encoder
from robustpool.model.monotone import MonotoneClassifier
from robustpool.model.packing import TokenIds
from robustpool.model.prediction import TEXT_BATCH_SIZE, decide_labels, predict_in_batches
from robustpool.model.random_inference import predict_with_text_seeds
from robustpool.model.scorers import predict_scores
from robustpool.model.threshold import Threshold
from robustpool.model.windows import WindowSplitter
from robustpool.settings.defenses import KINDS, Monotone
from robustpool.text.tokenizer import TextTokenizer
from robustpool.text.whole_text import is_within_character_limit

# A message, or both texts of a sentence pair.
TextInput = str | tuple[str, str]
MAX_BATCH_CHARACTERS = 8_000_000


class Certificate(NamedTuple):
    """A label, and whether it provably stays the positive class under each threat."""

    label: str
    certified_append: bool
    certified_prepend: bool
    certified_insert: bool


class SwapCertificate(NamedTuple):
    """A label, and whether it stays when one word, or any, is swapped for a synonym."""

    label: str
    certified_one_swap: bool
    certified_all_swaps: bool


# RSMI computes gradients, which a caller's `torch.inference_mode` would forbid.
@torch.inference_mode(False)
def load_exported_model(
    directory: str | PathLike[str],
    device: str,
    seed: int | None = None,
    long_text: str | None = None,
) -> "ExportedClassifier | ExportedScorer":
    """Load the export in `directory`. See `robustpool.load` for the parameters."""
    if device not in ("auto", "cpu", "cuda"):
        raise UserError(f"device must be auto, cpu or cuda, not {device!r}")
    directory = Path(directory).expanduser()
    manifest = Manifest.from_directory(directory)
    if long_text is not None:
        _override_long_text(manifest, long_text)
    increase_trim_threshold()
    with _report_damaged_export(directory):
        if manifest.prompts:
            return ExportedScorer(directory, manifest, device)
        return ExportedClassifier(directory, manifest, device, seed)


def _override_long_text(manifest: Manifest, long_text: str) -> None:
    if long_text not in ("windows", "truncate"):
        raise UserError(f"long_text must be windows or truncate, not {long_text!r}")
    if manifest.segmenting:
        raise UserError("a monotone filter reads all of a text by its segments: remove long_text")
    if long_text == "windows" and not manifest.threshold:
        raise UserError("long_text: windows needs a model with a positive class")
    manifest.preprocessing = manifest.preprocessing.model_copy(update={"long_text": long_text})


def _find_secret_seed(directory: Path, manifest: Manifest) -> int:
    """Return `manifest.seed`. Format 3 has none, and uses the equally secret head checksum."""
    return int(manifest.seed or compute_sha256(directory / HEAD_FILENAME), 16)


@contextmanager
def _report_damaged_export(directory: Path) -> Iterator[None]:
    """Convert unexpected exceptions to a `UserError` that reports `directory` as damaged."""
    try:
        yield
    except UserError:
        raise
    # The tokenizers library raises plain `Exception`.
    except Exception as error:
        raise make_damaged_export_error(directory, error) from error


class _ExportedModel:
    """Preprocessing and weight loading shared by exported classifiers and scorers."""

    def __init__(self, directory: Path, manifest: Manifest, device: str) -> None:
        self.manifest = manifest
        self._directory, self._device = directory, device
        self._tokenizer = TextTokenizer(directory, manifest.preprocessing.max_length)
        self.reads_whole_text = False

    def is_truncated(self, texts: Iterable[TextInput]) -> list[bool]:
        """For each text, whether the model reads only its first `max_length` tokens."""
        return [
            bool(flag) for table in self._tokenize_batches(texts) for flag in table["truncated"]
        ]

    def _load_classifier(self, directory: Path, output_count: int) -> Classifier:
        encoder = Encoder(directory)
        pooling, threshold = self.manifest.pooling, self.manifest.threshold
        # A threshold is valid only in float32, the precision used for its calibration.
        device = Device.from_name(
            self._device, encoder.hidden_size, None, float32=threshold is not None
        )
        model: Classifier
        if (segmenting := self.manifest.segmenting) and threshold:
            settings = Monotone(kind="monotone", **segmenting.model_dump(exclude={"bias"}))
            positive_index = self.manifest.labels.index(threshold.positive)
            model = MonotoneClassifier(encoder, pooling, device, settings, positive_index)
            model.bias.fill_(segmenting.bias)
        elif defense_settings := self.manifest.defense:
            defense = KINDS[defense_settings["kind"]].model_validate(defense_settings)
            max_length, classifier_class = (
                self._tokenizer.max_length,
                resolve_name(str(defense.classifier)),
            )
            model = classifier_class(encoder, pooling, output_count, device, defense, max_length)
        else:
            model = Classifier(encoder, pooling, output_count, device)
        if (directory / EXTRA_STATE_FILENAME).exists():
            model.load_additional_state(load_file(directory / EXTRA_STATE_FILENAME))
        model.head.load_state_dict(load_file(directory / HEAD_FILENAME))
        return model

    def _tokenize_batches(self, texts: Iterable[TextInput]) -> Iterator[pd.DataFrame]:
        """Yield the tokenizer's table for each batch of preprocessed `texts`."""
        for batch in iter_batches(
            map(self._preprocess_text, _reject_single_string(texts, "texts")), len
        ):
            yield self._tokenizer.tokenize_texts(batch)

    def _preprocess_text(self, text: TextInput) -> str:
        preprocessing = self.manifest.preprocessing
        match text, bool(preprocessing.pair):
            case str(first), False:
                second = None
            case [str(first), str(second)], True:
                pass
            case _:
                expected = "a pair of strings" if preprocessing.pair else "a string"
                raise TypeError(f"this model takes {expected} for each text, not {text!r:.60}")
        return prepare_text(
            first, second, ascii_only=preprocessing.ascii_only, strip_html=preprocessing.strip_html
        )


class ExportedClassifier(_ExportedModel):
    """An exported classifier.

    Attributes:
        labels: The class names, in the order of the probability columns.
        threats: The threat models that the classifier can certify against; may be empty.
        reads_whole_text: Whether long texts are read in full instead of being truncated.
        manifest: The contents of `robustpool.json`.
    """

    def __init__(self, directory: Path, manifest: Manifest, device: str, seed: int | None) -> None:
        super().__init__(directory, manifest, device)
        self.labels = manifest.labels
        self._seed = _find_secret_seed(directory, manifest) if seed is None else seed
        self._model = self._load_classifier(directory, len(self.labels))
        self.threats = self._model.threats
        self._threshold = None
        if threshold := manifest.threshold:
            self._threshold = Threshold(
                self.labels.index(threshold.positive),
                threshold.log_odds,
                threshold.target_false_positive_rate,
                threshold.validation_negatives,
                threshold.validation_flagged,
            )
            if manifest.preprocessing.long_text == "windows" and not manifest.segmenting:
                self._model.windows = WindowSplitter(self._tokenizer, self._threshold.positive)
        self.reads_whole_text = self._model.reads_whole_text
        if self.reads_whole_text:
            self._tokenizer = self._model.load_tokenizer(directory, None)

    def predict(
        self, texts: Iterable[TextInput], *, certificates: bool = False
    ) -> list[str] | list[Certificate | SwapCertificate]:
        """Predict a label for each text. The positive class requires a score above the threshold.

        Args:
            texts: Strings, or pairs of strings for a sentence-pair model.
            certificates: Whether to certify the predictions; monotone and SAFER models only.

        Returns:
            Label names. With `certificates`, a `Certificate` (monotone) or `SwapCertificate`
            (SAFER) per text.
        """
        if not certificates:
            return self.classify(texts)[0]
        if not self.threats:
            raise UserError("only a model with `defense: monotone` or `safer` gives certificates")
        labels, _, certified, _ = self.examine(texts)
        certificate_class = Certificate if self.manifest.segmenting else SwapCertificate
        return [
            certificate_class(label, *row) for label, row in zip(labels, certified, strict=True)
        ]

    def predict_proba(self, texts: Iterable[TextInput]) -> NDArray[np.float64]:
        """Return probabilities of shape (texts, labels). The threshold does not affect them."""
        return self.classify(texts)[1]

    def classify(self, texts: Iterable[TextInput]) -> tuple[list[str], NDArray[np.float64]]:
        """Return the results of `predict` and `predict_proba` from one pass."""
        return self.examine(texts, certify=False)[:2]

    def can_read(self, text: TextInput) -> bool:
        """Return whether `text` is within the length limit. A model that truncates has none."""
        parts = [text] if isinstance(text, str) else text
        if not self.reads_whole_text or all(map(is_within_character_limit, parts)):
            return True
        return all(map(is_within_character_limit, self._preprocess_text(text).split("\n")))

    @torch.inference_mode(False)
    def examine(
        self, texts: Iterable[TextInput], *, certify: bool = True
    ) -> tuple[list[str], NDArray[np.float64], list[list[bool]], list[bool]]:
        """Classify `texts`, and report certification and truncation.

        Args:
            texts: Strings, or pairs of strings for a sentence-pair model.
            certify: Whether to compute certificates. If False, each text's list of flags is empty.

        Returns:
            Four sequences with one entry per text: the label, the probabilities, one certification
            flag for each of `threats`, and whether the text was truncated.
        """
        model, threats = self._model, self.threats if certify else ()

        def run_model(inputs: list[TokenIds]) -> dict[str, torch.Tensor]:
            if threats:
                return model.certify_texts(inputs, self._threshold)
            return {"clean": model.compute_logits(inputs)}

        predict_batch = (
            partial(predict_with_text_seeds, run_model, self._seed)
            if model.is_random
            else run_model
        )
        batch_outputs, truncated = [], []
        for table in self._tokenize_batches(texts):
            batch_outputs.append(predict_in_batches(model, table["input_ids"], predict_batch))
            truncated += table["truncated"].tolist()
        logits = torch.cat(
            [torch.empty(0, len(self.labels)), *(output["clean"] for output in batch_outputs)]
        )
        certified = np.zeros((len(logits), len(threats)), bool)
        for column, threat in enumerate(threats if batch_outputs else ()):
            certified[:, column] = torch.cat([output[threat] for output in batch_outputs]).numpy()
        labels = decide_labels(logits, self.labels, self._threshold)
        return labels, logits.double().softmax(1).numpy(), certified.tolist(), truncated


class ExportedScorer(_ExportedModel):
    """An exported scoring model, with one lazily loaded model for each of `prompts`."""

    def __init__(self, directory: Path, manifest: Manifest, device: str) -> None:
        super().__init__(directory, manifest, device)
        self.prompts = [prompt.name for prompt in manifest.prompts]
        self._models: dict[int, Classifier] = {}

    def predict(
        self, texts: Iterable[TextInput], prompts: Iterable[str | int] | None = None
    ) -> list[float]:
        """Predict a score for each text. With several prompts, `prompts` must name each text's."""
        text_series = pd.Series(list(_reject_single_string(texts, "texts")), dtype=object)
        scores = np.empty(len(text_series))
        for prompt_index, prompt_texts in text_series.groupby(
            np.array(self._get_prompt_indices(prompts, len(text_series)), int)
        ):
            if prompt_index not in self._models:
                with _report_damaged_export(self._directory):
                    self._models[prompt_index] = self._load_classifier(
                        self._directory / get_prompt_directory_name(prompt_index), 1
                    )
            scale = ScoreScale(**self.manifest.prompts[prompt_index].model_dump(exclude={"name"}))
            batches = (table["input_ids"] for table in self._tokenize_batches(prompt_texts))
            batch_scores = [
                predict_scores(self._models[prompt_index], input_ids, scale)
                for input_ids in batches
            ]
            scores[prompt_texts.index] = np.concatenate(batch_scores)
        return list(scores.tolist())

    def _get_prompt_indices(
        self, prompts: Iterable[str | int] | None, text_count: int
    ) -> list[int]:
        if prompts is None and len(self.prompts) == 1:
            return [0] * text_count
        names = [] if prompts is None else list(map(str, _reject_single_string(prompts, "prompts")))
        index_by_key = {make_label_key(name): index for index, name in enumerate(self.prompts)}
        if len(names) != text_count:
            raise UserError(
                f"give each text's prompt, as one of {format_quoted_names(self.prompts)}"
            )
        if unknown_names := [name for name in names if make_label_key(name) not in index_by_key]:
            raise UserError(
                f"there is no model for the prompt {unknown_names[0][:40]!r}, "
                f"only for {format_quoted_names(self.prompts)}"
            )
        return [index_by_key[make_label_key(name)] for name in names]


def iter_batches[T](items: Iterable[T], count_characters: Callable[[T], int]) -> Iterator[list[T]]:
    """Yield batches of `items`, limited both in size and in total character count."""
    batch, character_count = [], 0
    try:
        for item in items:
            batch.append(item)
            character_count += count_characters(item)
            if len(batch) == TEXT_BATCH_SIZE or character_count > MAX_BATCH_CHARACTERS:
                yield batch
                batch, character_count = [], 0
    except UserError:
        # Yield the items read before the invalid one, so that they still get predictions.
        yield from filter(None, [batch])
        raise
    yield from filter(None, [batch])


def _reject_single_string[T](values: Iterable[T], parameter_name: str) -> Iterable[T]:
    """Return `values`, unless it is a single string, which would be iterated by character."""
    if isinstance(values, str | bytes):
        raise TypeError(f"expected several {parameter_name}; put a single one in a list")
    return values
