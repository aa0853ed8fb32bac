"""The engine for encoders that read single events."""
