"""Tokenization, character offsets, text edits and lexicons."""
