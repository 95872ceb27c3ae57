"""TMD (Nguyen and Luu, 2022): projection of the pooled vector onto a learned manifold.

An InfoGAN trained on the pooled training vectors generates candidates, and the nearest candidate
replaces the pooled vector.
"""

from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from robustpool.model.classifier import Classifier
from robustpool.model.kernels import install_cpu_kernels
from robustpool.model.packing import Pack
from robustpool.model.random_inference import RandomClassifier
from robustpool.seeding import derive_seed
from robustpool.settings.defenses import Tmd
from robustpool.training.context import TrainingContext
from robustpool.training.loop import RowIndices, run_steps

BATCH_SIZE = 64


class InfoGan(nn.Module):
    """An InfoGAN on centred vectors, scaled by one scalar to preserve relative distances."""

    def __init__(self, dimension: int, settings: Tmd) -> None:
        super().__init__()
        self.settings = settings
        input_size = settings.latent + settings.codes
        self.generator = _build_mlp(input_size, settings.width, dimension, nn.BatchNorm1d)
        # Output 0 is the logit of real against generated; the others are the logits of the code.
        self.critic = _build_mlp(dimension, settings.width, 1 + settings.codes, nn.Identity)
        self.centre, self.scale = nn.Buffer(torch.zeros(dimension)), nn.Buffer(torch.ones(()))
        install_cpu_kernels(self)

    def generate_vectors(self, codes: Tensor) -> Tensor:
        """Generate one normalized vector per entry of `codes`, shape `[*codes.shape, dim]`."""
        noise = torch.randn(*codes.shape, self.settings.latent, device=codes.device)
        one_hot = functional.one_hot(codes, self.settings.codes)
        vectors: Tensor = self.generator(torch.cat([noise, one_hot], dim=-1).flatten(0, -2))
        return vectors.view(*codes.shape, -1)

    @torch.no_grad()
    def project_vectors(self, pooled: Tensor) -> Tensor:
        """Return the nearest of `settings.candidates` generated vectors for each pooled vector."""
        real = (pooled - self.centre) / self.scale
        codes = self.critic(real)[:, 1:].argmax(dim=1)
        candidates = self.generate_vectors(codes[:, None].expand(-1, self.settings.candidates))
        nearest = (candidates - real[:, None]).square().sum(dim=2).argmin(dim=1)
        return candidates[torch.arange(len(real)), nearest] * self.scale + self.centre

    def fit(self, pooled: Tensor, seed: int) -> None:
        torch.manual_seed(seed)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                layer.reset_parameters()
        self.centre.copy_(pooled.mean(dim=0))
        self.scale.copy_((pooled - self.centre).square().mean().sqrt().clamp(min=1e-12))
        real, settings = (pooled - self.centre) / self.scale, self.settings
        optimizer = torch.optim.Adam(
            self.parameters(), settings.learning_rate, (0.5, 0.999), fused=True
        )

        def compute_gradients(_step: int, rows: RowIndices) -> Tensor:
            codes = torch.randint(settings.codes, (len(rows),), device=real.device)
            inputs = torch.cat([real[torch.from_numpy(rows)], self.generate_vectors(codes)])
            # Without instance noise the generator oscillates between modes, and the critic, which
            # learns the codes from generated vectors, assigns wrong codes to real ones.
            real_logits, fake_logits = self.critic(inputs + torch.randn_like(inputs)).chunk(2)
            information_loss = functional.cross_entropy(fake_logits[:, 1:], codes)
            critic_loss = (
                functional.softplus(torch.stack([-real_logits[:, 0], fake_logits[:, 0]])).mean() * 2
            )
            generator_loss = functional.softplus(-fake_logits[:, 0]).mean()
            optimizer.zero_grad()
            for network, loss in ((self.critic, critic_loss), (self.generator, generator_loss)):
                (loss + information_loss).backward(
                    inputs=[*network.parameters()], retain_graph=True
                )
            return (critic_loss + information_loss).detach()

        batches = np.random.default_rng(seed).integers(len(real), size=(settings.steps, BATCH_SIZE))
        self.train()
        run_steps(optimizer, compute_gradients, list(batches))
        self.eval()


class TmdClassifier(RandomClassifier):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.gan = InfoGan(self.head.in_features, self.settings)
        self.gan.to(self.device.torch_device).eval()

    def sample_logits(self, pack: Pack, offset: Tensor | None) -> Tensor:
        pooled = self.compute_perturbed_pooled(pack, offset)
        # The projection is not differentiable, so attacks get a straight-through gradient.
        logits: Tensor = self.head(self.gan.project_vectors(pooled) + (pooled - pooled.detach()))
        return logits


def train_tmd(model: Classifier, context: TrainingContext) -> None:
    assert isinstance(model, TmdClassifier)
    pooled = model.map_texts(context.train.texts, model.compute_pooled).to(
        model.device.torch_device
    )
    model.gan.fit(pooled, derive_seed("tmd", context.seed, context.fold))


def _build_mlp(input_size: int, width: int, output_size: int, norm_class: Any) -> nn.Sequential:
    hidden = (
        [nn.Linear(size, width), norm_class(width), nn.LeakyReLU(0.2)]
        for size in (input_size, width)
    )
    return nn.Sequential(*chain(*hidden), nn.Linear(width, output_size))
