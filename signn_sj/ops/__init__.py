"""Tensor operations on packed (node, snapshot) rows: a plain reference and kernels for each."""
