"""The graph, how it is read and written, what a model remembers of it, and its splits."""
