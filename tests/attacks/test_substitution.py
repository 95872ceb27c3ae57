"""Substitution attacks: candidates, constraints, search, and bugs reported for other tools."""

import json
import math
import operator

import pytest
import torch
from transformers import AutoModel, AutoModelForMaskedLM, AutoTokenizer

from helpers.attacks import (
    SHORT_MESSAGES,
    TEXT_ATTACKS,
    load_victim,
    predict_with_transformers,
    run_attack,
)
from helpers.models import tokenize_texts
from helpers.synthetic_data import generate_messages
from robustpool.attacks.substitution import masked_lm
from robustpool.attacks.substitution.similarity import SentenceEncoder
from robustpool.settings.resources import WORDNET
from robustpool.text.tagging import tag_word_in_context
from robustpool.text.wordnet import WordNet

SUBSTITUTION_ATTACKS = {
    kind: settings for kind, settings in TEXT_ATTACKS.items() if kind != "adaptive_injection"
}
NO_CONSTRAINTS = {"similarity": None, "part_of_speech": False}


@pytest.fixture
def run_textfooler(attack_assets_directory, tmp_path):
    """A function that attacks one spam text with a synonym table, and returns its result row."""

    def attack_text(synonyms, text, **settings):
        # Synonym files are cached by path, so each call writes a new one.
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        path.write_text(json.dumps(synonyms))
        options = NO_CONSTRAINTS | {"synonyms": str(path)} | settings
        return run_attack(attack_assets_directory, "textfooler", [(text, "spam")], **options).iloc[
            0
        ]

    return attack_text


def get_replacements(result):
    """Return `(old word, new word)` for each edit of a result row."""
    return [(result["text"][edit["start"] : edit["end"]], edit["new"]) for edit in result["edits"]]


def compute_levenshtein_distance(first, second):
    row = list(range(len(second) + 1))
    for i, first_character in enumerate(first, 1):
        previous_row, row = row, [i]
        for j, second_character in enumerate(second, 1):
            substitution_cost = previous_row[j - 1] + (first_character != second_character)
            row.append(min(previous_row[j] + 1, row[-1] + 1, substitution_cost))
    return row[-1]


def test_bert_attack_uses_one_masked_lm_pass_for_multi_token_word(
    attack_assets_directory, monkeypatch
):
    recorded_requests, propose_words = [], masked_lm._MaskedLm._predict_words

    def record_requests(language_model, requests):
        recorded_requests.extend(requests)
        return propose_words(language_model, requests)

    monkeypatch.setattr(masked_lm._MaskedLm, "_predict_words", record_requests)
    rows = [("cash floccinaucinihilipilification", label) for label in ("ham", "spam")]
    results = run_attack(attack_assets_directory, "bert_attack", rows, stop_words=["cash"])
    assert len(recorded_requests) == 1
    assert 2 < results["queries"].max() <= 2 + 48


@pytest.mark.parametrize("kind", TEXT_ATTACKS)
def test_texts_with_one_word_no_words_or_no_candidates(attack_assets_directory, kind):
    texts = ["cash", "", "!!!", "the", "zzz", "免费", "cash\n", "\n"]
    rows = [(text, label) for text in texts for label in ("ham", "spam")]
    results = run_attack(attack_assets_directory, kind, rows, **TEXT_ATTACKS[kind])
    assert (results["outcome"] == "skipped").sum() == len(texts)
    # Only these attacks depend on a lexicon, in which "cash" is the only word of `texts`.
    if kind in ("pwws", "textfooler", "hotflip"):
        unlisted = results[~results["text"].str.contains("cash")]
        assert unlisted["adversarial_text"].tolist() == unlisted["text"].tolist()
        assert "success" not in set(unlisted["outcome"])
        assert unlisted.loc[unlisted["outcome"] == "fail", "no_candidates"].all()
        assert not results.loc[results["text"] == "cash", "no_candidates"].any()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (">>>> cash >>>>>>cash>>", ">>>> lunch >>>>>>lunch>>"),
        ("cashew cash encash", "cashew lunch encash"),
        ("Cash! CASH", "Lunch! LUNCH"),
    ],
)
def test_only_whole_words_are_replaced_and_case_is_preserved(
    attack_assets_directory, run_textfooler, text, expected
):
    # With a constant "spam" prediction, the search applies every swap that reduces the margin.
    model = load_victim(attack_assets_directory)
    model.head.bias.data[1] += 100
    assert run_textfooler({"cash": ["lunch"]}, text, model=model)["adversarial_text"] == expected


