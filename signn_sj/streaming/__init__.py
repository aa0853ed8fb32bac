"""Predictions kept current as edges arrive."""

from signn_sj.streaming.stream import Stream

__all__ = ["Stream"]
