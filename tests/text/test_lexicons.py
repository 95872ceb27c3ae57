"""WordNet, word vectors, synonym tables and stop words."""

import json

import pytest

from helpers.archives import write_archive
from robustpool.errors import UserError
from robustpool.settings.resources import WORDNET
from robustpool.text.neighbours import load_neighbours
from robustpool.text.stop_words import is_function_word
from robustpool.text.synonyms import build_token_synonyms, read_synonyms
from robustpool.text.tokenizer import TextTokenizer
from robustpool.text.word_sets import WordSets
from robustpool.text.wordnet import WordNet


def test_real_wordnet_finds_synonyms_and_antonyms_of_inflected_words(corpora_directory):
    wordnet = WordNet(corpora_directory / WORDNET)
    assert {"automobile", "auto"} <= set(wordnet.get_synonyms("cars"))
    for first, second in (
        ("good", "bad"),
        ("superb", "inferior"),
        ("increased", "decreasing"),
        ("loves", "hates"),
        ("Happy", "unhappy"),
    ):
        assert wordnet.are_antonyms(first, second)
    assert not any(wordnet.are_antonyms("good", word) for word in ("great", "fine", "qqq"))


def test_vector_neighbours_are_filtered_and_sorted_by_cosine(tmp_path):
    vectors = "4 2\ngood 1 0\r\nokay 3 3\nfine 9 1\n\nbad -1 0\n"
    path = write_archive(tmp_path / "v.txt.zip", {"v.txt": vectors})
    assert load_neighbours(path, 0.5)("Good") == ["fine", "okay"]
    assert load_neighbours(path, 0.8)("good") == ["fine"]
    assert load_neighbours(path, 0.8)("other") == []
    (tmp_path / "page.txt").write_text("<html> not found </html>")
    with pytest.raises(UserError, match="neither word vectors"):
        load_neighbours(tmp_path / "page.txt", 0.5)


def test_function_words_include_negations_and_exclude_content_words():
    assert all(map(is_function_word, ["The", "not", "isn't", "WON'T", "n't", "it's", "never"]))
    assert not any(map(is_function_word, ["call", "bill", "serious", "o'clock", "john's"]))


def test_synonyms_load_from_vectors_wordnet_and_json(attack_assets_directory, tmp_path):
    tokenizer = TextTokenizer(attack_assets_directory / "classifier", 64)
    (tmp_path / "v.txt").write_text("cash 1 0\nPrize 1 0.1\nlunch 1 1\nno_word 1 0\n")
    vector_synonyms = read_synonyms({"neighbours": tmp_path / "v.txt"}, 0.8, tokenizer)
    assert vector_synonyms == {"cash": ["prize"], "prize": ["cash"]}
    wordnet_synonyms = read_synonyms({"wordnet": attack_assets_directory / WORDNET}, 0.8, tokenizer)
    assert (wordnet_synonyms["free"], wordnet_synonyms["gratis"]) == (["gratis"], ["free"])

    (tmp_path / "t.json").write_text(json.dumps({"дом": ["хата"]}))
    out_of_vocabulary = read_synonyms({"neighbours": tmp_path / "t.json"}, 0.8, tokenizer)
    message = "no pair of words that the encoder knows"
    with pytest.raises(UserError, match=message):
        build_token_synonyms(out_of_vocabulary, tokenizer)
    with pytest.raises(UserError, match=message):
        WordSets.from_synonyms(out_of_vocabulary, tokenizer, 4)
