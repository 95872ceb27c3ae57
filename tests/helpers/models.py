"""Small classifiers, their sample inputs, and the devices to test them on."""

import pytest
import torch

from helpers.synthetic_data import generate_messages
from robustpool.model.classifier import Classifier
from robustpool.model.device import Device
from robustpool.model.encoder import Encoder
from robustpool.text.tokenizer import TextTokenizer

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=requires_cuda)]

# Lengths range from empty to more than the 64 tokens that `tokenize_texts` keeps.
SAMPLE_TEXTS = ["", "free", *(text for text, _ in generate_messages(10, max_words=70))]
SAMPLE_TARGETS = torch.arange(len(SAMPLE_TEXTS)) % 2


class NoisyHead(torch.nn.Module):
    """Adds Gaussian noise with standard deviation 2 to the logits of `head`."""

    def __init__(self, head):
        super().__init__()
        self.head = head

    def forward(self, pooled):
        logits = self.head(pooled)
        return logits + 2 * torch.randn_like(logits)


def build_classifier(
    encoder_directory,
    pooling="cls+top3",
    micro_batch_tokens=100,
    call_cost=300,
    bf16=False,
    device="cpu",
):
    """Build a two-class classifier whose head is initialised from seed 0."""
    torch.manual_seed(0)
    return Classifier(
        Encoder(encoder_directory),
        pooling,
        2,
        Device(torch.device(device), bf16, micro_batch_tokens, call_cost),
    )


def tokenize_texts(encoder_directory, texts):
    """Return one array of at most 64 token ids per text."""
    return TextTokenizer(encoder_directory, 64).tokenize_texts(list(texts))["input_ids"].tolist()
