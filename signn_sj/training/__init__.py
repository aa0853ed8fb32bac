"""The one training loop."""

from signn_sj.training.run import train

__all__ = ["train"]
