"""SMAAT: adversarial training on the input of one layer, with all lower layers frozen."""

import time
from collections.abc import Sequence

import pandas as pd

from robustpool.defenses.smaat_head import HeadTrainer
from robustpool.defenses.smaat_layers import LayerTrainer
from robustpool.errors import UserError
from robustpool.model.classifier import Classifier
from robustpool.model.geometry import find_last_non_increasing_layer
from robustpool.progress import log
from robustpool.settings.defenses import Smaat
from robustpool.training.context import TrainingContext

# Default epsilons and learning rates, keyed by whether only the head is trained. The values for the
# head are the paper's. The others are within the grid of its figure 4, since a learning rate of 0.1
# is far too high for a transformer layer.
DEFAULT_GRIDS = {True: ([0.1], [0.1]), False: ([0.01], [1e-4])}


def train_smaat(model: Classifier, context: TrainingContext) -> None:
    settings: Smaat = context.settings["defense"]
    layer = layer_count = model.encoder.model.config.num_hidden_layers
    if isinstance(settings.layer, int):
        layer = settings.layer
    elif context.dimensions_path:
        profile = pd.read_parquet(context.dimensions_path, filters=[("fold", "==", context.fold)])
        layer = find_last_non_increasing_layer(profile.sort_values("layer")["dimension"].tolist())
    if layer > layer_count:
        raise UserError(
            f"`layer` is {layer}, but this encoder has {layer_count}: lower it, or write head"
        )
    epsilons, learning_rates = DEFAULT_GRIDS[_is_head_only(model, settings, layer)]
    refit_from_layer(
        model,
        context,
        settings,
        layer,
        settings.epsilon or epsilons,
        settings.learning_rate or learning_rates,
    )


def refit_from_layer(
    model: Classifier,
    context: TrainingContext,
    settings: Smaat,
    layer: int,
    epsilons: Sequence[float],
    learning_rates: Sequence[float],
) -> None:
    """Train from `layer` up for each pair of `epsilons` and `learning_rates`, and keep the best.

    All pairs are evaluated on validation rows under the same PGD, whose radius is the median of
    `epsilons`. The selected values are recorded in `context`.
    """
    start_time = time.perf_counter()
    is_head_only = _is_head_only(model, settings, layer)
    trainer = (
        HeadTrainer(model, context, settings)
        if is_head_only
        else LayerTrainer(model, context, settings, layer)
    )
    forward_pass_seconds = time.perf_counter() - start_time
    epsilon, learning_rate = trainer.search_grid(
        epsilons, learning_rates, validation_epsilon=epsilons[len(epsilons) // 2]
    )
    log.info(
        "trained from layer %d with epsilon %g and learning rate %g", layer, epsilon, learning_rate
    )
    context.selected_hyperparameters.update(
        layer=layer, epsilon=epsilon, learning_rate=learning_rate
    )
    forward_passes = (
        None
        if context.checkpoint.resumed_from_step
        else (time.perf_counter() - start_time) / forward_pass_seconds
    )
    context.record_fields.update(epochs=settings.epochs, forward_passes=forward_passes)


def _is_head_only(model: Classifier, settings: Smaat, layer: int) -> bool:
    trains_pooler = settings.train_pooler and any(True for _ in model.pooling.parameters())
    return layer == model.encoder.model.config.num_hidden_layers and not trains_pooler
