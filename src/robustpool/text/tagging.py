"""English part-of-speech tagging with TextBlob's Brill tagger."""

from collections.abc import Sequence

from textblob.en import lexicon, parser

# Number of words on each side that the tagger's rules use.
TAGGER_CONTEXT_WORDS = 3
# As in TextFooler, nouns and verbs are interchangeable. Other tags map to their first two letters.
_COARSE_TAGS = {"VB": "NN", "MD": "NN"}


def tag_word_in_context(before: Sequence[str], word: str, after: Sequence[str]) -> str:
    """Return the Penn Treebank tag of `word` between the words `before` and `after`.

    The tag includes the inflection: NN differs from NNS, and VBD from VBG.
    """
    before = before[-TAGGER_CONTEXT_WORDS:]
    tagged = parser.find_tags(
        [token.lower() for token in (*before, word, *after[:TAGGER_CONTEXT_WORDS])]
    )
    return str(lexicon.context.apply(tagged)[len(before)][1])


def coarsen_tag(tag: str) -> str:
    return _COARSE_TAGS.get(tag[:2], tag[:2])
