"""The monotone classifier against a reference implementation, and its bounds against attacks."""

import random

import pytest
import torch
from transformers import AutoModel

from helpers.models import DEVICES
from helpers.synthetic_data import COMMON_WORDS, HAM_WORDS, SPAM_WORDS
from robustpool.data.cleaning import clean_text
from robustpool.errors import UserError
from robustpool.model.device import Device
from robustpool.model.encoder import Encoder
from robustpool.model.monotone import EVIDENCE_SCALE, MonotoneClassifier
from robustpool.model.packing import iter_packs
from robustpool.model.segments import is_cut
from robustpool.settings.defenses import INSERTION_THREATS, Monotone
from robustpool.text.whole_text import MAX_CHARACTERS
from robustpool.text.word_by_word import WordByWordTokenizer

VIEW_COUNT = 2
SEGMENT_LENGTH = 5
MAX_SEGMENT_LENGTH = 6
TOP_K = 3
EDGE_CASE_WORDS = [
    "<!--",
    "-->",
    "<a",
    ">",
    "[SEP]",
    "&amp;",
    "\u0301",
    "'s",
    "免费",
    "x" * 120,
    "\u200b",
    "\ufffd",
]
WORDS = [*HAM_WORDS, *SPAM_WORDS, *COMMON_WORDS, *EDGE_CASE_WORDS]
WHITESPACE = [" ", "\n", "\t", "\u00a0", "\u2003", "\x85", "\x1c", " \r\n "]


def build_monotone_classifier(encoder_directory, device="cpu", micro_batch_tokens=None):
    encoder = Encoder(encoder_directory)
    torch.manual_seed(0)
    settings = Monotone(
        kind="monotone",
        views=VIEW_COUNT,
        segment=SEGMENT_LENGTH,
        longest=MAX_SEGMENT_LENGTH,
        features=4,
    )
    return MonotoneClassifier(
        encoder, f"top{TOP_K}", Device.from_name(device, 32, micro_batch_tokens), settings, 1
    )


def tokenize_by_word(encoder_directory, texts):
    return (
        WordByWordTokenizer(encoder_directory)
        .tokenize_texts(list(map(clean_text, texts)))["input_ids"]
        .tolist()
    )


def generate_texts(count, seed, max_words=25):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(0, max_words))) for _ in range(count)]


def compute_reference_bounds(model, reference, ids):
    """Return the score and its append, prepend and insert bounds, encoding one segment per call."""
    tokens, views = ids[1:-1], []
    for view in range(VIEW_COUNT):
        cuts, spans = is_cut(tokens, SEGMENT_LENGTH, view), [[]]
        for token, ends_span in zip(tokens, cuts, strict=True):
            spans[-1].append(token)
            if ends_span:
                spans.append([])
        span_features = []
        for span in spans:
            starts = range(0, len(span), MAX_SEGMENT_LENGTH)
            segments = (span[start : start + MAX_SEGMENT_LENGTH] for start in starts)
            segment_states = [
                reference(torch.tensor([[ids[0], *segment, ids[-1]]]))[0][0, 1:-1]
                for segment in segments
            ]
            span_features.append([model.head(states).relu() for states in segment_states])
        views.append((cuts, span_features))

    def compute_score(insertion_index):
        """Score the text without the span of each view that contains `insertion_index`."""
        kept_features = [
            features
            for cuts, span_features in views
            for span_index, segment_features in enumerate(span_features)
            if insertion_index is None or span_index != cuts[:insertion_index].sum()
            for features in segment_features
        ]
        values = (
            torch.cat([*kept_features, torch.zeros(TOP_K, 4)]).sort(dim=0, descending=True).values
        )
        return EVIDENCE_SCALE * values[:TOP_K].mean() - EVIDENCE_SCALE

    bounds = list(map(compute_score, range(len(tokens) + 1)))
    return torch.stack([compute_score(None), bounds[-1], bounds[0], min(bounds)])


@pytest.mark.parametrize("architecture", ["bert", "roberta", "modernbert", "mpnet"])
def test_scores_and_bounds_match_reference(get_encoder_directory, architecture):
    encoder_directory = get_encoder_directory(architecture)
    model = build_monotone_classifier(encoder_directory, micro_batch_tokens=40)
    reference = AutoModel.from_pretrained(encoder_directory).eval()
    texts = ["", "the", "you " * 30, *generate_texts(8, seed=0, max_words=12)]
    inputs = tokenize_by_word(encoder_directory, texts)
    expected = torch.stack([compute_reference_bounds(model, reference, ids) for ids in inputs])
    assert torch.allclose(model.compute_bounds_batched(inputs, certify=True), expected, atol=1e-4)
    assert torch.allclose(model.compute_logits(inputs).diff(dim=1), expected[:, :1], atol=1e-4)


