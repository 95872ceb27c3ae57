"""SMAAT below the head: the outputs of the frozen layers are computed once and cached on disk."""

import shutil
import tempfile
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from robustpool.defenses.pgd import ProjectedAscent, compute_wrong_log_odds
from robustpool.defenses.selection import select_grid_point
from robustpool.errors import UserError
from robustpool.model.classifier import Classifier
from robustpool.model.packing import Pack, TokenIds
from robustpool.model.upper_layers import UpperLayers
from robustpool.seeding import derive_seed
from robustpool.settings.defenses import Smaat
from robustpool.settings.models import Train
from robustpool.training.context import TrainingContext
from robustpool.training.loop import fit_model, make_optimizer


class LayerTrainer:
    """Trains the layers from `layer` up, one grid point at a time."""

    def __init__(
        self, model: Classifier, context: TrainingContext, settings: Smaat, layer: int
    ) -> None:
        self._model, self._context, self._settings = model, context, settings
        self._ascent = ProjectedAscent(settings.norm, settings.steps, settings.step_size)
        self._upper_layers = UpperLayers(model, layer)
        model.requires_grad_(False)
        for weight in self._upper_layers.parameters():
            weight.requires_grad_()
        for _, matches in model.map_packs(context.train.texts[:2], self._matches_full_forward):
            if not matches:
                raise UserError("this encoder cannot be run from a layer on: use `layer: head`")
        self._cache_states(context.train.texts)

    def search_grid(
        self, epsilons: Sequence[float], learning_rates: Sequence[float], validation_epsilon: float
    ) -> tuple[float, float]:
        """Train the grid, keep the best weights, and return their epsilon and learning rate."""
        grid = [
            (epsilon, learning_rate) for learning_rate in learning_rates for epsilon in epsilons
        ]
        if len(grid) == 1:
            self._train_layers(*grid[0], resumable=True)
            return grid[0]
        initial_weights, predictions, directory = (
            self._snapshot_weights(),
            [],
            self._context.checkpoint.path.parent,
        )
        # Snapshots go to disk, since one per grid point of a large encoder would not fit in memory.
        with tempfile.TemporaryFile(dir=directory) as file:
            for point in grid:
                self._restore_weights(initial_weights)
                self._train_layers(*point, resumable=False)
                predictions.append(self._predict_validation(validation_epsilon))
                file.write(self._snapshot_weights().numpy().tobytes())
            clean, attacked = torch.stack(predictions).unbind(dim=2)
            best_index = select_grid_point(clean, attacked, self._context.validation.targets)
            file.seek(best_index * initial_weights.nbytes)
            self._restore_weights(
                torch.from_numpy(np.fromfile(file, np.float32, len(initial_weights)))
            )
        return grid[best_index]

    def _matches_full_forward(self, pack: Pack) -> bool:
        resumed_logits, full_logits = (
            self._upper_layers.compute_logits(pack, self._upper_layers.compute_input_states(pack)),
            self._model(pack),
        )
        tolerance = 5e-2 if self._model.device.bf16 else 1e-3
        return torch.allclose(resumed_logits, full_logits, rtol=tolerance, atol=tolerance)

    def _cache_states(self, texts: Sequence[TokenIds]) -> None:
        unique_texts = list({ids.tobytes(): ids for ids in texts}.values())
        self._token_offsets: dict[bytes, int] = {}
        token_count, directory = 0, self._context.checkpoint.path.parent
        required_bytes = 4 * self._model.encoder.hidden_size * sum(map(len, unique_texts))
        if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
            raise UserError(
                f"SMAAT below the head needs {required_bytes / 1e9:.1f} GB in {directory} for the "
                f"frozen states, and {free_bytes / 1e9:.1f} GB are free: make room, or use "
                "`layer: head`"
            )
        # Use the results file system for its capacity. The operating system deletes the file even
        # if the process is killed.
        with tempfile.TemporaryFile(dir=directory) as file:
            for pack, states in self._model.map_packs(
                unique_texts, self._upper_layers.compute_input_states
            ):
                file.write(states.cpu().numpy().tobytes())
                for ids in pack.texts:
                    self._token_offsets[ids.tobytes()] = token_count
                    token_count += len(ids)
            file.flush()
            self._states = np.memmap(file, np.float32, "r").reshape(token_count, -1)

    def _load_states(self, pack: Pack) -> Tensor:
        text_states = [
            self._states[self._token_offsets[ids.tobytes()] :][: len(ids)] for ids in pack.texts
        ]
        return torch.from_numpy(np.concatenate(text_states)).to(pack.token_ids.device)

    def _perturb_states(
        self, pack: Pack, states: Tensor, targets: Tensor, epsilon: float
    ) -> Tensor:
        @torch.enable_grad()
        def compute_gradient(perturbed: Tensor) -> Tensor:
            logits = self._upper_layers.compute_logits(pack, perturbed.requires_grad_())
            return torch.autograd.grad(compute_wrong_log_odds(logits, targets).sum(), perturbed)[0]

        if not epsilon:
            return states
        return self._ascent.perturb_inputs(
            states, epsilon, self._ascent.sample_noise(states), compute_gradient
        )

    def _compute_loss(
        self, model: Classifier, pack: Pack, targets: Tensor, epsilon: float
    ) -> Tensor:
        logits = self._upper_layers.compute_logits(
            pack, self._perturb_states(pack, self._load_states(pack), targets, epsilon)
        )
        return functional.cross_entropy(logits, targets, reduction="sum")

    def _train_layers(self, epsilon: float, learning_rate: float, *, resumable: bool) -> None:
        context, shared_fields = self._context, {"epochs", "batch_size", "weight_decay"}
        train_settings = Train(
            learning_rate=learning_rate, **self._settings.model_dump(include=shared_fields)
        )
        fit_model(
            self._model,
            partial(self._compute_loss, epsilon=epsilon),
            context.train.texts,
            context.train.targets,
            train_settings,
            seed=context.seed,
            fold=context.fold,
            checkpoint=context.checkpoint if resumable else None,
            optimizer=make_optimizer(
                self._model.parameters(), train_settings, self._settings.optimizer
            ),
        )

    def _predict_validation(self, epsilon: float) -> Tensor:
        """Return the clean and the attacked prediction of each validation row, `[texts, 2]`."""
        validation = self._context.validation

        def predict_pack(pack: Pack) -> Tensor:
            states = self._upper_layers.compute_input_states(pack)
            targets = validation.targets[pack.text_indices].to(pack.token_ids.device)
            clean_and_perturbed = (states, self._perturb_states(pack, states, targets, epsilon))
            return torch.stack(
                [
                    self._upper_layers.compute_logits(pack, inputs).argmax(dim=1)
                    for inputs in clean_and_perturbed
                ],
                1,
            )

        torch.manual_seed(derive_seed("smaat", self._context.seed, self._context.fold))
        return self._model.map_texts(validation.texts, predict_pack)

    def _snapshot_weights(self) -> Tensor:
        return torch.cat(
            [weight.detach().cpu().flatten() for weight in self._upper_layers.parameters()]
        )

    def _restore_weights(self, snapshot: Tensor) -> None:
        weights = list(self._upper_layers.parameters())
        for weight, saved_values in zip(
            weights, snapshot.split([w.numel() for w in weights]), strict=True
        ):
            weight.detach().copy_(saved_values.view_as(weight))
