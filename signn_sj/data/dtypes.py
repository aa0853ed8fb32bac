"""Result tables in the dtypes that the user's ids, labels and times had."""

from contextlib import suppress
from typing import Any

import pandas as pd

from signn_sj.data.io.parse_result import get_edge_result

_ID_ROLES = {"node": "src", "src": "src", "dst": "dst", "partner": "dst"}
_TIME_COLUMNS = ("time", "last_time", "next_time", "start")


def restore_dtypes(table: pd.DataFrame, source: dict[str, Any], kept: Any = ()) -> pd.DataFrame:
    """Convert the columns of a result, except the `kept` ones, wherever no value changes."""
    results = source.get("readings", {})
    dtypes = {
        role: x for result in results.values() for role, x in result.get("dtypes", {}).items()
    }
    # A dated label has a time column too, but results use the time dtype of the edges or signals.
    dtypes["time"] = results.get("signals", results.get("edges", {})).get("dtypes", {}).get("time")
    columns = {}
    for name in table.columns.difference(kept):
        if name in _ID_ROLES:
            columns[name] = _restore_ids(table, name, dtypes, source)
        elif name in _TIME_COLUMNS and dtypes["time"]:
            columns[name] = _restore_times(table[name], dtypes["time"])
        elif name == "label" and table[name].dtype.kind != "f":
            dtype = dtypes.get("edge_label" if "src" in table and "edge_label" in dtypes else name)
            columns[name] = _restore_labels(table[name], dtype)
    return table.assign(**columns)


def _cast_losslessly(column: pd.Series, dtype: str | None) -> pd.Series:
    """The column in `dtype`, if the conversion can be reversed."""
    with suppress(TypeError, ValueError, OverflowError, NotImplementedError):
        if dtype not in (None, "object", str(column.dtype)):
            converted = column.astype(pd.api.types.pandas_dtype(dtype))
            return converted if converted.astype(column.dtype).equals(column) else column
    return column


def _restore_ids(
    table: pd.DataFrame, name: str, dtypes: dict[str, str], source: dict[str, Any]
) -> pd.Series:
    """Where two node types have different dtypes, each id gets that of its own type."""
    options = source.get("options", {})
    types = get_edge_result(source).get("node_types")
    types = types or [options.get("src_type"), options.get("dst_type")]
    by_type = dict(zip(types, (dtypes.get("src"), dtypes.get("dst")), strict=True))
    if f"{name}_type" not in table or len(set(by_type.values())) < 2:
        return _cast_losslessly(table[name], dtypes.get(_ID_ROLES[name]))
    groups = table[name].groupby(table[f"{name}_type"])
    parts = [_cast_losslessly(ids, by_type.get(node_type)) for node_type, ids in groups]
    if len(parts) < 2:
        return parts[0] if parts else table[name]
    return pd.concat([part.astype(object) for part in parts]).reindex(table.index)


def _restore_times(column: pd.Series, dtype: str) -> pd.Series:
    is_date_dtype = dtype.startswith(("datetime", "timestamp"))
    if column.dtype.kind != "M":
        is_numeric = not is_date_dtype and ("int" in dtype.lower() or "float" in dtype.lower())
        return _cast_losslessly(column, dtype) if is_numeric else column
    if not is_date_dtype:
        return column
    if zone := pd.Series([], dtype=dtype).dt.tz:
        column = pd.to_datetime(column, utc=True).dt.tz_convert(zone)
    return _cast_losslessly(column, dtype)


def _restore_labels(column: pd.Series, dtype: str | None) -> pd.Series:
    if dtype == "bool" and column.dropna().isin(["true", "false"]).all():
        return column.map({"true": True, "false": False})
    return _cast_losslessly(column, dtype)
