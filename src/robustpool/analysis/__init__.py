"""Metrics, significance tests, and probes of how an injection changes a model's activations."""
