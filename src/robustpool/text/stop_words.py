"""English function words, which cannot be substituted without making a sentence ungrammatical.

scikit-learn's list is unsuitable: it excludes words such as "call" and "bill" from attack, and
omits "isn't", so removing a negation would count as a success.
"""

_WORD_GROUPS = (
    "a an the this that these those each every either both all any some such same other another",
    "i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his",
    "himself she her hers herself it its itself they them their theirs themselves",
    "who whom whose which what when where why how there here",
    "am is are was were be been being have has had having do does did doing",
    "can could may might must shall should will would",
    "of in on at by for with about against between into onto through during before after above",
    "below to from up down out off over under upon within",
    "and or but if then than because as so while until although though whether also too",
    "no not nor neither never none nothing nobody nowhere without cannot hardly",
    # Fragments of contractions in pre-tokenized text.
    "s t d m ll re ve ca wo don doesn didn isn aren wasn weren hasn haven hadn couldn",
    "shouldn wouldn dont doesnt didnt isnt wasnt cant wont",
)
FUNCTION_WORDS = frozenset(" ".join(_WORD_GROUPS).split())


def is_function_word(word: str) -> bool:
    stem, _, suffix = word.lower().partition("'")
    return suffix == "t" or stem in FUNCTION_WORDS
