"""Isolation of forward and backward passes from the caller's precision settings."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from operator import attrgetter

import torch

_BACKENDS = attrgetter("cuda.matmul", "cudnn.conv", "mkldnn.matmul", "mkldnn.conv")(torch.backends)


class _ProcessSettings:
    """A reference-counted override of torch's precision settings, which all threads share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pass_count = 0
        self._restore_stack = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._pass_count:
                self._override_settings()
            self._pass_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._pass_count -= 1
            if not self._pass_count:
                self._restore_stack.close()

    def _override_settings(self) -> None:
        for backend in _BACKENDS:
            self._restore_stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            backend.fp32_precision = "ieee"
        # torch raises an error if this legacy setting disagrees with `fp32_precision`.
        self._restore_stack.callback(
            torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()
        )
        torch.set_float32_matmul_precision("highest")
        # cuDNN builds a new attention plan for every shape, and packs rarely repeat a shape.
        cuda = torch.backends.cuda
        self._restore_stack.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
        cuda.enable_cudnn_sdp(False)


_PROCESS_SETTINGS = _ProcessSettings()


@contextmanager
def use_ieee_float32(device_type: str) -> Iterator[None]:
    """Suspend the caller's autocast, TF32 and reduced-precision matrix products.

    Each of them causes rounding errors above the margin of a threshold or a certificate.
    """
    with _PROCESS_SETTINGS, torch.autocast(device_type, enabled=False):
        yield
