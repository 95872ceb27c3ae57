"""The training loop: batch order, determinism, checkpoints and out-of-memory recovery."""

import errno

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel

from helpers.models import DEVICES, build_classifier, tokenize_texts
from helpers.synthetic_data import generate_messages
from robustpool.errors import UserError
from robustpool.model.classifier import Classifier
from robustpool.model.device import Device
from robustpool.model.encoder import Encoder
from robustpool.model.perturbation import get_embedding_matrix
from robustpool.settings.models import Train
from robustpool.training.checkpoint import Checkpoint
from robustpool.training.embedding_subset import use_embedding_subset
from robustpool.training.loop import fit_model, make_shuffled_batches
from robustpool.training.objectives import compute_cross_entropy

TEXTS, LABELS = zip(*generate_messages(30), strict=True)
TARGETS = torch.tensor([int(label == "spam") for label in LABELS])
RECIPE = Train(epochs=2, learning_rate=1e-3, batch_size=8)


class SimulatedCrashError(Exception):
    pass


@pytest.fixture
def inputs(get_encoder_directory):
    return tokenize_texts(get_encoder_directory(), TEXTS)


@pytest.fixture
def train_model(get_encoder_directory, inputs, tmp_path):
    """A function that trains a new model, and keeps its last `Checkpoint` as `.checkpoint`."""

    def run_training(
        objective=compute_cross_entropy,
        pooling="cls+top3",
        seed=0,
        fingerprint="a",
        micro_batch_tokens=500,
        recipe=RECIPE,
    ):
        device = Device(torch.device("cpu"), False, micro_batch_tokens, 100)
        model = Classifier(Encoder(get_encoder_directory()), pooling, 2, device)
        checkpoint = Checkpoint(tmp_path / "resume.safetensors", fingerprint, 0)
        run_training.checkpoint = checkpoint
        fit_model(
            model, objective, inputs, TARGETS, recipe, seed=seed, fold=0, checkpoint=checkpoint
        )
        checkpoint.path.unlink(missing_ok=True)
        return model

    return run_training


def have_equal_weights(first_model, second_model):
    return all(map(torch.equal, first_model.parameters(), second_model.parameters()))


def make_crashing_objective(successful_steps):
    calls = iter(range(successful_steps))

    def compute_loss(*arguments):
        if next(calls, None) is None:
            raise SimulatedCrashError
        return compute_cross_entropy(*arguments)

    return compute_loss


def make_memory_limited_objective(max_tokens):
    def compute_loss(model, pack, targets):
        loss = compute_cross_entropy(model, pack, targets)
        if len(pack.token_ids) > max_tokens:
            loss.backward()
            raise torch.OutOfMemoryError
        return loss

    return compute_loss


def test_every_epoch_is_new_permutation_of_all_rows():
    batches = make_shuffled_batches(30, RECIPE, 0, 0)
    assert [len(batch) for batch in batches] == [8, 8, 8, 6] * 2
    first_epoch, second_epoch = np.concatenate(batches).reshape(2, 30).tolist()
    assert sorted(first_epoch) == sorted(second_epoch) == list(range(30))
    assert first_epoch != second_epoch


def test_batches_are_independent_of_pooling(train_model):
    def record_batches(pooling):
        batches = []

        def compute_loss(model, pack, targets):
            batches.append(pack.token_ids.tolist())
            return compute_cross_entropy(model, pack, targets)

        train_model(compute_loss, pooling)
        return batches

    assert record_batches("cls") == record_batches("cls+top3") == record_batches("mean")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ["bert", "roberta", "modernbert"])
def test_embedding_subset_training_matches_full_training(
    get_encoder_directory, architecture, device
):
    encoder_directory = get_encoder_directory(architecture)
    recipe = RECIPE.model_copy(update={"weight_decay": 5})
    inputs = tokenize_texts(encoder_directory, TEXTS)
    full_model, subset_model = (
        build_classifier(encoder_directory, "mean", device=device) for _ in range(2)
    )
    options = {"seed": 0, "fold": 0, "checkpoint": None}
    fit_model(full_model, compute_cross_entropy, inputs, TARGETS, recipe, **options)
    with use_embedding_subset(subset_model, inputs, recipe):
        fit_model(subset_model, compute_cross_entropy, inputs, TARGETS, recipe, **options)
        assert (
            len(get_embedding_matrix(subset_model.encoder))
            < len(get_embedding_matrix(full_model.encoder)) / 1.5
        )
    torch.testing.assert_close(
        get_embedding_matrix(subset_model.encoder), get_embedding_matrix(full_model.encoder)
    )
    torch.testing.assert_close(
        subset_model.compute_logits(inputs), full_model.compute_logits(inputs)
    )


