"""The spike recorder. Each encoder class registers its implementation with `create_recorder`."""
