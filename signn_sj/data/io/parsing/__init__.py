"""Conversion of cells to ids, numbers, times, labels and features."""