def test_underscore_synonyms_are_dropped_from_wordnet_but_kept_from_tables(
    attack_assets_directory, run_textfooler
):
    assert WordNet(attack_assets_directory / WORDNET).get_synonyms("free") == ["gratis"]
    synonyms = {"cash": ["lunch_agenda"], "prize": ["thanks_review"]}
    result = run_textfooler(synonyms, "cash prize")
    assert result["edits"]
    assert set(get_replacements(result)) <= {(old, new) for old, (new,) in synonyms.items()}


@pytest.mark.parametrize("kind", TEXT_ATTACKS)
def test_pair_separator_is_never_edited(attack_assets_directory, kind):
    rows = [(f"{text} [SEP]\n{text}", label) for text, label in SHORT_MESSAGES]
    results = run_attack(attack_assets_directory, kind, rows, **TEXT_ATTACKS[kind])
    inputs = tokenize_texts(attack_assets_directory / "classifier", results["adversarial_text"])
    separator_id = 2
    assert {(ids == separator_id).sum() for ids in inputs} == {2}
    edited_texts = {
        "second" if edit["start"] > result.text.index("\n") else "first"
        for result in results.itertuples()
        for edit in result.edits
    }
    assert edited_texts == ({"second"} if kind == "adaptive_injection" else {"first", "second"})


@pytest.mark.parametrize("kind", SUBSTITUTION_ATTACKS)
@pytest.mark.parametrize("queries", [1, 2, 5, 12])
def test_query_budget_below_word_count_leaves_queries_for_edits(
    attack_assets_directory, kind, queries
):
    text = "cash prize winner bonus claim offer credit click urgent " * 3
    (clean_ids,) = tokenize_texts(attack_assets_directory / "classifier", [text])

    def compute_logits(inputs):
        """Every changed token reduces the margin, and no edit changes the prediction."""
        return torch.tensor(
            [[0.0, 100 + sum(map(operator.eq, ids, clean_ids))] for ids in inputs]
        ).float()

    model = load_victim(attack_assets_directory)
    model.compute_logits = compute_logits
    settings = SUBSTITUTION_ATTACKS[kind] | {"queries": queries}
    result = run_attack(attack_assets_directory, kind, [(text, "spam")], model, **settings).iloc[0]
    assert (result["outcome"], result["queries"], result["exhausted"]) == ("fail", queries, True)
    # An edit takes one query for the clean text and one for the candidate; HotFlip also needs one
    # for the gradient.
    min_queries = 3 if kind == "hotflip" else 2
    assert bool(result["edits"]) == (queries >= min_queries)


def test_antonyms_are_excluded_by_default(run_textfooler):
    synonyms, text = {"free": ["attached"]}, "free free"
    assert run_textfooler(synonyms, text, allow_antonyms=True)["outcome"] == "success"
    assert run_textfooler(synonyms, text)["adversarial_text"] == text


def test_strict_mode_requires_same_inflection(run_textfooler):
    assert tag_word_in_context(["we", "will"], "report", []) == "VB"
    assert tag_word_in_context(["the"], "report", []) == "NN"
    # Each synonym, and whether it is a candidate under `part_of_speech` and under `strict`.
    for synonym, *is_allowed in (
        ("agenda", True, True),
        ("thanks", True, False),
        ("about", False, False),
    ):
        for constraint, is_candidate in zip(("part_of_speech", "strict"), is_allowed, strict=True):
            result = run_textfooler({"prize": [synonym]}, "the prize", **{constraint: True})
            assert result["queries"] == (3 if is_candidate else 2)


