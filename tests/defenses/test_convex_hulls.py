"""ASCC and DNE, which perturb embeddings within the convex hull of each word's synonyms."""

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.optimize import nnls

from helpers.attacks import NEIGHBOURS
from helpers.defenses import CHAINED_SYNONYMS, SPAM_TEXTS, build_defended_model, train_model
from helpers.models import DEVICES, tokenize_texts
from robustpool.defenses import dne
from robustpool.defenses.ascc import compute_kl_divergence, find_adversarial_weights
from robustpool.defenses.hull import ConvexHulls, build_vertex_table
from robustpool.model.packing import iter_packs
from robustpool.model.perturbation import get_embedding_matrix
from robustpool.settings.defenses import Ascc
from robustpool.text.synonyms import build_token_synonyms
from robustpool.text.tokenizer import TextTokenizer


def build_pack(model, encoder_directory, texts=SPAM_TEXTS):
    (pack,) = iter_packs(tokenize_texts(encoder_directory, texts), model.device)
    return pack


@pytest.mark.parametrize("device", DEVICES)
def test_ascc_perturbation_stays_in_hull_and_increases_loss(get_encoder_directory, device):
    encoder_directory = get_encoder_directory()
    model = train_model(encoder_directory, None, device=device)
    pack = build_pack(model, encoder_directory)
    synonyms = build_token_synonyms(NEIGHBOURS, TextTokenizer(encoder_directory, 64))
    hulls = ConvexHulls(build_vertex_table(model, synonyms, 50), pack)
    torch.manual_seed(0)
    weights = find_adversarial_weights(model, pack, hulls, Ascc(kind="ascc", steps=10), 0.01)
    embeddings = get_embedding_matrix(model.encoder).detach().cpu()
    offset = hulls.compute_offset(model, weights).detach()
    for token, token_offset in zip(pack.token_ids.tolist(), offset.cpu(), strict=True):
        vertices = embeddings[[token, *synonyms.get(token, [])]]
        system = np.vstack([vertices.T, np.ones(len(vertices))])
        assert nnls(system, [*(embeddings[token] + token_offset), 1])[1] < 1e-5

    clean_logits = model(pack)
    uniform_weights = hulls.compute_log_weights(torch.zeros_like(weights)).exp()
    worst_divergence, uniform_divergence = (
        compute_kl_divergence(model, pack, hulls.compute_offset(model, mixture), clean_logits)
        for mixture in (weights, uniform_weights)
    )
    assert worst_divergence > 2 * uniform_divergence > 0
    with model.perturb_embeddings(pack, offset):
        assert (model(pack).log_softmax(1)[:, 1] < clean_logits.log_softmax(1)[:, 1]).all()
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())


def test_ascc_entropy_penalty_makes_weights_sparse(get_encoder_directory):
    encoder_directory = get_encoder_directory()
    model = train_model(encoder_directory, None)
    pack, settings = build_pack(model, encoder_directory), Ascc(kind="ascc", steps=15)
    synonyms = build_token_synonyms(NEIGHBOURS, TextTokenizer(encoder_directory, 64))
    hulls = ConvexHulls(build_vertex_table(model, synonyms, 50), pack)
    dense, sparse = (
        find_adversarial_weights(model, pack, hulls, settings, penalty) for penalty in (0, 1000)
    )
    assert torch.special.entr(sparse).sum() < torch.special.entr(dense).sum() / 2


def test_dne_weights_are_dirichlet_over_two_hop_neighbours(get_encoder_directory):
    encoder_directory = get_encoder_directory()
    tokenizer = TextTokenizer(encoder_directory, 64)
    model = build_defended_model(encoder_directory, "dne")
    model.set_synonyms(build_token_synonyms(CHAINED_SYNONYMS, tokenizer))
    pack = build_pack(model, encoder_directory, ["cash " * 50] * 40)
    hulls = ConvexHulls(model.corners, pack)
    torch.manual_seed(0)
    weights = hulls.compute_log_weights(model.sample_vertex_scores(pack, hulls)).exp()
    is_cash = pack.token_ids[hulls.token_indices] == tokenizer.encode("cash").ids[0]
    assert list(map(tokenizer.decode_token, hulls.vertex_ids[is_cash][:3])) == [
        "cash",
        "prize",
        "bonus",
    ]
    assert (weights[~is_cash] == 1).all()
    for samples, alpha in zip(weights[is_cash].view(-1, 3).T, (1, 1, 0.5), strict=True):
        assert stats.kstest(samples, stats.beta(alpha, 2.5 - alpha).cdf).pvalue > 0.001


def test_dne_ascent_increases_loss_and_trains_synonym_embeddings(get_encoder_directory):
    encoder_directory = get_encoder_directory()
    model = train_model(encoder_directory, {"kind": "dne", "steps": 0}, synonyms=CHAINED_SYNONYMS)
    model.settings = model.settings.model_copy(update={"steps": 3, "step_size": 1.0})
    pack, losses = build_pack(model, encoder_directory, ["offer"]), []
    for loss in dne.generate_ascent_losses(model, pack, torch.tensor([1])):
        loss.backward()
        losses.append(loss.item())
    assert losses == sorted(set(losses))
    assert len(losses) == 4
    second_hop_id = TextTokenizer(encoder_directory, 64).encode("review").ids[0]
    assert get_embedding_matrix(model.encoder).grad.to_dense()[second_hop_id].any()
