"""Iteration in chunks."""

from collections.abc import Iterator


def iter_slices(count: int, size: int) -> Iterator[slice]:
    """Cover `count` items with slices of length `size`. The last may extend past the end."""
    return (slice(first, first + size) for first in range(0, count, size))
