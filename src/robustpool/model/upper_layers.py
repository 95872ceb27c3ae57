"""Forward passes that start at an intermediate layer, from given input states."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from robustpool.errors import UserError
from robustpool.model.classifier import Classifier
from robustpool.model.packing import Pack


class UpperLayers:
    """The part of `model` from `layer` upwards.

    `layer` is zero-based. If it equals the layer count, only the pooling and the head remain.
    """

    def __init__(self, model: Classifier, layer: int) -> None:
        self._model = model
        blocks, layer_count = model.encoder.blocks, model.encoder.model.config.num_hidden_layers
        if layer < layer_count and not blocks:
            raise UserError("this encoder's layers share their weights: use `layer: head`")
        self._lower_blocks, self._upper_blocks = blocks[:layer], blocks[layer:]
        self._block_returns_tuple = False

    def parameters(self) -> Iterator[nn.Parameter]:
        """Yield the parameters from `layer` upwards, including any norm after the last block."""
        modules = [*self._upper_blocks, self._model.pooling, self._model.head]
        if self._upper_blocks and (norm := getattr(self._model.encoder.model, "final_norm", None)):
            modules.append(norm)
        for module in modules:
            yield from module.parameters()

    def compute_input_states(self, pack: Pack) -> Tensor:
        """Return the input states of `layer`, `[tokens, dim]`, from a full forward pass."""

        def record_output_type(_block: nn.Module, _inputs: Any, output: Any) -> None:
            self._block_returns_tuple = isinstance(output, tuple)

        with ExitStack() as hooks, self._model.device.autocast():
            for block in self._lower_blocks[:1]:
                hooks.enter_context(block.register_forward_hook(record_output_type))
            layer_states = self._model.encoder.compute_layer_states(pack)
        return layer_states[len(self._lower_blocks) if self._upper_blocks else -1].float()

    def compute_logits(self, pack: Pack, states: Tensor) -> Tensor:
        """Return the logits of `pack` with `states`, `[tokens, dim]`, as the input of `layer`."""
        model = self._model
        if not self._upper_blocks:
            logits: Tensor = model.head(model.pool_states(states, pack))
            return logits
        with self._bypass_lower_blocks(pack, states):
            return model.forward(pack)

    @contextmanager
    def _bypass_lower_blocks(self, pack: Pack, states: Tensor) -> Iterator[None]:
        """Bypass the lower blocks, and pass `states` to the first upper block.

        The Hugging Face model's `forward` still runs, because it builds the masks and positions.
        """
        states_per_call = iter(self._model.encoder.to_model_inputs(pack, states))

        def pass_through(hidden_states: Tensor, *_: Any, **__: Any) -> Any:
            return (hidden_states, None) if self._block_returns_tuple else hidden_states

        def replace_input(_block: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return next(states_per_call), *inputs[1:]

        for block in self._lower_blocks:
            block.forward = pass_through
        try:
            with self._upper_blocks[0].register_forward_pre_hook(replace_input):
                yield
        finally:
            for block in self._lower_blocks:
                del block.forward