def test_skipping_unselected_segments_preserves_gradient(get_encoder_directory):
    encoder_directory = get_encoder_directory()
    model = build_monotone_classifier(encoder_directory)
    reference = AutoModel.from_pretrained(encoder_directory).eval()
    long_text = " ".join(random.Random(0).sample(WORDS[:32], 32)) + " 1 2 3"
    inputs = tokenize_by_word(encoder_directory, ["", "cash", long_text])
    total = model.compute_bounds(inputs, certify=True).sum()
    reference_total = sum(compute_reference_bounds(model, reference, ids).sum() for ids in inputs)
    (actual,) = torch.autograd.grad(total, model.encoder.model.get_input_embeddings().weight)
    (expected,) = torch.autograd.grad(reference_total, reference.get_input_embeddings().weight)
    assert actual.abs().sum() > 0
    assert torch.allclose(actual, expected, atol=1e-4)


def test_embedding_offsets_apply_to_matching_tokens(get_encoder_directory):
    model = build_monotone_classifier(get_encoder_directory())
    (ids,) = tokenize_by_word(get_encoder_directory(), ["cash prize the lunch to you now " * 4])
    (pack,) = iter_packs([ids], model.device)
    offset = torch.zeros(len(ids), 32, requires_grad=True)
    with model.perturb_embeddings(pack, offset):
        (offset_gradient,) = torch.autograd.grad(model(pack)[0, 1], offset)
    embeddings = model.encoder.model.get_input_embeddings().weight
    (expected,) = torch.autograd.grad(model(pack)[0, 1], embeddings)
    actual = torch.zeros_like(expected).index_add(0, torch.tensor(ids).long(), offset_gradient)
    # Token ids below 4 are special tokens.
    assert torch.allclose(actual[4:], expected[4:], atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ["bert", "roberta", "xlm-roberta"])
def test_insertion_never_lowers_score_below_bound(get_encoder_directory, architecture, device):
    encoder_directory, rng = get_encoder_directory(architecture), random.Random(1)
    model, lowered_count = build_monotone_classifier(encoder_directory, device), 0
    for text in generate_texts(25, seed=2):
        words = text.split(" ")
        bounds = model.compute_worst_case_logits(tokenize_by_word(encoder_directory, [text]))
        for threat in INSERTION_THREATS:
            indices = {"append": [len(words)] * 4, "prepend": [0] * 4}.get(threat)
            attacked_texts = [
                " ".join(words[:index])
                + rng.choice(WHITESPACE)
                + generate_texts(1, rng.random(), rng.choice([1, 3, 40]))[0]
                + rng.choice(WHITESPACE)
                + " ".join(words[index:])
                for index in indices or range(len(words) + 1)
            ]
            scores = model.compute_logits(tokenize_by_word(encoder_directory, attacked_texts))[:, 1]
            assert (scores >= bounds[threat][0, 1]).all(), (text, threat)
            lowered_count += bool(scores.min() < bounds["clean"][0, 1] - 0.01)
    # Some insertions must lower the score, or the bound would hold trivially.
    assert lowered_count > 5


def test_long_prefix_is_not_truncated_and_oversized_text_is_rejected(get_encoder_directory):
    encoder_directory = get_encoder_directory()
    model, spam = build_monotone_classifier(encoder_directory), "to you " + " ".join(SPAM_WORDS)
    bounds = model.compute_worst_case_logits(tokenize_by_word(encoder_directory, [spam]))
    assert bounds["prepend"][0, 1] > -EVIDENCE_SCALE
    (padded_ids,) = tokenize_by_word(encoder_directory, ["lunch " * 100_000 + spam])
    assert len(padded_ids) > 100_000
    assert model.compute_logits([padded_ids])[0, 1] >= bounds["prepend"][0, 1]
    with pytest.raises(UserError, match="over this model's limit of 4,000,000"):
        tokenize_by_word(encoder_directory, ["a " * (MAX_CHARACTERS // 2 + 1)])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ["convbert", "fnet", "nystromformer"])
def test_bound_holds_for_padding_sensitive_encoders(get_encoder_directory, architecture, device):
    encoder_directory, texts = get_encoder_directory(architecture), generate_texts(30, seed=5)
    model = build_monotone_classifier(encoder_directory, device)
    inputs = tokenize_by_word(encoder_directory, texts)
    bounds = torch.cat([model.compute_bounds_batched([ids], certify=True) for ids in inputs])
    attacked_inputs = tokenize_by_word(encoder_directory, [f"{text} the" for text in texts])
    assert (
        model.compute_bounds_batched(attacked_inputs, certify=False)[:, 0] >= bounds[:, 1] - 1e-4
    ).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ["bert", "convbert"])
def test_bounds_ignore_caller_autocast_and_tf32(get_encoder_directory, architecture, device):
    model = build_monotone_classifier(get_encoder_directory(architecture), device)
    inputs = tokenize_by_word(get_encoder_directory(architecture), generate_texts(30, seed=6))
    expected, precisions = model.compute_bounds_batched(inputs, certify=True), set()
    matmul = torch.backends.cuda.matmul
    model.head.register_forward_hook(lambda *_: precisions.add(matmul.fp32_precision))
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device, torch.bfloat16):
            bounds = model.compute_bounds_batched(inputs, certify=True)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert torch.equal(bounds, expected)
    assert precisions == {"ieee"}
