"""SMAAT and its controls, compared with closed forms and plain training loops."""

import json
from copy import deepcopy

import pandas as pd
import pytest
import torch
from torch.nn import functional

from helpers.attacks import load_victim
from helpers.models import DEVICES, build_classifier
from helpers.synthetic_data import ARCHITECTURES, generate_messages
from robustpool.defenses.controls import train_refit, train_scaled
from robustpool.defenses.pgd import ProjectedAscent, compute_wrong_log_odds
from robustpool.defenses.selection import select_grid_point
from robustpool.defenses.smaat import train_smaat
from robustpool.defenses.smaat_head import compute_head_logits, perturb_pooled_vectors
from robustpool.errors import UserError
from robustpool.model.packing import iter_packs
from robustpool.model.prediction import compute_logit_gap
from robustpool.model.upper_layers import UpperLayers
from robustpool.settings.defenses import Smaat
from robustpool.settings.models import Train
from robustpool.text.tokenizer import TextTokenizer
from robustpool.training.checkpoint import Checkpoint
from robustpool.training.context import DatasetSplit, TrainingContext
from robustpool.training.loop import make_shuffled_batches

MESSAGES = generate_messages(72, max_words=12)


@pytest.fixture
def make_context(tmp_path):
    """A factory of SMAAT training contexts with 48 training and 24 validation rows."""

    def build_context(encoder_directory, profile_path=None, controlled_path=None, **settings):
        tokenizer = TextTokenizer(encoder_directory, 64)
        table = pd.DataFrame(MESSAGES, columns=["text", "label"])
        table["input_ids"] = tokenizer.tokenize_texts(table["text"].tolist())["input_ids"]
        train, validation = (
            DatasetSplit.from_rows(rows, ["ham", "spam"]) for rows in (table[:48], table[48:])
        )
        defense = Smaat(**{"kind": "smaat", "epochs": 2, "batch_size": 16} | settings)
        checkpoint = Checkpoint(tmp_path / "resume.safetensors", "fingerprint", 600)
        job_settings = {"defense": defense, "controlled": defense}
        return TrainingContext(
            job_settings,
            train,
            validation,
            0,
            0,
            checkpoint,
            tokenizer,
            profile_path,
            controlled_path,
        )

    return build_context


def find_changed_weights(model, previous_state):
    return {
        name
        for name, weight in model.state_dict().items()
        if not torch.equal(weight, previous_state[name])
    }


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize(
    ("norm", "order", "dual_order", "steps"), [("linf", torch.inf, 1, 5), ("l2", 2, 2, 5)]
)
def test_pgd_reaches_closed_form_worst_case_of_linear_head(norm, order, dual_order, steps, scale):
    torch.manual_seed(0)
    heads, pooled = scale * torch.randn(3, 2, 17), torch.randn(40, 16)
    epsilon, targets = torch.tensor([0.0, 0.1, 0.8])[:, None, None], torch.arange(40) % 2
    gold = functional.one_hot(targets).T.float()
    # L2 steps converge to the optimum only asymptotically, so they need a large step size.
    ascent = ProjectedAscent(norm, steps, None if norm == "linf" else 10)
    perturbed = perturb_pooled_vectors(heads, pooled, gold, epsilon, ascent)
    assert ((perturbed - pooled).norm(order, dim=2, keepdim=True) <= epsilon + 1e-6).all()

    def compute_margins(vectors):
        return (compute_head_logits(heads, vectors) * (2 * gold - 1)).sum(dim=1) / scale

    dual_norms = (heads[:, 0, :-1] - heads[:, 1, :-1]).norm(dual_order, dim=1)[:, None] / scale
    expected = compute_margins(pooled) - epsilon[:, 0] * dual_norms
    torch.testing.assert_close(compute_margins(perturbed), expected, atol=1e-4, rtol=1e-4)


