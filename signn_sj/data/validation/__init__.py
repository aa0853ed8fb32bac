"""Validation of data against a model's schema, for every command and stream update."""
