"""The directories of bundled and cached files, and the normalization of paths."""

import os
from pathlib import Path

import platformdirs


def get_bundled_directory(name: str) -> Path:
    """Return `zoo` or `datasets`: inside an installed package, or beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


def get_cache_directory() -> Path:
    return Path(os.environ.get("SIGNN_CACHE") or platformdirs.user_cache_dir("signn_sj"))


def expand_user_path(name: str | Path) -> Path:
    """Expand a leading `~`, unless its home directory is unknown."""
    return Path(os.path.expanduser(name))  # noqa: PTH111  `Path.expanduser` would raise.


def resolve_real_path(name: str | Path) -> Path:
    """Return the absolute path without symbolic links. `Path.resolve` would raise on a cycle."""
    return Path(os.path.realpath(expand_user_path(name)))
