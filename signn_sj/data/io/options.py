"""The user's options for reading a graph."""

import codecs
from collections.abc import Collection
from dataclasses import Field, dataclass, field, fields
from numbers import Integral
from typing import Any

from signn_sj.data.io.parse_result import ParseResult
from signn_sj.errors import InputError

FILES = ("labels", "features", "signals")  # The options that name a table.
EDGE_ROLES = ("src", "dst", "time", "end", "weight", "edge_type", "edge_label", "edge_sign")
TYPE_ROLES = ("src_type", "dst_type")
EDGE_OPTIONS = (*EDGE_ROLES, *TYPE_ROLES, "edge_features", "key", "skip_incomplete")
FORMAT_OPTIONS = ("date_order", "decimal", "encoding")
CONFIRMATIONS = ("allow_corrections", "allow_jump", "allow_new_scale", "allow_new_ids")
MAX_EDGE_FEATURES = 500
# An option applies only if the data have one of its tables.
_TABLES_BY_OPTION = {
    **dict.fromkeys(EDGE_OPTIONS, ("edges",)),
    **dict.fromkeys(FORMAT_OPTIONS, ("edges", *FILES)),
    **dict.fromkeys(("node", "node_type"), FILES),
    "label": ("labels", "features"),
    "label_time": ("labels",),
    "label_kind": ("labels", "edge labels"),
}


type ColumnKey = str | int | None  # A column's name, or its position from 1.


def _option(metavar: str, text: str, **parser: Any) -> Any:
    return field(default=None, metadata={"metavar": metavar, "help": text, **parser})


def _column(text: str, **parser: Any) -> Any:
    return _option("COLUMN", text, **parser)


def _flag(text: str, action: str = "store_true") -> Any:
    return field(default=None, metadata={"help": text, "action": action})


