"""The engine for encoders that read snapshots."""
