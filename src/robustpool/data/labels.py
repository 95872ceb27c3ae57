"""Normalisation and matching of class names, such as `Spam` and ` spam `, or `1` and `1.0`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from robustpool.data.cleaning import clean_text
from robustpool.errors import UserError

MAX_LISTED_CLASSES = 20
# Class names that YAML may have parsed as booleans.
YAML_BOOLEAN_ALIASES = {"true": ("yes", "on"), "false": ("no", "off")}


def _normalise_spelling(label: str) -> str:
    return re.sub(r"^([-+]?\d+)[.,]0+$", r"\1", unicodedata.normalize("NFC", clean_text(label)))


@lru_cache(maxsize=4096)
def make_label_key(label: str) -> str:
    """Return a comparison key that is equal for all spellings of a class."""
    return _normalise_spelling(unicodedata.normalize("NFKC", label)).casefold()


def unify_labels(labels: Sequence[str]) -> list[str]:
    """Replace each label with its class's most frequent spelling; lower case wins a tie."""
    label_counts = Counter(labels)
    spelling_counts: Counter[str] = Counter()
    for label, count in label_counts.items():
        spelling_counts[_normalise_spelling(label)] += count
    ranked_spellings = sorted(
        spelling_counts, key=lambda spelling: (spelling_counts[spelling], spelling)
    )
    spelling_by_key = {make_label_key(spelling): spelling for spelling in ranked_spellings}
    spelling_by_label = {label: spelling_by_key[make_label_key(label)] for label in label_counts}
    return [spelling_by_label[label] for label in labels]


def resolve_class_name(name: str, classes: Sequence[str]) -> str:
    """Return the element of `classes` that `name`, the setting `positive`, refers to."""
    if (matched_class := _find_matching_class(name, classes)) is None:
        raise UserError(
            f"positive is {name!r}, which is not a class: use one of {format_quoted_names(classes)}"
        )
    return matched_class


def _find_matching_class(name: str, classes: Sequence[str]) -> str | None:
    class_by_key = {make_label_key(label): label for label in classes}
    keys = (make_label_key(name), *YAML_BOOLEAN_ALIASES.get(name, ()))
    return next((class_by_key[key] for key in keys if key in class_by_key), None)


def format_quoted_names(classes: Sequence[str]) -> str:
    """Format up to `MAX_LISTED_CLASSES` quoted names for a message."""
    ellipsis = ", ..." if len(classes) > MAX_LISTED_CLASSES else ""
    return ", ".join(repr(label[:40]) for label in classes[:MAX_LISTED_CLASSES]) + ellipsis


def resolve_output_classes(
    output_names: Sequence[str],
    configured_classes: Sequence[str] | None,
    corpus_classes: Sequence[str] | None,
    labels: Sequence[str],
) -> list[str]:
    """Map the outputs of an already trained classifier to the data's classes.

    Args:
        output_names: The classifier's own name for each output.
        configured_classes: The setting `classes`, which overrides `output_names`.
        corpus_classes: A known corpus's class order. It is used only if the outputs have the
            default names `LABEL_<index>`, since a wrong guess would silently swap classes.
        labels: The data's class names.

    Returns:
        The class of each output, spelt as in `labels` if it occurs there.
    """
    index_names = [str(index) for index in range(len(output_names))]
    candidates = [configured_classes or output_names]
    if list(output_names) == [f"LABEL_{name}" for name in index_names] and len(labels) == len(
        index_names
    ):
        candidates += [] if configured_classes else [corpus_classes or index_names]
    for names in candidates:
        matched_classes = [_find_matching_class(name, labels) or name for name in names]
        if len(set(matched_classes)) == len(matched_classes) == len(output_names) and set(
            labels
        ) <= set(matched_classes):
            return matched_classes
    cause = (
        f"`classes` is {format_quoted_names(configured_classes)}"
        if configured_classes
        else f"the outputs are {format_quoted_names(output_names)}"
    )
    raise UserError(
        f"{cause}, but the data's classes are {format_quoted_names(labels)}: under `classes`, name "
        f"the class of each of the classifier's {len(output_names)} outputs, in their order"
    )
