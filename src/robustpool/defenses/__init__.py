"""Defence trainers, one module per defence, and their shared utilities."""
