"""Padding-free encoder execution, the classifiers built on it, and layer geometry."""
