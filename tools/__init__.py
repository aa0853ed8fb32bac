"""Development scripts. Run them from the repository root, as `python -m tools.PACKAGE.MODULE`."""
