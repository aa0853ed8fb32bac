"""From a DataFrame, a file, a directory or an archive to one `Table`."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from signn_sj.data.io.inference.column_names import ROLE_NAMES, is_endpoint_name, normalize_name
from signn_sj.data.io.options import FILES, ReadOptions
from signn_sj.data.io.parse_result import ParseResult
from signn_sj.data.io.sources import files
from signn_sj.data.io.sources.parts import concatenate_parts
from signn_sj.data.io.sources.table import RawColumn, Table
from signn_sj.data.io.sources.text import TextFile
from signn_sj.errors import InputError
from signn_sj.utils.memory import require_memory
from signn_sj.utils.paths import expand_user_path, resolve_real_path

PARQUET = (".parquet", ".pq")
_JSON = (".jsonl", ".ndjson", ".json")
_UNSUPPORTED = re.compile(r"\.(g?pickle|pkl|pth?|np[yz]|h5|hdf5|mat|feather|arrow|xml|dot|bin)")
_JSON_GRAPH = re.compile(rb'"(edges|links|edge_mapping)"\s*:\s*(\[\s*)?[\[{]')
_PYTHON_ADVICE = "Load it in Python, and pass read_edges a DataFrame or a NetworkX graph"
_BYTES_PER_CELL = 40
_BYTES_PER_JSON_BYTE = 15


def read_table(source: Any, options: ReadOptions, kind: str, roles: Sequence[str]) -> Table:
    """Read a path, a DataFrame or a list of DataFrames, whose columns have some of `roles`.

    `kind` is "edges", or the option that names the table.
    """
    reader = _TableReader(options, options.stored.get(kind), roles)
    if isinstance(source, list) and kind == "edges":
        frames = {f"snapshot {index}": frame for index, frame in enumerate(source)}
        parts = {PurePath(name): reader.read_frame(frame, name) for name, frame in frames.items()}
        return concatenate_parts(PurePath(), parts)
    if not isinstance(source, str | Path):
        return reader.read_frame(source, "the DataFrame")
    path = expand_user_path(source)
    other_tables = [getattr(options, name) for name in FILES if name != kind]
    excluded = {resolve_real_path(table) for table in other_tables if isinstance(table, str | Path)}
    parts = {}
    for content in files.iter_contents(path, excluded - {resolve_real_path(path)}):
        with files.translate_read_errors(content.path):
            is_tiny_part = content.path != path and len(content.data) < 8
            is_blank = is_tiny_part and not content.data[:].strip()
            parts[content.path] = Table("", None, []) if is_blank else reader.read_file(content)
    if len(parts) == 1 and not path.is_dir():
        return parts[content.path]
    return concatenate_parts(path, parts)


@dataclass(frozen=True)
class _TableReader:
    options: ReadOptions
    stored: ParseResult | None
    roles: Sequence[str]

    def read_file(self, content: files.FileContent) -> Table:
        path, name, data = content
        suffix = name.suffix.lower()
        if suffix in PARQUET:
            metadata = pyarrow.parquet.read_metadata(pa.BufferReader(data))
            required = metadata.num_rows * metadata.num_columns * _BYTES_PER_CELL
            require_memory(required, f"The rows of {path}", "Use fewer rows or columns.")
            return self.read_frame(pd.read_parquet(pa.BufferReader(data)), str(path))
        if _UNSUPPORTED.fullmatch(suffix):
            raise InputError(f"{path}: a {suffix} file is not read as a table. {_PYTHON_ADVICE}.")
        data = files.decode_to_utf8(data, self.options.encoding)
        # Patent's .json files are lists without names, and are read as text.
        if suffix in _JSON and b"{" in data[:100]:
            return self.read_frame(_parse_json(path, bytes(data)), str(path))
        return self._read_text(path, data)

    def _read_text(self, path: Path, data: files.Bytes) -> Table:
        options, stored, roles = self.options, self.stored, self.roles
        requested = [str(getattr(options, role, None) or "") for role in roles]
        requested += (options.edge_features or []) if "src" in roles else []
        requested += [name for name, _ in stored.columns] if stored else []
        names = {name for role in roles for name in ROLE_NAMES[role] if len(name) > 1}
        names |= {normalize_name(name) for name in requested if not name.isdecimal()} - {""}

        def is_name(cell: str) -> bool:
            return normalize_name(cell) in names or ("src" in roles and is_endpoint_name(cell))

        file = TextFile.sniff(str(path), data, is_name, bool(stored and stored.has_row_names))

        def locate(row: int) -> str:
            is_file = files.get_container_file(path).is_file()  # A pipe cannot be read again.
            content = next(files.iter_contents(path)).data if is_file else b""
            text = files.decode_to_utf8(content, options.encoding)
            return f"{path}, line {file.get_line_number(row, text)}"

        cells, is_multiline = file.read(data)
        header = _name_columns(file.header or [""] * file.width)
        columns = [
            RawColumn(name, values, locate, options, file.separator, stored, is_multiline)
            for name, values in zip(header, cells, strict=True)
        ]
        return Table(str(path), file.header, columns, file.preamble)

    def read_frame(self, frame: Any, name: str) -> Table:
        """In a node table, an unnamed index may hold the ids. It becomes the last column."""
        if hasattr(type(frame), "to_pandas"):  # Arrow and Polars.
            frame = frame.to_pandas()
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"Expected a file name or a DataFrame, not {type(frame).__name__}.")
        if any(frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        has_header = not pd.api.types.is_integer_dtype(frame.columns)
        header = [str(label) if has_header else "" for label in frame.columns]
        series = [column for _, column in frame.items()]
        if "node" in self.roles and not frame.index.equals(pd.RangeIndex(len(frame))):
            header = [*(header if has_header else _name_columns(header)), ""]
            series.append(frame.index.to_series())
            has_header = True

        def locate(row: int) -> str:
            return f"{name}, row {row + 1}"

        columns = []
        for label, column in zip(_name_columns(header), series, strict=True):
            values = _to_arrow(column)
            dtype = "bool" if pa.types.is_boolean(values.type) else str(column.dtype)
            columns.append(
                RawColumn(label, values, locate, self.options, None, self.stored, dtype=dtype)
            )
        table = Table(name, header if has_header else None, columns)
        rows = np.flatnonzero(frame.notna().any(axis=1))
        return table if len(rows) == len(frame) else table.take(rows)


def _parse_json(path: Path, data: bytes) -> pd.DataFrame:
    """JSON Lines, or one array of records. pandas' reader would coerce dates and ids."""
    require_memory(_BYTES_PER_JSON_BYTE * len(data), f"The rows of {path}", "Save them as CSV.")
    is_array = data[:100].lstrip().startswith(b"[")
    if not is_array and b"}\n{" not in data.replace(b"\r", b"") and _JSON_GRAPH.search(data):
        raise InputError(
            f"{path} is a whole graph in JSON, as PyTorch Geometric Temporal or NetworkX writes it, "
            f"and not rows. {_PYTHON_ADVICE}, with any series as a DataFrame in `signals=`."
        )
    lines = filter(bytes.strip, data.splitlines())
    records = json.loads(data) if is_array else [json.loads(line) for line in lines]
    if not all(isinstance(record, dict) for record in records):
        raise ValueError("each row must be a JSON object")
    return pd.DataFrame(records)


