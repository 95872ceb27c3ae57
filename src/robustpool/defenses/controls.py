"""Control models that have SMAAT's side effects without its adversarial training."""

import json
from copy import deepcopy

from safetensors import safe_open

from robustpool.defenses.smaat import refit_from_layer
from robustpool.model.classifier import Classifier
from robustpool.model.prediction import compute_logit_gap
from robustpool.training.context import TrainingContext


def train_refit(model: Classifier, context: TrainingContext) -> None:
    """Repeat the SMAAT model's training (same layer, learning rate and batches) with epsilon 0."""
    with safe_open(context.controlled_weights_path, "pt") as weights:
        hyperparameters = json.loads(weights.metadata()["chosen"])
    settings = context.settings["controlled"]
    refit_from_layer(
        model,
        context,
        settings,
        hyperparameters["layer"],
        [0.0],
        [hyperparameters["learning_rate"]],
    )


def train_scaled(model: Classifier, context: TrainingContext) -> None:
    """Scale the standard model's head to the SMAAT model's median validation logit gap."""
    assert context.controlled_weights_path is not None
    smaat_model = deepcopy(model)
    smaat_model.load_weights(context.controlled_weights_path)
    target_gap, current_gap = (
        compute_logit_gap(classifier.compute_logits(context.validation.texts))
        for classifier in (smaat_model, model)
    )
    factor = target_gap / current_gap if target_gap and current_gap else 1.0
    for weight in model.head.parameters():
        weight.detach().mul_(factor)
    context.selected_hyperparameters["factor"] = factor
