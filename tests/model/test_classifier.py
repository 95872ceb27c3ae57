"""Packed execution of the classifier, compared with the padded transformers model."""

import pytest
import torch
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from helpers.models import DEVICES, SAMPLE_TARGETS, SAMPLE_TEXTS, build_classifier, tokenize_texts
from helpers.synthetic_data import ARCHITECTURES
from robustpool.errors import UserError
from robustpool.model.device import Device
from robustpool.model.packing import iter_packs
from robustpool.text.tokenizer import TextTokenizer
from robustpool.training.loop import accumulate_gradients
from robustpool.training.objectives import compute_cross_entropy

POOLINGS = ["cls", "mean", "max", "top3", "top100", "cls+mean", "cls+max", "cls+top3"]


def pool_by_sorting(states, pooling):
    """Reference implementation of `pooling` for the `[tokens, dim]` states of one text."""

    def pool_component(name):
        if name == "cls":
            return states[0]
        k = {"mean": len(states), "max": 1}.get(name) or int(name[3:])
        return states[1:].sort(dim=0, descending=True).values[:k].mean(dim=0)

    return torch.cat([pool_component(name) for name in pooling.split("+")])


def run_padded_reference(encoder_directory, pooling, head):
    """Return logits and encoder gradients as the paper's authors compute them: one padded batch."""
    reference = AutoModel.from_pretrained(encoder_directory, attn_implementation="eager").eval()
    tokenizer = AutoTokenizer.from_pretrained(encoder_directory)
    batch = tokenizer(
        SAMPLE_TEXTS, padding=True, truncation=True, max_length=64, return_tensors="pt"
    )
    states = reference(batch["input_ids"], attention_mask=batch["attention_mask"]).last_hidden_state
    lengths = batch["attention_mask"].sum(dim=1)
    pooled = [
        pool_by_sorting(text_states[:length], pooling)
        for text_states, length in zip(states, lengths, strict=True)
    ]
    head_weights = [weight.detach().cpu() for weight in head.parameters()]
    logits = functional.linear(torch.stack(pooled), *head_weights)
    functional.cross_entropy(logits, SAMPLE_TARGETS).backward()
    return logits.detach(), {name: weight.grad for name, weight in reference.named_parameters()}


def assert_matches_reference(encoder_directory, pooling, **execution_options):
    model = build_classifier(encoder_directory, pooling, **execution_options)
    inputs = tokenize_texts(encoder_directory, SAMPLE_TEXTS)
    expected_logits, expected_gradients = run_padded_reference(
        encoder_directory, pooling, model.head
    )
    torch.testing.assert_close(model.compute_logits(inputs), expected_logits, atol=2e-5, rtol=1e-4)
    for _ in range(2):  # The second call must replace the gradients of the first.
        accumulate_gradients(model, compute_cross_entropy, inputs, SAMPLE_TARGETS)
    for name, weight in model.encoder.model.named_parameters():
        torch.testing.assert_close(
            weight.grad.cpu(), expected_gradients[name], atol=2e-5, rtol=1e-3
        )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    ("micro_batch_tokens", "call_cost"), [(1, 0), (100, 300), (10**6, 0), (10**6, 10**9)]
)
def test_logits_and_gradients_match_transformers(
    get_encoder_directory, architecture, micro_batch_tokens, call_cost, device
):
    assert_matches_reference(
        get_encoder_directory(architecture),
        "cls+top3",
        micro_batch_tokens=micro_batch_tokens,
        call_cost=call_cost,
        device=device,
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_optimized_kernels_match_transformers(
    get_encoder_directory, architecture, device, monkeypatch
):
    monkeypatch.setattr("robustpool.model.kernels.MIN_ONEDNN_MULTIPLY_ADDS", 0)
    assert_matches_reference(
        get_encoder_directory(architecture), "cls", micro_batch_tokens=200, device=device
    )


@pytest.mark.parametrize("architecture", ["bert", "modernbert"])
@pytest.mark.parametrize("pooling", POOLINGS)
def test_every_pooling_matches_reference(get_encoder_directory, architecture, pooling):
    assert_matches_reference(get_encoder_directory(architecture), pooling)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ["bert", "roberta", "distilbert", "modernbert"])