def _name_columns(header: list[str]) -> list[str]:
    """Name each unnamed column by its position, unless another column has that name."""
    positions = [str(i + 1) for i in range(len(header))]
    return [
        name or (f"unnamed {position}" if position in header else position)
        for name, position in zip(header, positions, strict=True)
    ]


def _to_arrow(series: pd.Series) -> pa.ChunkedArray:
    if isinstance(series.dtype, pd.ArrowDtype):
        values = pa.table({"x": series})["x"]
        if pa.types.is_dictionary(values.type):
            return values.cast(values.type.value_type)
        return values.cast(pa.large_string()) if pa.types.is_string_view(values.type) else values
    is_byte_swapped = not getattr(series.dtype, "isnative", True)
    if is_byte_swapped or isinstance(series.dtype, pd.CategoricalDtype | pd.SparseDtype):
        series = series.astype(object)
    if series.dtype == object:
        series = series.infer_objects()
    if series.dtype == object and pd.api.types.infer_dtype(series) == "boolean":  # With nulls.
        series = series.astype("boolean")
    if series.dtype == object:  # Nested values become null.
        series = series.mask(series.map(lambda cell: isinstance(cell, list | dict)))
    if series.dtype.kind in "Oc" and not isinstance(series.dtype, pd.StringDtype):
        series = series.astype(str)
    return pa.table({"x": series})["x"]
