"""Synthetic corpora, tokenizers and encoders, so that tests need no download."""

import csv
import random

HAM_WORDS = [
    "meeting",
    "agenda",
    "lunch",
    "thanks",
    "report",
    "project",
    "schedule",
    "tomorrow",
    "attached",
    "review",
]
SPAM_WORDS = [
    "winner",
    "prize",
    "free",
    "cash",
    "claim",
    "offer",
    "urgent",
    "bonus",
    "click",
    "credit",
]
COMMON_WORDS = [
    "the",
    "you",
    "to",
    "for",
    "and",
    "now",
    "with",
    "your",
    "this",
    "please",
    "about",
    "today",
]

ARCHITECTURES = ["bert", "roberta", "distilbert", "modernbert", "electra", "xlm-roberta", "mpnet"]


def generate_messages(count, seed=0, max_words=30):
    """Return `count` `(text, label)` rows of 5 to `max_words` words. Every third is spam."""
    rng = random.Random(seed)
    rows = []
    for index in range(count):
        label = "spam" if index % 3 == 0 else "ham"
        words = (SPAM_WORDS if label == "spam" else HAM_WORDS) + COMMON_WORDS
        rows.append((" ".join(rng.choices(words, k=rng.randint(5, max_words))), label))
    return rows


def write_sms_file(path, rows):
    """Write `(text, label)` rows in the CSV format of the SMS Spam Collection."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="latin-1", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["v1", "v2", "", "", ""])
        writer.writerows([label, text, "", "", ""] for text, label in rows)


def build_tokenizer(byte_level):
    """Return a byte-level BPE tokenizer if `byte_level`, otherwise a WordPiece tokenizer."""
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
    from tokenizers.trainers import BpeTrainer

    special_tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
    if byte_level:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        trainer = BpeTrainer(
            vocab_size=400,
            special_tokens=special_tokens,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator((text for text, _ in generate_messages(200)), trainer)
        tokenizer.post_processor = processors.RobertaProcessing(
            ("[SEP]", 2), ("[CLS]", 0), add_prefix_space=False
        )
        return tokenizer
    characters = list("abcdefghijklmnopqrstuvwxyz0123456789[]<>$=%!.,免费奖品")
    tokens = [
        *special_tokens,
        *HAM_WORDS,
        *SPAM_WORDS,
        *COMMON_WORDS,
        *characters,
        *(f"##{character}" for character in characters),
    ]
    tokenizer = Tokenizer(
        models.WordPiece({token: index for index, token in enumerate(tokens)}, unk_token="[UNK]")
    )
    tokenizer.add_special_tokens(special_tokens)
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    return tokenizer


def save_encoder(architecture, output_directory):
    """Save a two-layer encoder with random weights, and its tokenizer."""
    import torch
    from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

    tokenizer = build_tokenizer(byte_level=architecture in ("roberta", "modernbert"))
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    architecture_options = {
        "distilbert": {"hidden_dim": 64},
        "electra": {"embedding_size": 16, "intermediate_size": 64},
        "roberta": {"intermediate_size": 64, "type_vocab_size": 1},
        # `local_attention` is far shorter than the test texts, so it affects the outputs.
        "modernbert": {"intermediate_size": 64, "local_attention": 8},
    }.get(architecture, {"intermediate_size": 64})
    config = AutoConfig.for_model(
        architecture,
        vocab_size=tokenizer.get_vocab_size(),
        max_position_embeddings=66,
        pad_token_id=1,
        initializer_range=0.1,
        **sizes,
        **architecture_options,
    )
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(output_directory)
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        cls_token="[CLS]",
        pad_token="[PAD]",
        sep_token="[SEP]",
        unk_token="[UNK]",
    ).save_pretrained(output_directory)
