"""Device selection, precision, micro-batch size, out-of-memory retries and allocator tuning."""

import ctypes
import platform
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch

from robustpool.errors import UserError
from robustpool.model.precision import use_ieee_float32
from robustpool.progress import log

# Tokens times hidden size per forward pass: about the CPU's cache size, or 25 GB on a GPU.
MICRO_BATCH_ACTIVATIONS = {"cpu": 2**19, "cuda": 2**25}
# The overhead of one attention call, as the number of query-key pairs that take as long.
ATTENTION_CALL_COST = {"cpu": 2**11, "cuda": 2**21}
# The `mallopt` options M_TRIM_THRESHOLD (-1) and M_MMAP_THRESHOLD (-3), at their maximum values.
MALLOPT_OPTIONS = {-1: 2**31 - 1, -3: 2**25}


@dataclass
class Device:
    """The execution settings of a model.

    Attributes:
        torch_device: The device that holds the weights and packs.
        bf16: Whether `autocast` enables bfloat16.
        micro_batch_tokens: Maximum tokens per pack. `retry_on_oom` may lower it.
        call_cost: Overhead of one attention call, in query-key pairs. A pack starts a new padded
            batch when its padding would cost more.
        model_seconds: Total wall-clock time that the host has spent in `retry_on_oom`.
    """

    torch_device: torch.device
    bf16: bool
    micro_batch_tokens: int
    call_cost: int
    model_seconds: float = 0

    @classmethod
    def from_name(
        cls,
        device_name: str,
        hidden_size: int,
        micro_batch_tokens: int | None,
        *,
        float32: bool = False,
    ) -> "Device":
        """Select a device. A GPU uses bf16 if it supports it, unless `float32` is set.

        Args:
            device_name: "cpu", "cuda", or "auto" for a GPU if one is available.
            hidden_size: The encoder's hidden size.
            micro_batch_tokens: Maximum tokens per pack, or None to derive it from `hidden_size`.
            float32: Whether to disable bf16.
        """
        use_cuda = device_name != "cpu" and torch.cuda.is_available()
        if device_name == "cuda" and not use_cuda:
            raise UserError(
                f"a GPU was requested, but torch {torch.__version__} finds no CUDA device (a CPU "
                "build, or an old driver): correct that, or use the device cpu"
            )
        device_type = "cuda" if use_cuda else "cpu"
        return cls(
            torch.device(device_type),
            bf16=use_cuda
            and not float32
            and torch.cuda.is_bf16_supported(including_emulation=False),
            micro_batch_tokens=micro_batch_tokens
            or MICRO_BATCH_ACTIVATIONS[device_type] // hidden_size,
            call_cost=ATTENTION_CALL_COST[device_type],
        )

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.torch_device.type, dtype=torch.bfloat16, enabled=self.bf16)

    def retry_on_oom[T](self, function: Callable[[], T], max_text_length: int) -> T:
        """Call `function` in IEEE float32, halving `micro_batch_tokens` after each OOM error.

        Args:
            function: Builds its packs from the current `micro_batch_tokens` on every call.
            max_text_length: Token count of the longest text, below which a pack cannot shrink.

        Raises:
            UserError: If the longest text alone does not fit in memory.
        """
        while True:
            start_time = time.perf_counter()
            try:
                with use_ieee_float32(self.torch_device.type):
                    return function()
            except torch.OutOfMemoryError:
                if self.micro_batch_tokens <= max_text_length // 2:
                    raise UserError(
                        f"one message of {max_text_length} tokens does not fit in the device's "
                        "memory: lower max_length or use a smaller encoder"
                    ) from None
            finally:
                self.model_seconds += time.perf_counter() - start_time
            # Outside the handler, the traceback no longer holds the failed pass's tensors.
            self.micro_batch_tokens //= 2
            torch.cuda.empty_cache()
            log.warning("out of memory; micro-batches now hold %d tokens", self.micro_batch_tokens)

    def get_record_fields(self) -> dict[str, Any]:
        """Return the fields that describe this device in a job's record."""
        is_cuda = self.torch_device.type == "cuda"
        return {
            "device": self.torch_device.type,
            "gpu_name": torch.cuda.get_device_name() if is_cuda else None,
            "precision": "bf16" if self.bf16 else "float32",
            "threads": torch.get_num_threads(),
            "micro_batch_tokens": self.micro_batch_tokens,
            "model_seconds": round(self.model_seconds, 2),
        }


def disable_heap_trimming() -> None:
    """Stop glibc from returning freed memory to the operating system after each pass.

    Reacquiring that memory takes up to a third of a training step. The setting is process-wide, so
    do not call this in a user's process.
    """
    for option, value in MALLOPT_OPTIONS.items() if platform.libc_ver()[0] == "glibc" else ():
        ctypes.CDLL(None).mallopt(option, value)


def increase_trim_threshold() -> None:
    """Raise glibc's dynamic trim threshold by allocating and freeing one large block.

    glibc retains twice as much freed memory as the largest block freed so far. That suffices for
    inference and, unlike `disable_heap_trimming`, sets no allocator option.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)
