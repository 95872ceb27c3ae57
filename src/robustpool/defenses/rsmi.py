"""RSMI (Moon et al., 2023): noise on the hidden states and gradient-guided token masking."""

from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustpool.defenses.pgd import compute_wrong_log_odds
from robustpool.errors import UserError
from robustpool.model.classifier import Classifier
from robustpool.model.packing import Pack, TokenIds
from robustpool.model.perturbation import Offsets, freeze_model, get_embedding_matrix, pack_offsets
from robustpool.model.random_inference import RandomClassifier
from robustpool.settings.defenses import Rsmi
from robustpool.training.context import TrainingContext


class RsmiClassifier(RandomClassifier):
    settings: Rsmi

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.mask_token = nn.Buffer(self.head.bias.new_zeros((), dtype=torch.long))
        self._noisy_blocks = self.encoder.blocks[:: self.settings.every]
        if not self._noisy_blocks:
            raise UserError("this encoder's layers share their weights: rsmi needs another")

    def compute_noisy_logits(self, pack: Pack, offset: Tensor | None) -> Tensor:
        """Return the logits with Gaussian noise added after every `settings.every`-th layer."""

        def add_noise(_block: nn.Module, _inputs: Any, output: Any) -> Any:
            states, *rest = output if isinstance(output, tuple) else [output]
            states = states.add(torch.randn_like(states), alpha=self.settings.noise)
            return (states, *rest) if isinstance(output, tuple) else states

        with ExitStack() as hooks:
            for block in self._noisy_blocks:
                hooks.enter_context(block.register_forward_hook(add_noise))
            logits: Tensor = self.head(self.compute_perturbed_pooled(pack, offset))
        return logits

    def find_salient_tokens(
        self, pack: Pack, offset: Tensor | None, targets: Tensor | None = None
    ) -> Tensor:
        """Find the tokens with the largest gradient norm.

        Args:
            pack: The texts.
            offset: An offset to add to the word embeddings, or None.
            targets: The class indices for the loss; the model's predictions if None.

        Returns:
            Token indices within each text, shape `[texts, settings.salient]`, by descending
            gradient norm. A text with too few tokens is padded with -1.
        """
        if offset is None:
            offset = self.head.bias.new_zeros(
                len(pack.token_ids), get_embedding_matrix(self.encoder).shape[1]
            )
        with freeze_model(self):
            logits = self.compute_noisy_logits(pack, offset := offset.detach().requires_grad_())
            loss = compute_wrong_log_odds(
                logits, logits.argmax(dim=1) if targets is None else targets
            )
            gradient_norms = torch.autograd.grad(loss.sum(), offset)[0].norm(dim=1)
        gradient_norms = gradient_norms.masked_fill(
            (pack.positions == 0) | (pack.token_ids == pack.token_ids[-1]), -1
        )
        salient_count, indices = self.settings.salient, []
        for padded_norms, mask in zip(
            pack.to_padded_batches(gradient_norms), pack.masks, strict=True
        ):
            top = functional.pad(
                padded_norms.masked_fill(~mask, -1), (0, salient_count), value=-1
            ).topk(salient_count)
            indices.append(top.indices.masked_fill(top.values < 0, -1))
        return torch.cat(indices)

    def compute_masked_logits(
        self, pack: Pack, offset: Tensor | None, salient_indices: Tensor, *, at_random: bool
    ) -> Tensor:
        """Return the noisy logits with `settings.masks` of each text's `salient_indices` masked.

        These are a random subset if `at_random` is true, and otherwise the first ones.
        """
        if at_random:
            sort_keys = torch.rand(salient_indices.shape, device=salient_indices.device) + (
                salient_indices < 0
            )
            salient_indices = salient_indices.gather(1, sort_keys.argsort(dim=1))
        salient_indices = salient_indices[:, : self.settings.masks]
        masked_pack = copy(pack)
        mask_indices = (pack.starts[:, None] + salient_indices)[salient_indices >= 0]
        masked_pack.token_ids = pack.token_ids.index_put((mask_indices,), self.mask_token)
        return self.compute_noisy_logits(masked_pack, offset)

    def sample_logits(self, pack: Pack, offset: Tensor | None) -> Tensor:
        return self.compute_masked_logits(
            pack, offset, self.find_salient_tokens(pack, offset), at_random=True
        )

    def infer_logits(self, texts: Sequence[TokenIds], offsets: Offsets) -> Tensor:
        salient_indices = self.map_texts(
            texts, lambda pack: self.find_salient_tokens(pack, pack_offsets(pack, offsets))
        )

        def sample_logits(rows: Sequence[int], sample_count: int, *, at_random: bool) -> Tensor:
            def compute_logits(
                pack: Pack, offset: Tensor | None, text_indices: list[int]
            ) -> Tensor:
                pack_indices = salient_indices[text_indices].to(pack.token_ids.device)
                return self.compute_masked_logits(pack, offset, pack_indices, at_random=at_random)

            return self.map_repeated_texts(texts, offsets, rows, sample_count, compute_logits)

        first_logits = sample_logits(
            range(len(texts)), self.settings.first_samples, at_random=False
        )
        logits, predictions = first_logits.mean(dim=1), first_logits.argmax(dim=2)
        if (
            disagreeing_rows := (predictions != predictions[:, :1])
            .any(dim=1)
            .nonzero()[:, 0]
            .tolist()
        ):
            logits[disagreeing_rows] = sample_logits(
                disagreeing_rows, self.settings.samples, at_random=True
            ).mean(dim=1)
        return logits


def train_rsmi(model: Classifier, context: TrainingContext) -> None:
    assert isinstance(model, RsmiClassifier)
    mask_ids = (
        context.tokenizer.find_special_token("[MASK]", "<mask>") or context.tokenizer.unknown_ids
    )
    if not mask_ids:
        raise UserError("rsmi needs an encoder with a mask token: choose another")
    model.mask_token.fill_(mask_ids[0])
    context.fine_tune(model, compute_masked_loss)


def compute_masked_loss(model: Classifier, pack: Pack, targets: Tensor) -> Tensor:
    assert isinstance(model, RsmiClassifier)
    logits = model.compute_masked_logits(
        pack, None, model.find_salient_tokens(pack, None, targets), at_random=True
    )
    return functional.cross_entropy(logits, targets, reduction="sum")
