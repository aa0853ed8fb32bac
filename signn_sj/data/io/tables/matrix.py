"""An adjacency matrix as an edge table: a cell is the weight of the edge from its row to its column."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from signn_sj.data.io.cache import ParsedEdges
from signn_sj.data.io.inference.column_names import is_endpoint_name
from signn_sj.data.io.options import ReadOptions
from signn_sj.data.io.parse_result import ParseResult
from signn_sj.data.io.parsing.cells import parse_ids, parse_numbers, try_parse_numbers
from signn_sj.data.io.sources.table import RawColumn, Table
from signn_sj.utils.array_types import Array

_MATRIX_ROLE = "matrix"  # The roles that a `ParseResult` gives its columns.
_POSITIONAL_ROLE = "matrix without ids"  # Its nodes are then numbered from 0.
_MIN_NODES = 8  # A smaller square table may be an edge list.
_SAMPLE_ROWS = 16
_ADVICE = "Matrix cells must be positive weights, or 0 or empty for no edge."


def name_matrix_index(source: Any) -> Any:
    """If a DataFrame's index and columns are the same ids, name the index so that it is read."""
    if not isinstance(source, pd.DataFrame) or len(source) != len(source.columns):
        return source
    rows, columns = (axis.astype(str) for axis in source.axes)
    if isinstance(source.index, pd.RangeIndex) or set(rows) != set(columns):
        return source
    return source.set_axis(columns, axis=1).rename_axis("node")


def has_reordered_rows(table: Table) -> bool:
    """Whether a saved index lists the rows of a square table in another order than its columns."""
    names = [name for name in table.header or () if name]
    if len(table) != len(names) or len(names) < _MIN_NODES or len(table.get_unnamed()) != 1:
        return False
    row_ids = list(_to_text_index(table.get_unnamed()[0]))
    return row_ids != names and sorted(row_ids) == sorted(names)


def read_matrix(table: Table, options: ReadOptions) -> ParsedEdges | None:
    """The edges, if the table is a matrix. One that is not symmetric makes them directed."""
    if options.src is not None or (parsed := _split_matrix(_drop_padding_column(table))) is None:
        return None
    ids, columns, rows = parsed
    weights = np.stack([_parse_weights(column) for column in columns], 1)[rows]
    np.fill_diagonal(weights, 0)  # Aggregation already includes the node itself.
    if not weights.any():
        table.fail("this matrix has no edges")
    is_symmetric = np.allclose(weights, weights.T, rtol=1e-6, atol=0)
    directed = table.stored.directed if table.stored else not is_symmetric
    if is_symmetric and not (directed if options.directed is None else options.directed):
        weights = np.triu(weights)
    src, dst = weights.nonzero()
    names = np.arange(len(weights)) if ids is None else ids.array
    edges = pd.DataFrame({"src": names[src], "dst": names[dst], "weight": weights[src, dst]})
    # Omit the header from the result: a checkpoint must not contain node ids.
    summary = (f"{len(weights)} nodes", _POSITIONAL_ROLE if ids is None else _MATRIX_ROLE)
    return ParsedEdges(edges, False, ParseResult((summary,), has_header=True, directed=directed))


def count_positional_nodes(result: ParseResult) -> int:
    """How many nodes a matrix without ids had. It is 0 for any other table."""
    counts = (int(name.split()[0]) for name, role in result.columns if role == _POSITIONAL_ROLE)
    return next(counts, 0)


def _drop_padding_column(table: Table) -> Table:
    """A separator at the end of every line makes a last column with no name and no values."""
    header = table.header
    if len(table) > len(table.columns) or (header and header[-1]):
        return table
    if any(cell not in (None, "") for cell in table.columns[-1].values.to_pylist()):
        return table
    return replace(table, header=header and header[:-1], columns=table.columns[:-1])


def _split_matrix(table: Table) -> tuple[pd.Series | None, list[RawColumn], Array] | None:
    """The columns' ids if there are any, the columns of weights, and each one's row."""
    width = len(table.columns)
    if width < 3 or abs(len(table) - width) > 2:
        return None
    names = table.header or table.get_first_row()
    body = table if table.header else table.take(np.arange(1, len(table)))
    if (index := _find_id_column(body, names)) is not None:
        row_ids = _to_text_index(body.columns[index])
        column_ids = [*names[:index], *names[index + 1 :]]
        if all(map(str.isdecimal, column_ids)):  # Among integers, 17.0 is 17.
            row_ids = row_ids.str.removesuffix(".0")
        if row_ids.is_unique and sorted(row_ids) == sorted(column_ids):
            rows = row_ids.get_indexer(pd.Index(column_ids))
            weights = [*body.columns[:index], *body.columns[index + 1 :]]
            return parse_ids(body.columns[index].take(rows)), weights, rows
        _validate_matching_ids(table, set(row_ids), set(column_ids))

    if len(table) - width not in (0, 1) or any(map(is_endpoint_name, table.header or ())):
        return None
    if any(try_parse_numbers(column) is None for column in body.columns):
        return None
    if width < _MIN_NODES:
        _validate_unambiguous(table)
        return None
    if len(body) == width and len(set(names)) == width:
        return parse_ids(table.build_id_column(names)), body.columns, np.arange(width)
    return (None, table.columns, np.arange(width)) if len(table) == width else None


def _find_id_column(body: Table, names: list[str]) -> int | None:
    """The position of the column that may hold the rows' ids. `names` is the row above `body`.

    It is the first, unless another has distinct cells and shares more of them with `names`.
    """
    indices = [
        index
        for index, name in enumerate(names)
        if body.header or not name.lstrip("-").replace(".", "").isdecimal()
    ]
    if indices and len(body) < len(names):  # Otherwise the weights need every column.
        known = set(names)

        def count_shared(index: int) -> int:
            sample = body.columns[index].values[:_SAMPLE_ROWS].to_pylist()
            cells = [str(cell).strip() for cell in sample]
            if not names[index].isdecimal():
                cells += [cell.removesuffix(".0") for cell in cells]
            return len(known.intersection(cells))

        best = max(indices, key=count_shared)
        if _to_text_index(body.columns[best]).is_unique:
            return best
    return 0 if 0 in indices else None


def _to_text_index(column: RawColumn) -> pd.Index:
    return pd.Index(column.values.to_pandas().astype(str).str.strip())


def _validate_matching_ids(table: Table, rows: set[str], columns: set[str]) -> None:
    shared = {name.casefold() for name in rows} & {name.casefold() for name in columns}
    if 2 * len(shared) > max(len(rows), len(columns), _MIN_NODES) and rows != columns:
        table.fail(
            f"this looks like an adjacency matrix, but {min(rows ^ columns)!r} names only a row or "
            "only a column. Pass both the same ids"
        )


def _validate_unambiguous(table: Table) -> None:
    if table.header or len(table) != len(table.columns):
        return
    diagonal = {parse_numbers(column)[i] for i, column in enumerate(table.columns)}
    if diagonal in ({0}, {1}):
        table.fail(
            "this may be a list of edges or an adjacency matrix. For a list, pass `src=1`. For a "
            "matrix, write the ids above its columns and before its rows"
        )


def _parse_weights(column: RawColumn) -> Array:
    weights = np.nan_to_num(parse_numbers(column, _ADVICE), posinf=np.inf)
    column.fail_if((weights < 0) | (weights >= 1e30), f"is not a valid weight. {_ADVICE}")
    return weights * (weights > 1e-30)
