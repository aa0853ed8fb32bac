"""The checkpoint format, and the migrations of older checkpoints and streams."""
