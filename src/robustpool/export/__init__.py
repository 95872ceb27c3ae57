"""Exported models: saving, loading, the model card, and prediction for files."""
