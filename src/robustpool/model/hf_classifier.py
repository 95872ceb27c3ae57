"""Hugging Face models with their original heads, run on packs like every other classifier."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from transformers.modeling_outputs import BaseModelOutputWithPoolingAndCrossAttentions
from transformers.tokenization_utils_base import LARGE_INTEGER

from robustpool.data.labels import resolve_output_classes
from robustpool.errors import UserError
from robustpool.model.classifier import Classifier
from robustpool.model.device import Device
from robustpool.model.encoder import Encoder
from robustpool.model.first_token import FIRST_TOKEN_ARCHITECTURES
from robustpool.model.pretrained import fetch_encoder, get_max_input_length, load_saved_model
from robustpool.text.tokenizer import TextTokenizer, write_truncation

PARITY_CHECK_TEXTS = ("a good day", "is it a good day\nno")


class _PassthroughEncoder(nn.Module):
    """Replaces a Hugging Face model's encoder, and returns `inputs_embeds` as its output."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.pooler = getattr(encoder, "pooler", None)
        # ALBERT stores its pooler's activation as a separate module.
        self.activation = getattr(encoder, "pooler_activation", None)

    def forward(self, *_: Any, inputs_embeds: Any, **__: Any) -> Any:
        pooled = None
        if self.pooler is not None and self.activation is not None:
            pooled = self.activation(self.pooler(inputs_embeds[:, 0]))
        elif self.pooler is not None:
            pooled = self.pooler(inputs_embeds)
        return BaseModelOutputWithPoolingAndCrossAttentions(inputs_embeds, pooled)


class HfHead(nn.Module):
    """The layers of a Hugging Face model after its encoder: padded token states to logits."""

    def __init__(self, directory: Path, auto_class: Any) -> None:
        super().__init__()
        self.model = load_saved_model(directory, auto_class)
        setattr(
            self.model, self.model.base_model_prefix, _PassthroughEncoder(self.model.base_model)
        )

    def forward(self, hidden: Tensor, attention_mask: Tensor) -> Tensor:
        logits: Tensor = self.model(inputs_embeds=hidden, attention_mask=attention_mask).logits
        return logits

    def pop_last_linear(self) -> nn.Linear:
        """Remove and return the last linear layer. `forward` then returns that layer's input."""
        modules = self.model.named_modules()
        name, layer = [(name, module) for name, module in modules if isinstance(module, nn.Linear)][
            -1
        ]
        self.model.set_submodule(name, nn.Identity())
        return layer


class HfClassifier(Classifier):
    """A fine-tuned Hugging Face sequence classifier.

    Its last linear layer is `head`, and the layers between that and the encoder are `pooling`.
    """

    def __init__(self, encoder: Encoder, directory: Path, device: Device) -> None:
        super().__init__(encoder, "cls", 1, device)
        hf_head = HfHead(directory, AutoModelForSequenceClassification)
        # Some heads, such as ModernBERT's, may take a mean over the tokens.
        self.reads_first_token = hf_head.model.config.model_type in FIRST_TOKEN_ARCHITECTURES
        self.head = hf_head.pop_last_linear()
        self.pooling, self.output_count = hf_head, self.head.out_features
        self.output_names = [name for _, name in sorted(hf_head.model.config.id2label.items())]
        self.to(device.torch_device).eval()

    def match_classes(
        self,
        labels: Sequence[str],
        configured_classes: Sequence[str] | None,
        corpus_classes: Sequence[str] | None,
    ) -> list[str]:
        """Reorder the head's outputs by class name.

        Args:
            labels: The classes in the data, which may lack some of the model's.
            configured_classes: The class of each output according to the config, if set.
            corpus_classes: The class order of a known corpus, if the data is one.

        Returns:
            The class of each output, in the new order.
        """
        classes = resolve_output_classes(
            self.output_names, configured_classes, corpus_classes, labels
        )
        for weight in self.head.parameters():
            weight.data = weight.data[[classes.index(name) for name in sorted(classes)]]
        return sorted(classes)


def fetch_classifier(
    source: str | Path, revision: str | None, max_length: int | None, output_directory: Path
) -> str:
    """Like `fetch_encoder`, but include the classification head.

    Raises `UserError` unless `HfClassifier` reproduces the logits that transformers computes.
    """
    version = fetch_encoder(
        source, revision, max_length, output_directory, AutoModelForSequenceClassification
    )
    hf_model = load_saved_model(output_directory, AutoModelForSequenceClassification)
    if (
        hf_model.config.num_labels < 2
        or hf_model.config.problem_type == "multi_label_classification"
    ):
        raise UserError(f"{source} gives scores or several labels: use one that picks one class")
    hf_tokenizer = AutoTokenizer.from_pretrained(source, revision=revision, trust_remote_code=False)
    unsupported_message = (
        f"{source} ({hf_model.config.model_type}) is not supported with `train: none`"
    )
    try:
        encoder = Encoder(output_directory)
        model = HfClassifier(
            encoder, output_directory, Device.from_name("cpu", encoder.hidden_size, None)
        )
        tokens = TextTokenizer(output_directory, 32).tokenize_texts(PARITY_CHECK_TEXTS)["input_ids"]
        logits = model.compute_logits(tokens.tolist())
    except (TypeError, ValueError, AttributeError, IndexError, RuntimeError) as error:
        raise UserError(f"{unsupported_message}: {' '.join(str(error).split())}") from error
    for text, text_logits in zip(PARITY_CHECK_TEXTS, logits, strict=True):
        inputs = hf_tokenizer(*text.split("\n"), return_tensors="pt")
        if not torch.allclose(text_logits, hf_model(**inputs).logits[0], rtol=1e-3, atol=1e-3):
            raise UserError(
                f"{unsupported_message}: its logits here differ from those under transformers"
            )
    # A tokenizer without a limit has a very large `model_max_length`.
    limits = (hf_tokenizer.model_max_length, get_max_input_length(hf_model.base_model))
    lengths = [int(limit) for limit in limits if limit and limit < LARGE_INTEGER]
    write_truncation(output_directory, min(lengths, default=None), hf_tokenizer.truncation_side)
    return version
