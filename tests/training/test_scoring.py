"""Training of scorers: R2BERT's loss, gradient accumulation and selection of the best epoch."""

import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from robustpool.data.scores import ScoreScale, compute_quadratic_weighted_kappa
from robustpool.model.classifier import Classifier
from robustpool.model.device import Device
from robustpool.model.encoder import Encoder
from robustpool.model.packing import iter_packs
from robustpool.model.scorers import predict_scores
from robustpool.settings.models import Train
from robustpool.training import scoring
from robustpool.training.checkpoint import Checkpoint
from robustpool.training.loop import accumulate_gradients
from robustpool.training.objectives import BatchObjective
from robustpool.training.r2bert import compute_r2bert_loss, compute_regression_weight


def build_small_scorer(get_encoder_directory, micro_batch_tokens=None):
    encoder = Encoder(get_encoder_directory())
    torch.manual_seed(0)
    return Classifier(encoder, "cls+top3", 1, Device.from_name("cpu", 32, micro_batch_tokens))


def generate_input_ids(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        np.array([0, *rng.integers(4, 30, length), 2], np.int32)
        for length in rng.integers(3, 30, count)
    ]


def test_loss_and_weight_schedule_match_worked_example():
    regression_weights = [compute_regression_weight(epoch, 60, 1e-6) for epoch in (1, 30, 59)]
    assert regression_weights == pytest.approx([1e-6, 0.5, 1 - 1e-6])
    assert compute_regression_weight(1, 1, 1e-6) > 0.99
    # Scores of 1/2 and 3/4 against 0 and 1, halfway through training.
    logits, targets = torch.tensor([[0.0], [math.log(3)]]), torch.tensor([0.0, 1.0])
    predicted_top_one, target_top_one = 1 / (1 + math.exp(-0.25)), 1 / (1 + math.exp(-1))
    listnet_loss = -target_top_one * math.log(predicted_top_one) - (1 - target_top_one) * math.log(
        1 - predicted_top_one
    )
    loss = compute_r2bert_loss(logits, targets, 5, 10, 1e-6)
    assert float(loss) == pytest.approx((0.25 + 0.0625) / 4 + listnet_loss / 2)


def flatten_gradients(model):
    return torch.cat([weight.grad.to_dense().flatten() for weight in model.parameters()])


@pytest.mark.parametrize("micro_batch_tokens", [1, 70, 10_000])
def test_micro_batching_preserves_listnet_gradient(get_encoder_directory, micro_batch_tokens):
    input_ids, targets = generate_input_ids(12), torch.linspace(0, 1, 12)
    compute_loss = partial(compute_r2bert_loss, epochs=10, first_tau=1e-6)
    reference_model = build_small_scorer(get_encoder_directory, 1)
    unbatched_logits = torch.cat(
        [reference_model(*iter_packs([ids], reference_model.device)) for ids in input_ids]
    )
    (expected := compute_loss(unbatched_logits, targets, 2)).backward()
    model = build_small_scorer(get_encoder_directory, micro_batch_tokens)
    actual = accumulate_gradients(model, BatchObjective(compute_loss), input_ids, targets, 2)
    assert torch.allclose(actual, expected)
    assert torch.allclose(flatten_gradients(model), flatten_gradients(reference_model), atol=1e-6)


def test_recomputed_micro_batch_uses_same_dropout_mask(get_encoder_directory):
    model, outputs = build_small_scorer(get_encoder_directory, 70).train(), []
    model.register_forward_hook(
        lambda _module, _inputs, logits: outputs.append(logits.detach().clone())
    )
    objective = BatchObjective(partial(compute_r2bert_loss, epochs=10, first_tau=1e-6))
    accumulate_gradients(model, objective, generate_input_ids(12), torch.linspace(0, 1, 12))
    first_pass_count = len(outputs) // 2
    assert first_pass_count > 1
    assert all(map(torch.equal, outputs[:first_pass_count], outputs[first_pass_count + 1 :]))


def run_scorer_training(model, output_directory, epochs=4, learning_rate=2e-3):
    input_ids = generate_input_ids(60)
    rows = pd.DataFrame(
        {"input_ids": input_ids, "label": [str(len(ids) // 6) for ids in input_ids]}
    )
    checkpoint = Checkpoint(output_directory / "resume", "stamp", 0)
    train_settings = Train(epochs=epochs, learning_rate=learning_rate, batch_size=16)
    options = {
        "seed": 0,
        "fold": 0,
        "checkpoint": checkpoint,
        "output_path": output_directory / "kept",
    }
    return scoring.train_scorer(model, rows[:40], rows[40:], train_settings, 1e-6, **options), rows


def test_bias_is_initialized_to_logit_of_mean_score(get_encoder_directory, tmp_path):
    model = build_small_scorer(get_encoder_directory)
    _, rows = run_scorer_training(model, tmp_path, 1, 1e-12)
    scores = rows["label"][:40].astype(int)
    normalized_mean = (scores.mean() - scores.min()) / (scores.max() - scores.min())
    assert float(model.head.bias.detach().sigmoid()) == pytest.approx(normalized_mean)


def test_best_epoch_is_kept_across_interruption(get_encoder_directory, tmp_path, monkeypatch):
    def train_with_kappas(run_name, kappas):
        model, remaining_kappas, head_weights = (
            build_small_scorer(get_encoder_directory),
            iter(kappas),
            [],
        )

        def return_next_kappa(_gold, _predicted):
            head_weights.append(model.head.weight.detach().clone())
            return next(remaining_kappas)

        monkeypatch.setattr(scoring, "compute_quadratic_weighted_kappa", return_next_kappa)
        return run_scorer_training(model, tmp_path / run_name)[0], head_weights

    summary, expected_head_weights = train_with_kappas("uninterrupted", [0.1, 0.7, 0.3, 0.2])
    best_weights = load_file(tmp_path / "uninterrupted/kept")
    assert (summary["epoch"], summary["validation_qwk"]) == (2, 0.7)
    assert best_weights["head.weight"].equal(expected_head_weights[1])
    with pytest.raises(StopIteration):
        train_with_kappas("interrupted", [0.1, 0.7])
    assert train_with_kappas("interrupted", [0.3, 0.2])[1][-1].equal(expected_head_weights[-1])
    assert all(
        best_weights[name].equal(weight)
        for name, weight in load_file(tmp_path / "interrupted/kept").items()
    )
    assert train_with_kappas("interrupted", [])[0]["epoch"] == 2


def test_scorer_fits_training_data(get_encoder_directory, tmp_path):
    model = build_small_scorer(get_encoder_directory)
    _, rows = run_scorer_training(model, tmp_path, 12)
    predicted_scores = predict_scores(
        model, rows["input_ids"][:40], ScoreScale.from_training_rows(rows[:40])
    )
    assert compute_quadratic_weighted_kappa(rows["label"][:40].astype(int), predicted_scores) > 0.7
