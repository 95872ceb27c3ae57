"""Derivation of seeds for independent, named random streams."""

import zlib

import numpy as np


def derive_seed(purpose: str, *numbers: int) -> int:
    """Return a 32-bit seed that depends only on `purpose` and `numbers`."""
    entropy = [zlib.crc32(purpose.encode()), *map(int, numbers)]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])
