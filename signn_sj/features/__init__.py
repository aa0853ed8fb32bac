"""Model inputs: pure functions of the graph up to a time, and of the known labels."""
