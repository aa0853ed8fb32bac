"""Finding a table's rows in another, and stacking two tables."""

import numpy as np
import pandas as pd

from signn_sj.data.graph.hashing import hash_rows

OPTIONAL_COLUMNS = {"key": np.uint64(0), "time_residual": 0.0}  # With the value where absent.


def positions_in(rows: pd.DataFrame, table: pd.DataFrame) -> np.ndarray:
    """Where the table has each row, or -1. A row that it has twice matches twice, and no more."""

    def numbered(frame: pd.DataFrame) -> pd.MultiIndex:
        hashes = pd.Series(hash_rows(frame[rows.columns]))
        return pd.MultiIndex.from_arrays([hashes, hashes.groupby(hashes.to_numpy()).cumcount()])

    return numbered(table).get_indexer(numbered(rows))


def rows_in(rows: pd.DataFrame, table: pd.DataFrame) -> np.ndarray:
    """Which rows the table has."""
    return positions_in(rows, table) >= 0


def ends_in_order(edges: pd.DataFrame) -> pd.DataFrame:
    """The same rows, each with its ends in one order, as an undirected edge may come in either."""
    src, dst = (edges[end].astype(str) + edges.get(f"{end}_type", "") for end in ("src", "dst"))
    swapped = edges.rename(
        columns={"src": "dst", "dst": "src", "src_type": "dst_type", "dst_type": "src_type"}
    )
    is_swapped = (src > dst).to_numpy()
    joined = join_tables(edges[~is_swapped], swapped[is_swapped])
    return joined.iloc[is_swapped.argsort(kind="stable").argsort()]


def align_columns(old: pd.DataFrame, new: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both with the same columns and dtypes. Integers beside text become text."""
    absent = {name: x for name, x in OPTIONAL_COLUMNS.items() if (name in old) != (name in new)}
    if absent:
        old, new = (t.assign(**{k: x for k, x in absent.items() if k not in t}) for t in (old, new))
    is_text = pd.api.types.is_string_dtype
    differing = [name for name in old if is_text(old[name].dtype) != is_text(new[name].dtype)]
    mixed = {name: str for name in differing if new[name].notna().any()}
    same = {name: old[name].dtype for name in old if name not in mixed}
    changed = {name: dtype for name, dtype in same.items() if new[name].dtype != dtype} | mixed
    return old.astype(mixed) if mixed else old, new.astype(changed) if changed else new


def join_tables(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Stack two tables."""
    return old if new.empty else pd.concat(align_columns(old, new), ignore_index=True)
