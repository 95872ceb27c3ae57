"""One-sentence descriptions of attacks and their settings."""

from collections.abc import Iterator

from robustpool.settings.attack_base import Attack, SearchAttack
from robustpool.settings.attacks import AdaptiveInjection, AdvGlue, EmbeddingPgd
from robustpool.settings.magic_words import MagicWords
from robustpool.settings.substitution import Substitution, SynonymSwap, WordSwap

RECIPE_TITLES = {
    "pwws": "PWWS",
    "textfooler": "TextFooler",
    "bert_attack": "BERT-Attack",
    "deepwordbug": "DeepWordBug",
    "hotflip": "HotFlip",
}
POSITION_DESCRIPTIONS = {
    "start": "at the start",
    "end": "at the end",
    "scattered": "scattered",
    "single": "in any one place",
    "any": "in any places",
}


def describe_attack(attack: Attack, synonym_filename: str | None) -> str:
    """Describe `attack` in one sentence, without the final period.

    Args:
        attack: The attack's settings.
        synonym_filename: The file that its synonyms come from; None for WordNet.
    """
    ignores_noise = isinstance(attack, SearchAttack) and attack.noise == "ignored"
    noise_note = "; it takes no account of random inference" if ignores_noise else ""
    return _describe_method(attack, synonym_filename) + noise_note


def _describe_method(attack: Attack, synonym_filename: str | None) -> str:
    match attack:
        case MagicWords():
            source = "the weights of" if attack.selection == "weights" else "PGD on"
            preposition = "in" if attack.position == "scattered" else "of"
            whole_message = "the whole message, before truncation"
            return (
                f"up to {attack.budget} words chosen by {source} a linear model, "
                f"{POSITION_DESCRIPTIONS[attack.position]} {preposition} "
                f"{'what the model reads' if attack.keep_visible else whole_message}"
            )
        case AdaptiveInjection():
            mode_description = f"for each text in up to {attack.queries:,} queries"
            mode_description = (
                mode_description if attack.mode == "message" else "once, on training texts"
            )
            return (
                f"up to {attack.budget} words {POSITION_DESCRIPTIONS[attack.position]}, chosen "
                f"against the model itself {mode_description}; scored by {attack.score}"
            )
        case Substitution():
            constraints = ", ".join(_describe_constraints(attack, synonym_filename))
            return f"{constraints}; scored by {attack.score}"
        case EmbeddingPgd():
            return (
                f"{attack.steps} steps of targeted PGD within {attack.epsilon:g} of each embedding "
                f"value{', with the feature-level attack' if attack.features else ''}; "
                f"scored by {attack.score}"
            )
        case AdvGlue():
            return "AdvGLUE's development set, which was not made against these models"
    return (type(attack).__doc__ or attack.kind).rstrip(".")


def _describe_constraints(attack: Substitution, synonym_filename: str | None) -> Iterator[str]:
    yield RECIPE_TITLES.get(attack.kind, attack.kind)
    if isinstance(attack, WordSwap) and attack.ranking == "gradient":
        yield "words ranked by gradient"
    if isinstance(attack, SynonymSwap):
        yield f"synonyms from {synonym_filename or 'WordNet'}"
        if synonym_filename and ".json" in synonym_filename.lower():
            yield "a table with few neighbours per word and so weaker than word vectors"
        elif synonym_filename:
            yield f"word cosine of at least {attack.word_cosine:g}"
    for value, template in (
        (attack.candidates, "up to {} candidates per word"),
        (attack.max_words, "up to {} words changed"),
        (attack.max_share, "up to {:.0%} of the words changed"),
        (attack.queries, "up to {:,} queries"),
        (attack.queries_per_word, "up to {} queries per word"),
        (attack.similarity, "sentence similarity of at least {}"),
    ):
        if value:
            yield template.format(value)
    if isinstance(attack, WordSwap):
        yield "antonyms allowed" if attack.allow_antonyms else "no antonyms"
        if attack.strict or attack.part_of_speech:
            yield f"the same part of speech{' and inflection' if attack.strict else ''}"
