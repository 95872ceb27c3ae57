"""Long texts, and a reference implementation of overlapping windows."""

from tokenizers import Tokenizer

from helpers.synthetic_data import generate_messages
from robustpool.text.whole_text import WholeTextTokenizer

SPAM_TEXT = "winner prize free cash claim offer urgent bonus click credit"
LONG_TEXTS = [text for text, _ in generate_messages(30, seed=3, max_words=120)]


def tokenize_without_truncation(tokenizer_directory, texts):
    return WholeTextTokenizer(tokenizer_directory).tokenize_texts(texts)["input_ids"].tolist()


def build_overflow_windows(tokenizer_directory, text, max_length):
    """Return the token ids of each full-size and half-size window, computed by `tokenizers`."""
    tokenizer = Tokenizer.from_file(str(tokenizer_directory / "tokenizer.json"))
    cls_id, *_, sep_id = tokenizer.encode("a").ids
    windows = []
    for size in (max_length - 2, (max_length - 2) // 2):
        encoding = tokenizer.encode(text, add_special_tokens=False)
        encoding.truncate(size, stride=size // 2)
        windows += [[cls_id, *window.ids, sep_id] for window in (encoding, *encoding.overflowing)]
        if len(windows) == 1:
            break
    return windows
