"""Lookup of the bundled checkpoints. This module does not import torch."""

import tomllib
from pathlib import Path
from typing import Any

from signn_sj.errors import InputError
from signn_sj.utils.paths import expand_user_path, get_bundled_directory

CONFIG_FILE = "config.json"
PROGRESS_FILE = "progress.safetensors"  # The state of an unfinished run, for `resume`.
SEED_DIRECTORY_PREFIX = "seed_"  # Followed by the seed, if a run has several.


def list_pretrained() -> list[str]:
    """List the checkpoints that ship with the package.

    Returns:
        Their names in alphabetical order, such as `"signn_plus.pubmed"`. `load_pretrained` takes
        any of them.
    """
    configs = get_bundled_directory("zoo").glob(f"*/{CONFIG_FILE}")
    return sorted(path.parent.name for path in configs)


def find_checkpoint(name: str | Path) -> Path:
    """Return the directory of a checkpoint, given its path or its zoo name."""
    directory = expand_user_path(name)
    if (directory / CONFIG_FILE).is_file():
        return directory
    if str(name) in list_pretrained():
        return get_bundled_directory("zoo") / name
    if (directory / PROGRESS_FILE).is_file():
        raise InputError(
            f"The training in {directory} has not finished. Repeat it with `resume=True`."
        )
    if configs := sorted(directory.glob(f"{SEED_DIRECTORY_PREFIX}*/{CONFIG_FILE}")):
        raise InputError(
            f"{directory} has a checkpoint for each seed. Choose one: {configs[0].parent}."
        )
    raise InputError(
        f"{name} is not a checkpoint: expected a directory with {CONFIG_FILE}, or one of "
        f"{', '.join(list_pretrained())}."
    )


def read_zoo_card(name: str) -> dict[str, Any]:
    """Return a zoo checkpoint's data, protocol, command and `scores`."""
    path = get_bundled_directory("zoo") / name / "card.toml"
    return tomllib.loads(path.read_text("utf-8"))
