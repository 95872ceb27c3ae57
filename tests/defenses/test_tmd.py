"""TMD's projection of pooled vectors onto a learned manifold."""

import torch

from helpers.defenses import FAST_DEFENSES, train_model
from robustpool.defenses.tmd import InfoGan
from robustpool.settings.defenses import Tmd


def test_projection_moves_vectors_towards_their_cluster():
    torch.manual_seed(0)
    centres, clusters = 4 * torch.eye(16)[:3] + 10, torch.arange(600) % 3
    gan = InfoGan(16, Tmd(kind="tmd", steps=800, width=64, latent=4, learning_rate=1e-3))
    gan.fit(centres[clusters] + 0.2 * torch.randn(600, 16), seed=0)
    off_manifold = centres[clusters] + 2 * torch.eye(16)[8]
    projected = gan.project_vectors(off_manifold)
    assert (torch.cdist(projected, centres).argmin(dim=1) == clusters).float().mean() > 0.97
    assert (projected - centres[clusters])[:, 8].abs().mean() < 2 / 3


def test_training_preserves_classifier_weights(get_encoder_directory):
    defended_state = train_model(get_encoder_directory(), FAST_DEFENSES["tmd"]).state_dict()
    standard_state = train_model(get_encoder_directory(), None).state_dict()
    assert all(defended_state[name].equal(weight) for name, weight in standard_state.items())
