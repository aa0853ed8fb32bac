"""Conversion of cells to labels and features: numbers, classes or categories."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from signn_sj.data.graph.labels import MAX_CLASSES
from signn_sj.data.io.inference.column_profile import ColumnProfile
from signn_sj.data.io.parsing.cells import (
    MISSING,
    is_text,
    parse_ids,
    parse_numbers,
    strip_cells,
    try_parse_numbers,
    validate_magnitude,
)
from signn_sj.data.io.parsing.times import parse_times
from signn_sj.data.io.sources.table import RawColumn
from signn_sj.utils.array_types import Array

# Null markers of spreadsheets, databases and pandas.
_NULL_PATTERN = re.compile(
    r"(?i:#?n/a|n\.a\.|nan|null|<na>|\(blank\))|NaT|\\N|\?|\.|--+|#NV|#[A-Z/0]+[!?]"
)
_MAX_CODE_LENGTH = 2  # Short codes may be case-sensitive, such as the genotypes Aa and AA.
_MIN_DISTINCT_NUMBERS = 11  # Fewer distinct values are classes.
_AMOUNT = re.compile(r"[-+(]?([$€£¥₹] ?)?[-+]?[\d.,' ]*\d\)? ?([$€£¥₹%]|USD|EUR|GBP|CHF)?")
_BOOLEANS = {"false": 0.0, "true": 1.0}
_MAX_FEATURE = float(np.finfo(np.float32).max)
_ADVICE = "Write numbers without a unit, and leave missing values empty."


def try_parse_numeric_labels(column: RawColumn, allow_integers: bool = False) -> Array | None:
    """The labels as numbers, with NaN where missing, or None if they are classes.

    Numeric labels have many distinct values, some of them fractional unless `allow_integers`.
    """
    kind = column.options.label_kind
    if kind is None and column.stored:
        kind = "numbers" if column.stored.has_numbers else "classes"
    column.formats["has_numbers"] = False
    if kind == "classes":
        return None
    if is_text(column.values):
        is_null = pc.match_substring_regex(column.values, f"^ *({_NULL_PATTERN.pattern}) *$")
        column = replace(column, values=pc.if_else(is_null, None, column.values))
    if kind is None:
        non_null = replace(column, values=column.values.drop_null())
        sample = try_parse_numbers(non_null)
        # Sparse text in a numeric column is an error, which `parse_numbers` reports.
        sample = non_null.profile.numbers if sample is None else sample
        distinct = np.zeros(0) if sample is None else pd.unique(sample[np.isfinite(sample)])
        if len(distinct) < _MIN_DISTINCT_NUMBERS or not (allow_integers or (distinct % 1).any()):
            return None
    numbers = parse_numbers(column, 'If the labels are classes, pass `label_kind="classes"`.')
    validate_magnitude(column, numbers, "a label")
    column.formats["has_numbers"] = True
    return numbers


def parse_classes(column: RawColumn, known: Collection[object] = ()) -> pd.Series:
    """Nullable class names. Case variants map to a `known` class, or to the most frequent one."""
    label = parse_ids(column, optional=True)
    if pd.api.types.is_integer_dtype(label):
        return label
    counts = label.value_counts().sort_index(ascending=False)
    variants = list(counts.sort_values(ascending=False, kind="stable").index)
    nulls = [x for x in variants if x.lower() in MISSING or _NULL_PATTERN.fullmatch(x)]
    if column.separator and all(re.fullmatch(r"-?\d+(\.0)?", x) for x in {*variants} - {*nulls}):
        text = pa.array(label.mask(label.isin(nulls)), pa.string())
        return parse_ids(replace(column, values=pa.chunked_array([text])), optional=True)
    if len(variants) > 4 * MAX_CLASSES:  # Rejected when the graph is assembled.
        return label

    known_names = [*map(str, known), *column.stored_format.classes]
    words = [word for word in [*known_names, *variants] if word not in nulls]
    classes = {_normalize_class(word): word for word in reversed(known_names)}
    canonical = {}
    for word in variants:
        if word in known_names:
            canonical[word] = word
        elif not _is_null_marker(word, words):
            canonical[word] = classes.setdefault(_normalize_class(word), word)
            if canonical[word] != word and len(word) <= _MAX_CODE_LENGTH:
                problem = f"may be the class {canonical[word]!r}. Use equal or distinct names."
                column.fail_if(label == word, problem)
    column.formats["classes"] = tuple(sorted(set(canonical.values())))
    return label.map(canonical).astype(label.dtype)


def _normalize_class(word: str) -> str:
    return " ".join(word.casefold().split())


def _is_null_marker(word: str, classes: list[str]) -> bool:
    """Whether `word` means null. NA, None and - are classes if similar `classes` exist."""
    if word == "NA":
        codes = {*classes} - {"TRUE", "FALSE", "YES", "NO"}
        return not any(other.isupper() and 2 <= len(other) <= 5 for other in codes)
    if word == "None":
        return not any(other.istitle() for other in classes) or {*classes} <= {"True", "False"}
    if word == "-":
        return "+" not in classes
    return bool(_NULL_PATTERN.fullmatch(word))


def parse_feature(column: RawColumn, is_category: bool | None) -> Array | pd.Series:
    """Numbers with NaN where missing, or text for a categorical feature.

    `is_category` is the kind in the training data. With None, it is inferred from the cells.
    """
    numbers = None if is_category else _try_parse_feature(column, required=is_category is False)
    if numbers is None:
        return _to_text(column)
    validate_magnitude(column, numbers, "a feature", _MAX_FEATURE)
    return numbers


def _try_parse_feature(column: RawColumn, required: bool) -> Array | None:
    if pa.types.is_temporal(column.values.type):
        return parse_times(column, dates=True, missing=np.nan)[0]
    if (numbers := try_parse_numbers(column)) is not None:
        return numbers
    text = _to_text(column)
    profile = ColumnProfile(pa.chunked_array([pa.array(text.dropna())]))
    if {cell.lower() for cell in profile.distinct} <= _BOOLEANS.keys():
        booleans = text.str.lower().map(_BOOLEANS)
        if booleans.count() == text.count():
            return booleans.to_numpy(np.float64)
    if profile.is_dates and profile.cells.str.contains(r"\d{4}|\d/\d+/\d").all():
        return parse_times(column, dates=True, missing=np.nan)[0]
    # A mostly numeric column has invalid cells. Do not silently treat it as categorical.
    is_amount = [bool(_AMOUNT.fullmatch(cell)) for cell in profile.cells]
    return parse_numbers(column, _ADVICE) if required or np.mean(is_amount) > 0.5 else None


def _to_text(column: RawColumn) -> pd.Series:
    return strip_cells(column.values).to_pandas().astype(str)
