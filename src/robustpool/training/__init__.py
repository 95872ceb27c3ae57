"""The shared training loop, its objectives and its checkpoints."""
