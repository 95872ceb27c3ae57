"""Recipes of the published attacks. Their default settings are in `settings/substitution.py`."""

from collections.abc import Callable
from functools import partial

from robustpool.attacks.batching import SearchCoroutine
from robustpool.attacks.search_runner import AttackContext, Attacker
from robustpool.attacks.substitution.candidates import build_synonym_source, build_typo_source
from robustpool.attacks.substitution.constraints import (
    build_character_constraints,
    build_word_constraints,
)
from robustpool.attacks.substitution.first_order import build_gradient_ranking
from robustpool.attacks.substitution.greedy import (
    Importance,
    rank_by_deletion,
    rank_by_unknown_token,
    rank_by_weighted_saliency,
    search_greedily,
)
from robustpool.attacks.substitution.hotflip import build_beam_search
from robustpool.attacks.substitution.masked_lm import build_masked_lm_source
from robustpool.attacks.substitution.search_space import SearchSpace, Swaps, build_attacker


def build_pwws(context: AttackContext) -> Attacker:
    """Build PWWS (Ren et al., 2019)."""
    search = _build_greedy_search(context, rank_by_weighted_saliency)
    return build_attacker(
        context, build_synonym_source(context), build_word_constraints(context), search
    )


def build_textfooler(context: AttackContext) -> Attacker:
    """Build TextFooler (Jin et al., 2020)."""
    search = _build_greedy_search(context, rank_by_deletion)
    return build_attacker(
        context, build_synonym_source(context), build_word_constraints(context), search
    )


def build_bert_attack(context: AttackContext) -> Attacker:
    """Build BERT-Attack (Li et al., 2020)."""
    search = _build_greedy_search(context, rank_by_unknown_token)
    return build_attacker(
        context, build_masked_lm_source(context), build_word_constraints(context), search
    )


def build_deepwordbug(context: AttackContext) -> Attacker:
    """Build DeepWordBug (Gao et al., 2018)."""
    search = partial(search_greedily, rank=rank_by_unknown_token)
    return build_attacker(
        context, build_typo_source(context), build_character_constraints(context), search
    )


def build_hotflip(context: AttackContext) -> Attacker:
    """Build word-level HotFlip (Ebrahimi et al., 2018)."""
    search = build_beam_search(context)
    return build_attacker(
        context, build_synonym_source(context), build_word_constraints(context), search
    )


def _build_greedy_search(
    context: AttackContext, default_ranking: Callable[[SearchSpace], SearchCoroutine[Importance]]
) -> Callable[[SearchSpace], SearchCoroutine[Swaps]]:
    uses_gradient = context.settings.ranking == "gradient"
    return partial(
        search_greedily, rank=build_gradient_ranking(context) if uses_gradient else default_ranking
    )
