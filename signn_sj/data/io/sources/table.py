"""An unparsed table, with lookup of columns by role and cell locations for error messages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any, NoReturn, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from signn_sj.data.io.inference.column_names import ROLE_NAMES, normalize_name
from signn_sj.data.io.inference.column_profile import ColumnProfile
from signn_sj.data.io.options import ReadOptions
from signn_sj.data.io.parse_result import ParseResult
from signn_sj.errors import InputError

_REQUIRED_ROLES = ("src", "node")  # For these, "none" can only be a column's name.
_TYPED_ROLES = ("src", "dst", "time", "label", "edge_label")  # Results have these columns.


@dataclass(frozen=True, eq=False)
class RawColumn:
    name: str  # Its position from 1, if it has no name.
    values: pa.ChunkedArray
    locate: Callable[[int], str]  # A row's location, for error messages.
    options: ReadOptions
    separator: str | None = None  # None unless the values come from a text file.
    stored: ParseResult | None = None  # How the training data's table was read.
    is_multiline: bool = False  # Whether a cell of its text file may span several lines.
    formats: dict[str, Any] = field(default_factory=dict)  # `ParseResult` fields set by parsing.
    dtype: str | None = None  # The user's pandas dtype, if the source has types.
    is_partition_key: bool = False  # Its values come from directory names such as day=3.
    absent_from: str | None = None  # A file of its table that lacks it.

    @property
    def key(self) -> str:
        """The name without letter case, spaces or punctuation."""
        return normalize_name(self.name)

    @cached_property
    def profile(self) -> ColumnProfile:
        return ColumnProfile(self.values)

    @property
    def stored_format(self) -> ParseResult:
        """The stored result, or else the defaults."""
        return self.stored or ParseResult()

    def fail(self, row: int, problem: str) -> NoReturn:
        value = self.values[int(row)].as_py()
        description = "an empty cell" if value in (None, "") else repr(value)[:80]
        raise InputError(f"{self.locate(int(row))}, column {self.name}: {description} {problem}")

    def fail_if(self, mask: Any, problem: str) -> None:
        """Raise an `InputError` for the first row where `mask` is true, if there is one."""
        if (mask := np.asarray(mask)).any():
            self.fail(int(mask.argmax()), problem)

    def take(self, rows: NDArray[np.intp]) -> Self:
        return replace(self, values=self.values.take(rows), locate=lambda i: self.locate(rows[i]))


type RoleColumns = dict[str, RawColumn]


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    header: list[str] | None
    columns: list[RawColumn]
    preamble: Sequence[str] = ()  # The lines above the rows.
    reserved: Sequence[RawColumn] = ()  # Excluded from role assignment.
    part_paths: Sequence[PurePath] = ()  # Its files or frames, if it is a collection of them.
    part_index: NDArray[np.int32] | None = None  # Each row's position in `part_paths`.

    def __len__(self) -> int:
        return len(self.columns[0].values) if self.columns else 0

    @property
    def stored(self) -> ParseResult | None:
        return self.columns[0].stored if self.columns else None

    def take(self, rows: NDArray[np.intp]) -> Self:
        columns = [column.take(rows) for column in self.columns]
        part_index = None if self.part_index is None else self.part_index[rows]
        return replace(self, columns=columns, part_index=part_index)

    def get_first_row(self) -> list[str]:
        return [str(column.values[0]).strip() for column in self.columns] if len(self) else []

    def with_first_row_as_header(self) -> Self:
        names = self.get_first_row()
        body = self.take(np.arange(1, len(self)))
        columns = [replace(c, name=n or c.name) for c, n in zip(body.columns, names, strict=True)]
        return replace(body, header=names, columns=columns)

    def build_id_column(self, names: Sequence[str]) -> RawColumn:
        """Header names that are node ids, as a text column."""
        values = pa.chunked_array([list(names)], pa.string())
        first = self.columns[0]
        return replace(first, name="node", values=values, separator=",", locate=lambda _: self.name)

    def lookup(self, key: object) -> RawColumn | None:
        """The column with this name, in any letter case, or at this position from 1."""
        header = self.header or []
        for normalize in (str, normalize_name):
            if normalize(key) and normalize(key) in (names := [normalize(name) for name in header]):
                return self.columns[names.index(normalize(key))]
        if str(key).isdecimal() and 1 <= int(str(key)) <= len(self.columns):
            return self.columns[int(str(key)) - 1]
        return next((column for column in self.get_unnamed() if column.name == key), None)

    def get_stored_names(self) -> dict[str, str]:
        """The stored column of each role: by name, or without a header by position."""
        if self.stored is None:
            return {}
        names = {role: name for name, role in self.stored.columns}
        if self.header and self.stored.has_header:
            return {role: name for role, name in names.items() if self.lookup(name)}
        if not self.header and len(self.columns) == len(self.stored.columns):
            return {role: str(i + 1) for i, (_, role) in enumerate(self.stored.columns)}
        return {}

    def get_requested(self, requested: dict[str, Any]) -> RoleColumns:
        """The columns that the stored result names, or else the `requested` options."""
        assigned: RoleColumns = {}
        stored_names = self.get_stored_names()
        for role, option in requested.items():
            key = stored_names.get(role, option)
            if key is None or (key == "none" and role not in _REQUIRED_ROLES):
                continue
            if (column := self.lookup(key)) is None:
                self.fail(f"there is no column {key!r} for `{role}=`")
            if column in (*assigned.values(), *self.reserved):
                self.fail(f"column {column.name} is given for two roles")
            assigned[role] = column
        return assigned

    def assign_roles(self, requested: dict[str, Any]) -> RoleColumns:
        """`get_requested`, plus the conventionally named column of each other role."""
        unset_roles = [role for role, key in requested.items() if key is None]
        return self.assign_by_name(self.get_requested(requested), unset_roles)

    def assign_by_name(self, assigned: RoleColumns, roles: Sequence[str]) -> RoleColumns:
        """Extend `assigned` with the conventionally named column of each missing role."""
        assigned = dict(assigned)
        for role in roles:
            candidates = self.find_named(ROLE_NAMES[role], assigned)
            if role not in assigned and (column := self.get_only(candidates, role)):
                assigned[role] = column
        return assigned

    def find_named(self, names: Sequence[str], assigned: RoleColumns) -> list[RawColumn]:
        return [column for column in self.get_unassigned(assigned) if column.key in names]

    def get_only(self, candidates: list[RawColumn], role: str) -> RawColumn | None:
        """The only candidate for `role`, or None. Several candidates raise an `InputError`."""
        if len(candidates) > 1:
            names = " and ".join(column.name for column in candidates)
            self.fail(f"{names} could each be the {role} column. Choose with `{role}=`")
        return candidates[0] if candidates else None

    def get_unnamed(self) -> list[RawColumn]:
        """The columns that a header leaves without a name, such as a saved row index."""
        names = zip(self.columns, self.header or (), strict=False)
        return [column for column, name in names if not name or name.startswith("Unnamed: ")]

    def get_unassigned(self, assigned: RoleColumns) -> list[RawColumn]:
        """The other columns, without the unnamed ones or a trailing separator's empty cells."""
        excluded = {*assigned.values(), *self.get_unnamed(), *self.reserved}
        return [
            column
            for column in self.columns
            if column not in excluded
            and (self.header or column.separator is None or any(column.values[:100].to_pylist()))
        ]

    def describe(self, roles: dict[RawColumn, str], **overrides: Any) -> ParseResult:
        """A `ParseResult` with `roles`, and the formats that parsing has recorded so far."""
        formats = {key: value for column in roles for key, value in column.formats.items()}
        fields: dict[str, Any] = {
            "columns": tuple((c.name, roles.get(c, "ignored")) for c in self.columns),
            "has_header": self.header is not None,
            "dtypes": {r: c.dtype for c, r in roles.items() if c.dtype and r in _TYPED_ROLES},
        }
        return replace(self.stored or ParseResult(), **fields | formats | overrides)

    def fail(self, problem: str) -> NoReturn:
        sample = (
            f"{column.name} ({str(column.values[0])[:40]})" if len(self) else column.name
            for column in self.columns[:12]
        )
        note = "" if self.header else ", counted from 1,"
        raise InputError(f"{self.name}: {problem}. Its columns{note} are: {', '.join(sample)}.")
