"""Checkpoints from which an interrupted training run resumes."""

import time
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from robustpool.files import write_atomically
from robustpool.model.classifier import Classifier
from robustpool.progress import log


@dataclass
class Checkpoint:
    """A periodically saved copy of the model's parameters and the optimizer's state.

    Attributes:
        path: The safetensors file.
        job_hash: Identifies the settings, code and inputs. A file with another hash is ignored.
        interval_seconds: Minimum time between saves.
        resumed_from_step: The number of steps that `restore_state` skipped.
    """

    path: Path
    job_hash: str
    interval_seconds: float
    resumed_from_step: int = 0
    _saved_at: float = field(default_factory=time.monotonic)
    _started_at: float = field(default_factory=time.monotonic)

    @property
    def elapsed_seconds(self) -> float:
        """The training time so far, including that of the jobs that this one resumed from."""
        return time.monotonic() - self._started_at

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self.interval_seconds

    def save_state(
        self, model: Classifier, optimizer: torch.optim.Optimizer, completed_steps: int
    ) -> None:
        tensors = {}
        for name, weight in model.named_parameters():
            tensors[f"{name}:weight"] = weight.detach()
            tensors |= {f"{name}:{key}": tensor for key, tensor in optimizer.state[weight].items()}
        metadata = {
            "stamp": self.job_hash,
            "steps_done": str(completed_steps),
            "seconds": str(self.elapsed_seconds),
            "micro_batch_tokens": str(model.device.micro_batch_tokens),
        }
        with write_atomically(self.path) as temporary_path:
            save_file(tensors, temporary_path, metadata)
        self._saved_at = time.monotonic()

    def restore_state(self, model: Classifier, optimizer: torch.optim.Optimizer) -> int:
        """Load the state if the file matches `job_hash`. Return the number of completed steps."""
        try:
            with safe_open(self.path, "pt") as file:
                metadata = file.metadata()
        except (FileNotFoundError, SafetensorError):
            return 0
        if metadata["stamp"] != self.job_hash:
            return 0

        saved: dict[str, dict[str, torch.Tensor]] = {}
        for tensor_key, tensor in load_file(self.path).items():
            name, _, key = tensor_key.partition(":")
            saved.setdefault(name, {})[key] = tensor.clone()
        state = optimizer.state_dict()
        for index, (name, weight) in enumerate(model.named_parameters()):
            weight.detach().copy_(saved[name].pop("weight"))
            if saved[name]:
                state["state"][index] = saved[name]
        optimizer.load_state_dict(state)

        # Keep any reduction of `micro_batch_tokens` that an out-of-memory error caused.
        micro_batch_tokens = min(
            model.device.micro_batch_tokens, int(metadata["micro_batch_tokens"])
        )
        model.device.micro_batch_tokens = micro_batch_tokens
        self._started_at -= float(metadata["seconds"])
        self.resumed_from_step = int(metadata["steps_done"])
        log.info("resuming after step %d", self.resumed_from_step)
        return self.resumed_from_step