def test_ascent_direction_equals_cross_entropy_gradient_direction():
    torch.manual_seed(0)
    logits, targets = torch.randn(9, 4, requires_grad=True), torch.arange(9) % 4
    (actual,) = torch.autograd.grad(compute_wrong_log_odds(logits, targets).sum(), logits)
    (expected,) = torch.autograd.grad(functional.cross_entropy(logits, targets), logits)
    torch.testing.assert_close(functional.normalize(actual), functional.normalize(expected))


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_head_training_matches_plain_loop_on_closed_form(
    get_encoder_directory, make_context, optimizer
):
    model = build_classifier(get_encoder_directory(), "top3")
    context = make_context(
        get_encoder_directory(), layer="head", epsilon=0.05, learning_rate=0.01, optimizer=optimizer
    )
    pooled = model.map_texts(
        context.train.texts, lambda pack: model.pool_states(model.compute_token_states(pack), pack)
    )
    head, targets = deepcopy(model.head), context.train.targets
    optimizer_class = {"adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[optimizer]
    reference_optimizer = optimizer_class(head.parameters(), 0.01, weight_decay=0.01)
    for rows in make_shuffled_batches(48, Train(epochs=2, batch_size=16), 0, 0):
        direction = (head.weight[1 - targets[rows]] - head.weight[targets[rows]]).sign()
        functional.cross_entropy(head(pooled[rows] + 0.05 * direction), targets[rows]).backward()
        reference_optimizer.step()
        reference_optimizer.zero_grad()
    train_smaat(model, context)
    torch.testing.assert_close(model.head.state_dict(), head.state_dict(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("layer", "trained_blocks", "expected_passes"),
    # A frozen first block runs once, to cache its output. At layer 0 it is trained, so it also runs
    # for the PGD step and for the update in each of the 3 epochs.
    [(0, [".0.", ".1."], 1 + 2 * 3), (1, [".1."], 1), ("head", [], 1)],
    ids=["0", "1", "head"],
)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_frozen_layers_are_unchanged_and_run_once(
    get_encoder_directory,
    make_context,
    architecture,
    layer,
    trained_blocks,
    expected_passes,
    device,
):
    encoder_directory = get_encoder_directory(architecture)
    model = build_classifier(encoder_directory, device=device)
    initial_state, token_counts = deepcopy(model.state_dict()), []
    blocks = next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    linears = [module for module in blocks[0].modules() if isinstance(module, torch.nn.Linear)]
    linears[-1].register_forward_hook(
        lambda _, __, output: token_counts.append(output[..., 0].numel())
    )
    context = make_context(encoder_directory, layer=layer, steps=1, epochs=3, batch_size=48)
    train_smaat(model, context)

    changed_names = find_changed_weights(model, initial_state)
    required = ["head.", *trained_blocks]
    allowed = [*required, "final_norm"] if trained_blocks else required
    assert all(any(substring in name for substring in allowed) for name in changed_names)
    assert all(any(substring in name for name in changed_names) for substring in required)
    # Padding and the two-text self-check add up to 21%, depending on the architecture.
    passes = sum(token_counts) / sum(map(len, context.train.texts))
    assert expected_passes <= passes < 1.5 * expected_passes


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_upper_layers_use_supplied_states(get_encoder_directory, make_context, architecture):
    encoder_directory = get_encoder_directory(architecture)
    model = build_classifier(encoder_directory, micro_batch_tokens=500)
    ids = make_context(encoder_directory).train.texts[0]
    reversed_ids = ids.copy()
    reversed_ids[1:-1] = ids[1:-1][::-1]
    (pack,) = iter_packs([ids], model.device)
    (reversed_pack,) = iter_packs([reversed_ids], model.device)
    for layer in range(3):
        upper_layers = UpperLayers(model, layer)
        logits = upper_layers.compute_logits(pack, upper_layers.compute_input_states(reversed_pack))
        torch.testing.assert_close(logits, model(reversed_pack))


def test_auto_layer_comes_from_profile_and_explicit_layer_is_validated(
    get_encoder_directory, make_context, tmp_path
):
    encoder_directory = get_encoder_directory()
    profile = pd.DataFrame({"fold": [0, 0, 0, 1], "layer": [0, 1, 2, 0], "dimension": [9, 4, 5, 1]})
    profile.to_parquet(tmp_path / "profile")
    context = make_context(encoder_directory, tmp_path / "profile", epochs=1)
    train_smaat(build_classifier(encoder_directory), context)
    assert context.selected_hyperparameters == {"layer": 1, "epsilon": 0.01, "learning_rate": 1e-4}
    with pytest.raises(UserError, match="`layer` is 3, but this encoder has 2"):
        train_smaat(build_classifier(encoder_directory), make_context(encoder_directory, layer=3))


@pytest.mark.parametrize("layer", [1, "head"])
def test_grid_search_weights_equal_single_run_at_best_point(
    attack_assets_directory, make_context, layer
):
    model_directory = attack_assets_directory / "classifier"
    grid_model, single_model = (load_victim(attack_assets_directory, scale=-0.1) for _ in range(2))
    grid = {"epsilon": [0.001, 0.002], "learning_rate": [1e-9, 0.01]}
    context = make_context(model_directory, layer=layer, **grid, epochs=4, steps=1)
    train_smaat(grid_model, context)
    assert context.selected_hyperparameters["learning_rate"] == 0.01
    train_smaat(
        single_model,
        make_context(model_directory, **context.selected_hyperparameters, epochs=4, steps=1),
    )
    torch.testing.assert_close(
        grid_model.state_dict(), single_model.state_dict(), atol=1e-5, rtol=1e-4
    )


def test_grid_selection_uses_balanced_accuracy():
    targets = (torch.arange(100) < 10).long()
    majority_class, one_error = torch.zeros_like(targets), torch.cat([targets[:-1], targets[:1]])
    clean = torch.stack([majority_class, targets, one_error])
    all_wrong = 1 - targets
    half_wrong = torch.where(torch.arange(100) % 2 == 0, targets, all_wrong)
    assert (
        select_grid_point(clean, torch.stack([majority_class, all_wrong, all_wrong]), targets) == 1
    )
    assert (
        select_grid_point(clean, torch.stack([majority_class, all_wrong, half_wrong]), targets) == 2
    )


@pytest.mark.parametrize("train_pooler", [False, True])
def test_train_pooler_setting_controls_hf_classifier_pooler(
    attack_assets_directory, make_context, train_pooler
):
    model = load_victim(attack_assets_directory)
    initial_state = deepcopy(model.state_dict())
    model_directory = attack_assets_directory / "classifier"
    train_smaat(model, make_context(model_directory, layer="head", train_pooler=train_pooler))
    modules = {name.partition(".")[0] for name in find_changed_weights(model, initial_state)}
    assert modules == ({"head", "pooling"} if train_pooler else {"head"})


def test_controls_match_logit_gap_and_refit_with_zero_epsilon(
    attack_assets_directory, make_context, tmp_path
):
    model_directory = attack_assets_directory / "classifier"
    weights_path = tmp_path / "smaat.safetensors"
    base_model, smaat_model, scaled_model, refit_model, zero_epsilon_model = (
        load_victim(attack_assets_directory) for _ in range(5)
    )
    context = make_context(model_directory, layer="head", learning_rate=[0.05, 0.2])
    train_smaat(smaat_model, context)
    smaat_model.save_weights(weights_path, {"chosen": json.dumps(context.selected_hyperparameters)})

    train_scaled(scaled_model, make_context(model_directory, controlled_path=weights_path))
    base_logits, smaat_logits, scaled_logits = (
        model.compute_logits(context.validation.texts)
        for model in (base_model, smaat_model, scaled_model)
    )
    assert compute_logit_gap(scaled_logits) == pytest.approx(
        compute_logit_gap(smaat_logits), rel=1e-4
    )
    expected_logits = base_logits * compute_logit_gap(smaat_logits) / compute_logit_gap(base_logits)
    torch.testing.assert_close(scaled_logits, expected_logits)

    refit_context = make_context(
        model_directory, controlled_path=weights_path, learning_rate=[0.05, 0.2]
    )
    train_refit(refit_model, refit_context)
    train_smaat(
        zero_epsilon_model,
        make_context(model_directory, **context.selected_hyperparameters | {"epsilon": 0}),
    )
    assert not find_changed_weights(refit_model, zero_epsilon_model.state_dict())
    assert find_changed_weights(refit_model, smaat_model.state_dict())
