"""The heads: modules that map embeddings to the outputs of a task."""
