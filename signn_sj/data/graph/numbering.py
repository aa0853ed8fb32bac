"""Factorization of ids and classes in natural order."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from signn_sj.utils.array_types import Array


def factorize_naturally(columns: list[pd.Series]) -> tuple[Array, pd.Index]:
    """The codes and the distinct values, in natural order: 2 before 10, as integers and as text."""
    columns = [column for column in columns if len(column)] or columns[:1]
    if any(isinstance(column.dtype, pd.CategoricalDtype) for column in columns):
        return _factorize_categories([column.astype("category").array for column in columns])
    if not all(pd.api.types.is_integer_dtype(column) for column in columns):
        return _factorize_text(pd.concat([column.astype(str) for column in columns]))
    parts = [column.to_numpy(np.int64) for column in columns]
    count = sum(map(len, parts))
    maximum = max(part.max(initial=0) for part in parts)
    if maximum < 8 * count and all(part.min() >= 0 for part in parts):
        present = np.zeros(maximum + 1, bool)  # A lookup table is faster than hashing.
        for part in parts:
            present[part] = True
        rank = present.cumsum(dtype=np.int32) - 1
        codes = np.empty(count, np.int32)
        for part, out in zip(parts, np.split(codes, np.cumsum([*map(len, parts)])), strict=False):
            out[:] = rank[part]
        return codes, pd.Index(present.nonzero()[0])
    codes, distinct = pd.factorize(np.concatenate(parts), sort=True)
    return codes.astype(np.int32), pd.Index(distinct)


def _factorize_categories(columns: list[Any]) -> tuple[Array, pd.Index]:
    """Categories shared with the first column, as both endpoints' often are, are coded once."""
    first = columns[0].categories
    others = [c for c in columns[1:] if not c.categories.equals(first)]
    lists = [first, *(column.categories for column in others)]
    ranks, distinct = factorize_naturally([pd.Series(categories) for categories in lists])
    shared, *other_ranks = np.split(ranks, np.cumsum([*map(len, lists)])[:-1])
    rank_of = {id(column): part for column, part in zip(others, other_ranks, strict=True)}
    return np.concatenate([rank_of.get(id(c), shared)[c.codes] for c in columns]), distinct


def _factorize_text(text: pd.Series) -> tuple[Array, pd.Index]:
    # Arrow's threaded grouping is twice as fast as factorising, once the ids outgrow the cache.
    # It has no fast path for large_string.
    strings = pa.table({"name": text})["name"].cast(pa.string())
    rows = pa.table({"name": strings, "row": np.arange(len(text), dtype=np.uint32)})
    groups = rows.group_by("name").aggregate([("row", "list")])
    names = groups["name"].combine_chunks()
    members = groups["row_list"]
    keys = pa.table({"size": pc.utf8_length(names), "name": names})
    order = pc.sort_indices(keys, [("size", "ascending"), ("name", "ascending")]).to_numpy()
    rank = np.empty(len(names), np.int32)
    codes = np.empty(len(text), np.int32)
    rank[order] = np.arange(len(names))
    sizes = pc.list_value_length(members).to_numpy()
    codes[pc.list_flatten(members).to_numpy()] = rank.repeat(sizes)
    return codes, pd.Index(names.take(order), dtype=str)
