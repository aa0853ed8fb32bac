"""Option handling and text tables. This module does not import torch."""

from argparse import Namespace
from typing import Any

from signn_sj.data.io.options import get_user_options
from signn_sj.errors import InputError

type CommandResult = tuple[dict[str, Any], str]  # The output with --json, and without it.


def get_read_options(args: Namespace) -> dict[str, Any]:
    """Return the keywords of `read_edges` that the user has set. `--no-directed` sets `False`."""
    values = {option.name: getattr(args, option.name, None) for option in get_user_options()}
    return {name: value for name, value in values.items() if value is not None}


def get_set_options(args: Namespace, *names: str) -> dict[str, Any]:
    """Return those of the options `names` that the user has set."""
    values = {name: getattr(args, name, None) for name in names}
    return {k: value for k, value in values.items() if value is not None and value is not False}


def validate_unset(args: Namespace, condition: str, *names: str) -> None:
    """Raise if any of the options `names` is set, because it has no effect under `condition`."""
    for name in get_set_options(args, *names):
        raise InputError(f"`{name}=` has no effect {condition}. Leave it out.")


def format_table(rows: list[list[Any]]) -> str:
    """Align the first column to the left, and the others to the right."""
    cells = [[_format_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    )


def _format_cell(value: object) -> str:
    return "-" if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)