def test_bf16_logits_are_close_to_float32(get_encoder_directory, architecture, device):
    encoder_directory = get_encoder_directory(architecture)
    inputs = tokenize_texts(encoder_directory, SAMPLE_TEXTS)
    float32_logits = build_classifier(encoder_directory).compute_logits(inputs)
    model = build_classifier(encoder_directory, bf16=True, call_cost=10**9, device=device)
    bf16_logits = model.compute_logits(inputs)
    assert not torch.equal(bf16_logits, float32_logits)
    torch.testing.assert_close(bf16_logits, float32_logits, atol=0.05, rtol=0)
    accumulate_gradients(model.train(), compute_cross_entropy, inputs, SAMPLE_TARGETS)
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "architecture", ["convbert", "fnet", "nystromformer", "albert", "deberta-v2", "mpnet"]
)
def test_logits_are_independent_of_batch_composition(get_encoder_directory, architecture, device):
    encoder_directory = get_encoder_directory(architecture)
    inputs = tokenize_texts(encoder_directory, SAMPLE_TEXTS)
    model = build_classifier(
        encoder_directory, micro_batch_tokens=10**6, call_cost=10**9, device=device
    )
    unbatched_logits = torch.cat([model.compute_logits([ids]) for ids in inputs])
    torch.testing.assert_close(model.compute_logits(inputs), unbatched_logits, atol=2e-5, rtol=1e-4)


def test_linear_layers_receive_no_padding_tokens(get_encoder_directory):
    model = build_classifier(get_encoder_directory(), call_cost=10**9)
    inputs, token_counts = tokenize_texts(get_encoder_directory(), SAMPLE_TEXTS), []
    layer = model.encoder.model.encoder.layer[0].intermediate.dense
    layer.register_forward_hook(
        lambda _, arguments, __: token_counts.append(arguments[0].shape[:-1].numel())
    )
    model.compute_logits(inputs)
    assert 0 <= sum(token_counts) - sum(map(len, inputs)) < 8 * len(token_counts)
    assert max(token_counts) < 100 + 8


def test_micro_batches_contain_every_text_once(get_encoder_directory):
    inputs = tokenize_texts(get_encoder_directory(), SAMPLE_TEXTS)
    packs = list(iter_packs(inputs, Device(torch.device("cpu"), False, 50, 0)))
    assert sorted(row for pack in packs for row in pack.text_indices) == list(range(len(inputs)))
    assert all(len(pack.token_ids) <= 50 or len(pack.text_indices) == 1 for pack in packs)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_gpu_cuda_is_rejected_and_auto_selects_cpu():
    with pytest.raises(UserError, match="no CUDA device"):
        Device.from_name("cuda", 128, None)
    assert Device.from_name("auto", 128, None).get_record_fields()["device"] == "cpu"


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_text_pairs_match_transformers(get_encoder_directory, architecture):
    encoder_directory = get_encoder_directory(architecture)
    first_texts, second_texts = SAMPLE_TEXTS[1:7], SAMPLE_TEXTS[6:]
    pairs = ["\n".join(pair) for pair in zip(first_texts, second_texts, strict=True)]
    # An even number of non-special tokens avoids a tie-break when both texts are truncated.
    max_length = 64 if architecture in ("roberta", "modernbert") else 63
    inputs = (
        TextTokenizer(encoder_directory, max_length).tokenize_texts(pairs)["input_ids"].tolist()
    )
    options = {"truncation": True, "max_length": max_length, "return_token_type_ids": True}
    batch = AutoTokenizer.from_pretrained(encoder_directory)(first_texts, second_texts, **options)
    assert [ids.tolist() for ids in inputs] == batch["input_ids"]

    model = build_classifier(encoder_directory, "cls")
    reference = AutoModel.from_pretrained(encoder_directory).eval()
    pooled = model.map_texts(
        inputs, lambda pack: model.pool_states(model.compute_token_states(pack), pack)
    )
    uses_token_types = architecture in ("bert", "electra", "xlm-roberta")
    for actual, ids, token_types in zip(pooled, inputs, batch["token_type_ids"], strict=True):
        type_inputs = {"token_type_ids": torch.tensor([token_types])} if uses_token_types else {}
        expected = reference(torch.tensor([ids.tolist()]), **type_inputs).last_hidden_state[0, 0]
        torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)