@dataclass(frozen=True, eq=False)
class ReadOptions:
    """Each field with a help text is a keyword of `read_edges`, and an option of the command line."""

    labels: Any = _option(
        "FILE", "a table of nodes and their labels, with dates if the labels change"
    )
    features: Any = _option(
        "FILE",
        "a table of nodes and their features (numbers or categories), or a .npy array in which "
        "row i is the node with id i",
    )
    signals: Any = _option(
        "FILE", "a table of the nodes' values over time, which are to be forecast"
    )
    src: ColumnKey = _column(
        "the column of the edges' source nodes; every COLUMN is a name or a position from 1, and "
        "most are found without being given"
    )
    dst: ColumnKey = _column(
        "the column of the edges' target nodes; 'none' for events that have one node"
    )
    time: ColumnKey = _column(
        "the column of the edges' times, as dates or numbers; 'none' makes each file a snapshot"
    )
    end: ColumnKey = _column("the column of the times at which edges vanish; 'none' ignores it")
    weight: ColumnKey = _column("the column of positive edge weights; 'none' ignores it")
    edge_type: ColumnKey = _column("the column of edge types; 'none' ignores it")
    edge_label: ColumnKey = _column(
        "the column of edge labels to predict, as classes or numbers; 'none' ignores it"
    )
    edge_sign: ColumnKey = _column(
        "the column of ratings whose signs are the edge classes to predict; 'none' ignores it"
    )
    edge_features: Any = _column(
        "the columns of numbers or categories that describe each edge", nargs="+"
    )
    key: Any = _column(
        "the columns that identify an edge; a row with a known key replaces that row", nargs="+"
    )
    skip_incomplete: bool | None = _flag("skip and count edges without a source, target or time")
    src_type: ColumnKey = _option(
        "NAME",
        "the node type of all sources, or the column of their types; 'none' gives all nodes one "
        "type",
    )
    dst_type: ColumnKey = _option(
        "NAME", "the node type of all targets, or the column of their types"
    )
    node: ColumnKey = _column(
        "the column of node ids in the tables of labels, features and signals"
    )
    label: ColumnKey = _column("the column of labels in the label table")
    label_time: ColumnKey = _column("the column of dates in the label table; 'none' ignores it")
    label_kind: str | None = _option(
        "KIND",
        "whether the labels are classes or numbers; default: as their values suggest",
        choices=("classes", "numbers"),
    )
    node_type: str | None = _option(
        "NAME",
        "the type of all nodes in the tables of labels, features and signals; default: the type "
        "that their ids fit",
    )
    directed: bool | None = _flag(
        "whether edges have a direction, so that incoming and outgoing ones get their own weights; "
        "default: undirected, unless the data say otherwise",
        action="negatable",
    )
    snapshots: int | None = _option(
        "N", "cut the time span into N snapshots of equal length", type=int
    )
    every: str | float | None = _option(
        "PERIOD",
        "the length of a snapshot, such as 6h, 7d, 1mo or 1y, or a number in the time column's "
        "unit; default: a round length that gives at most 48 snapshots",
    )
    date_order: str | None = _option(
        "ORDER",
        "the order of day, month and year in dates such as 05/01/24: dmy, mdy or ymd; default: "
        "the one that fits the whole column",
        choices=("dmy", "mdy", "ymd"),
    )
    decimal: str | None = _option(
        "MARK",
        "the decimal mark in numbers, '.' or ','; default: the one that fits the whole column",
        choices=(".", ","),
    )
    encoding: str | None = _option(
        "NAME",
        "the encoding of text files that are not UTF-8 and have no byte-order mark; default: "
        "cp1252",
    )

    allow_corrections: bool | None = _flag("accept a history that differs from the model's")
    allow_jump: bool | None = _flag("accept times far after the latest known edge")
    allow_new_scale: bool | None = _flag("accept numbers far larger or smaller than the known ones")
    allow_new_ids: bool | None = _flag("accept new ids that look like respellings of known ones")

    # For a model's data: its stored results by table, and the names of the caller's own options.
    stored: dict[str, ParseResult] = field(default_factory=dict)
    requested: Collection[str] | None = None

    def __post_init__(self) -> None:
        for option in get_user_options():
            value = getattr(self, option.name)
            choices = option.metadata.get("choices")
            if choices and value not in (None, *choices):
                raise InputError(f"`{option.name}=` must be one of {choices}, not {value!r}.")
            if "action" in option.metadata and isinstance(value, str):
                raise InputError(f"`{option.name}=` must be True or False, not {value!r}.")
            if "nargs" in option.metadata and value is not None:
                names = [value] if isinstance(value, str | Integral) else value
                object.__setattr__(self, option.name, [str(name) for name in names])
        if (count := len(self.edge_features or ())) > MAX_EDGE_FEATURES and not self.stored:
            raise InputError(
                f"`edge_features=` names {count:,} columns; the limit is {MAX_EDGE_FEATURES:,}. "
                "Select fewer, or reduce them to their principal components."
            )
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"`encoding=` names an unknown encoding: {self.encoding!r}.") from None
        if not isinstance(self.snapshots, Integral | None):
            raise InputError(f"`snapshots=` must be an integer, not {self.snapshots!r}.")

    @property
    def confirmations(self) -> list[str]:
        return [name for name in CONFIRMATIONS if getattr(self, name)]

    def validate_use(self, tables: Collection[str]) -> None:
        """Reject a requested option that has no effect on data with these tables."""
        for name in (option.name for option in get_user_options()):
            is_requested = self.requested is None or name in self.requested
            if not is_requested or getattr(self, name) is None:
                continue
            required = _TABLES_BY_OPTION.get(name)
            if required and not set(required) & set(tables):
                raise InputError(
                    f"`{name}=` applies to a table of {' or '.join(required)}, but none is read "
                    "here. Pass that table, or remove the option."
                )
            is_input = name in ("labels", "features", "edge_features", "edge_label", "edge_sign")
            if is_input and "signals" in tables:
                raise InputError(
                    f"A forecast reads signals and edges only. Remove `{name}=`; a series that "
                    "should be an input can be another column of `signals=`."
                )


def get_user_options() -> list[Field[Any]]:
    return [option for option in fields(ReadOptions) if option.metadata]


def inherit_options(source: dict[str, Any], requested: dict[str, Any]) -> dict[str, Any]:
    """The `ReadOptions` that read new data as a graph's `source`, except for those `requested`."""
    stored = {"edges": ParseResult()}  # A named dataset has one node type, too.
    for table, result in source.get("readings", {}).items():
        overridden = {*requested, *["time"] * (table == "labels" and "label_time" in requested)}
        columns = [(name, "ignored" if r in overridden else r) for name, r in result["columns"]]
        stored[table] = ParseResult.from_json(result | {"columns": columns})
    return {**source.get("options", {}), **requested, "stored": stored, "requested": {*requested}}


def inherit_formats(
    source: dict[str, Any], requested: dict[str, Any], *inherited: str
) -> ReadOptions:
    """`inherit_options` for a table of queries: only the cell formats and the `inherited` options."""
    options = inherit_options(source, requested)
    names = options.keys() & {"stored", *FORMAT_OPTIONS, *requested, *inherited}
    return ReadOptions(**{name: options[name] for name in names})