def test_seed_determines_weights(train_model):
    assert have_equal_weights(train_model(), train_model())
    assert not have_equal_weights(train_model(), train_model(seed=1))


def test_training_without_dropout_matches_adamw_on_padded_batches(
    train_model, get_encoder_directory, inputs
):
    initial_head = []

    def compute_loss_without_dropout(model, pack, targets):
        if not initial_head:
            initial_head.extend(
                weight.detach().clone().requires_grad_() for weight in model.head.parameters()
            )
        return compute_cross_entropy(model.eval(), pack, targets)

    model = train_model(compute_loss_without_dropout, "cls", micro_batch_tokens=60)
    reference = AutoModel.from_pretrained(get_encoder_directory()).eval()
    optimizer = torch.optim.AdamW([*reference.parameters(), *initial_head], 1e-3, weight_decay=0.01)

    def compute_reference_logits(rows):
        ids = pad_sequence([torch.tensor(inputs[row]).long() for row in rows], True, 1)
        states = reference(ids, attention_mask=ids != 1).last_hidden_state
        return torch.nn.functional.linear(states[:, 0], *initial_head)

    for rows in make_shuffled_batches(30, RECIPE, 0, 0):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(compute_reference_logits(rows), TARGETS[rows]).backward()
        optimizer.step()
    expected = compute_reference_logits(range(30))
    torch.testing.assert_close(model.compute_logits(inputs), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("steps", [1, 4, 7])
def test_resumed_training_matches_uninterrupted_training(train_model, steps):
    with pytest.raises(SimulatedCrashError):
        train_model(make_crashing_objective(steps))
    resumed_model = train_model()
    assert train_model.checkpoint.resumed_from_step == steps
    assert have_equal_weights(resumed_model, train_model())


def test_stale_or_corrupt_checkpoint_is_ignored(train_model):
    with pytest.raises(SimulatedCrashError):
        train_model(make_crashing_objective(3), seed=5, fingerprint="other")
    model_after_stale_checkpoint = train_model()
    train_model.checkpoint.path.write_bytes(b"not a checkpoint")
    assert have_equal_weights(model_after_stale_checkpoint, train_model())


def test_full_disk_preserves_last_checkpoint(train_model, monkeypatch, tmp_path):
    def save_to_full_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(SimulatedCrashError):
        train_model(make_crashing_objective(3))
    with monkeypatch.context() as patch:
        patch.setattr("robustpool.training.checkpoint.save_file", save_to_full_disk)
        with pytest.raises(OSError, match="No space left"):
            train_model()
    assert [path.name for path in tmp_path.iterdir()] == ["resume.safetensors"]
    resumed_model = train_model()
    assert train_model.checkpoint.resumed_from_step == 3
    assert have_equal_weights(resumed_model, train_model())


def test_nan_loss_error_names_step_and_learning_rate(train_model):
    with pytest.raises(UserError, match=r"loss is nan at step \d.*lower the learning_rate"):
        train_model(recipe=Train(learning_rate=1e30, batch_size=8))


def test_out_of_memory_in_training_only_reduces_micro_batch_size(train_model):
    model = train_model(make_memory_limited_objective(50), micro_batch_tokens=400)
    assert model.device.micro_batch_tokens == 50
    assert have_equal_weights(model, train_model(micro_batch_tokens=50))
    with pytest.raises(UserError, match="lower max_length"):
        train_model(make_memory_limited_objective(3))


def test_out_of_memory_in_inference_retries_with_smaller_micro_batches(train_model, inputs):
    def forward_with_memory_limit(pack):
        if len(pack.token_ids) > 70:
            raise torch.OutOfMemoryError
        return model(pack)

    model = train_model()
    expected = model.compute_logits(inputs)
    torch.testing.assert_close(model.map_texts(inputs, forward_with_memory_limit), expected)
    assert model.device.micro_batch_tokens == 62
