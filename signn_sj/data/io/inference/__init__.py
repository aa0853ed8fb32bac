"""Inference of headers, column roles and layouts from names and values."""
