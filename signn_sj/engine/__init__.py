"""Runs the layers of `nn/` on all snapshots at once, within a memory budget. It adds no equation."""
