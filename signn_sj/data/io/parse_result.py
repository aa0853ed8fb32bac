"""The explicit result of inference on one table. Parsing applies it, and a checkpoint stores it."""

from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class ParseResult:
    """The roles of a table's columns, and the formats of its cells."""

    columns: tuple[tuple[str, str], ...] = ()  # Each column's name, and its role or "ignored".
    has_header: bool = False
    # Of the node columns, where no option or column gave them. None until the ids have been seen.
    node_types: tuple[str, ...] | None = ()
    directed: bool = False  # Whether the source itself declares it.
    date_order: str | None = None
    decimal: str | None = None
    classes: tuple[str, ...] = ()  # The canonical names of text classes.
    has_numbers: bool = False  # Whether the labels are numbers, and not classes.
    categories: tuple[str, ...] = ()  # The features that are not numeric.
    dtypes: dict[str, str] = field(default_factory=dict)  # By role, for the result tables.
    skipped_rows: int = 0  # By `skip_incomplete`.
    replaced_rows: int = 0  # By a later row with the same `key`.

    # Inference keeps these defaults. The migration of older checkpoints sets them.
    has_row_names: bool = False  # A header that is one name short omits the first column.
    is_verbatim: bool = False  # No row is a total, and the id 17.0 differs from 17.
    has_posix_zones: bool = False  # GMT+2 is west of Greenwich, and signals step in UTC.
    first_year: int | None = None  # Start of the century that contains all two-digit years.

    @property
    def roles(self) -> set[str]:
        return {role for _, role in self.columns}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**convert_lists_to_tuples(stored))


def get_edge_result(source: dict[str, Any]) -> dict[str, Any]:
    """The JSON form of the edge table's `ParseResult` in a graph's `source`, or {}."""
    results: dict[str, dict[str, Any]] = source.get("readings", {})
    return results.get("edges", {})


def convert_lists_to_tuples(value: Any) -> Any:
    """Recursively restore the tuples of a dataclass that was stored as JSON."""
    if isinstance(value, dict):
        return {key: convert_lists_to_tuples(item) for key, item in value.items()}
    return tuple(map(convert_lists_to_tuples, value)) if isinstance(value, list) else value