@pytest.mark.parametrize("kind", SUBSTITUTION_ATTACKS)
def test_edit_limits_search_width_and_stop_words_are_enforced(
    attack_assets_directory, kind, tmp_path
):
    stop_words_path = tmp_path / "stop.txt"
    stop_words_path.write_text("\ufeffCASH\r\n\r\nlunch\r\n")
    rows, beam = generate_messages(12, seed=3), 2
    settings = SUBSTITUTION_ATTACKS[kind] | {"max_share": 0.1, "max_words": 2, "candidates": 1}
    if kind == "hotflip":
        settings["beam"] = beam
    results = run_attack(
        attack_assets_directory, kind, rows, **settings, stop_words=str(stop_words_path)
    )
    edit_counts = results["edits"].map(len)
    max_edits = results["words"].map(lambda word_count: min(math.ceil(word_count / 10), 2))
    assert (edit_counts <= max_edits).all()
    assert edit_counts.max() == 2
    replaced_words = {
        old for _, result in results.iterrows() for old, _ in get_replacements(result)
    }
    assert not replaced_words & {"cash", "lunch"}
    if kind == "hotflip":
        # Expanding a text costs one gradient and `beam` candidates. The first step expands one
        # text, and each later step at most `beam` texts.
        max_queries = 1 + (1 + beam) * (1 + beam * (max_edits - 1))
    else:
        # Per word: at most two queries to rank it, and one for its candidate.
        max_queries = 1 + 3 * results["words"]
    assert (results["queries"] <= max_queries).all()


def test_deepwordbug_respects_max_distance(attack_assets_directory):
    rows = generate_messages(12, seed=3)
    results = run_attack(attack_assets_directory, "deepwordbug", rows, max_distance=3)
    assert max(map(compute_levenshtein_distance, results["text"], results["adversarial_text"])) == 3


def test_candidates_that_cleaning_would_change_are_not_queried(run_textfooler):
    synonyms = {"cash": ["lunché", "two words", "tab\t", ""]}
    assert run_textfooler(synonyms, "cash")["queries"] == 3
    assert run_textfooler(synonyms, "cash", ascii_only=True)["queries"] == 2


def test_similarity_is_cosine_of_mean_states_and_is_enforced(attack_assets_directory):
    model_directory = attack_assets_directory / "similarity"
    texts = [text for text, _ in SHORT_MESSAGES[:4]]
    reference = AutoModel.from_pretrained(model_directory)
    tokenizer = AutoTokenizer.from_pretrained(model_directory)
    mean_states = [
        reference(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0)
        for text in texts
    ]
    expected = torch.nn.functional.normalize(torch.stack(mean_states))
    torch.testing.assert_close(SentenceEncoder(model_directory, "cpu").embed_texts(texts), expected)
    results = run_attack(attack_assets_directory, "textfooler", SHORT_MESSAGES, similarity=1)
    assert not results["edits"].map(len).any()


def test_bert_attack_candidates_are_top_masked_lm_predictions(attack_assets_directory):
    model_directory = attack_assets_directory / "masked_lm"
    reference = AutoModelForMaskedLM.from_pretrained(model_directory).eval()
    tokenizer = AutoTokenizer.from_pretrained(model_directory)
    inputs = tokenizer("the cash prize", return_tensors="pt")
    ranked_ids = reference(**inputs).logits[0, 2].argsort(descending=True)
    expected = [word for word in tokenizer.convert_ids_to_tokens(ranked_ids) if word.isalpha()][:10]
    language_model = masked_lm._MaskedLm(model_directory, "cpu", 9)
    ((candidates,),) = language_model._predict_words([(inputs["input_ids"][0].numpy(), [2])])
    assert candidates == expected


@pytest.mark.parametrize("kind", ["pwws", "textfooler"])
def test_gradient_ranking_has_similar_success_rate_with_fewer_queries(
    attack_assets_directory, kind
):
    rows = generate_messages(40, seed=4, max_words=24)
    query_results, gradient_results = (
        run_attack(attack_assets_directory, kind, rows, ranking=ranking, similarity=None)
        for ranking in ("queries", "gradient")
    )
    successes = gradient_results[gradient_results["outcome"] == "success"]
    assert len(successes) >= 0.85 * (query_results["outcome"] == "success").sum() > 10
    predictions = predict_with_transformers(
        attack_assets_directory / "classifier", successes["adversarial_text"]
    )
    assert (successes["label"] != predictions).all()
    assert gradient_results["queries"].sum() < query_results["queries"].sum()
