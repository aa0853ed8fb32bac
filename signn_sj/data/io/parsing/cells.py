"""Conversion of cells to ids and numbers. Ambiguous values raise an `InputError`."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from signn_sj.data.io.sources.table import RawColumn

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")
_THOUSANDS_MARKS = {".": ",", ",": "."}  # By decimal mark.
_PRECISION_PROBLEM = "exceeds float precision, so it may have been rounded. Read the ids as text."
_DIGIT_SEPARATORS = " '\u00a0\u202f"


def is_text(values: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(values.type) or pa.types.is_large_string(values.type))


def is_in(ids: Any, others: Any) -> NDArray[np.bool_]:
    """Mask of the `ids` that are in `others`, compared as text. Faster than pandas' `isin`."""
    values, value_set = (pa.table({"id": pd.Series(x).astype(str)})["id"] for x in (ids, others))
    return np.asarray(pc.is_in(values, value_set.cast(values.type)))


def _try_parse_integers(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The integers, or None if any cell does not round-trip, such as 007, -0 or 0x1F."""
    with suppress(pa.ArrowInvalid):
        text[:1000].cast(pa.int64())  # Fail fast.
        integers = text.cast(pa.int64())
        zero_prefixed = text.filter(pc.starts_with(text, "0"))
        zero_count = pc.sum(pc.equal(integers, 0), min_count=0).as_py()
        are_zeros = pc.all(pc.equal(zero_prefixed, "0"), min_count=0).as_py()
        if are_zeros and len(zero_prefixed) == zero_count and (pc.min(integers).as_py() or 0) >= 0:
            return integers
        if integers.cast(text.type).equals(text):
            return integers
    return None


def parse_ids(
    column: RawColumn, optional: bool = False, advice: str = "remove the row"
) -> pd.Series:
    """Integers if every cell is a canonical integer, and otherwise the stripped text."""
    values = column.values
    if pa.types.is_floating(values.type):  # pandas stores integers with nulls as floats.
        with suppress(pa.ArrowInvalid):
            exact_limit = 2 ** (24 if pa.types.is_float32(values.type) else 53)
            values = values.cast(pa.int64())
            is_inexact = pc.greater_equal(pc.abs(values), exact_limit).fill_null(False)
            column.fail_if(is_inexact, _PRECISION_PROBLEM)
    if not pa.types.is_signed_integer(values.type):
        text = values if is_text(values) else values.cast(pa.string())
        may_be_integers = column.separator is not None or pa.types.is_integer(values.type)
        values = _try_parse_integers(text) if may_be_integers else None
        if values is None:
            text = pc.utf8_trim_whitespace(text)
            if column.is_multiline:
                has_line_break = pc.match_substring(text, "\n").fill_null(False)
                column.fail_if(has_line_break, "spans several lines. Check for an unclosed quote.")
            is_blank = pc.equal(text, "")
            values = pc.if_else(is_blank, None, text) if pc.any(is_blank).as_py() else text
            if may_be_integers:
                digits = _strip_float_suffix(values, column.stored_format.is_verbatim)
                integers = _try_parse_integers(digits)
                values = values if integers is None else integers
    if values.null_count and not optional:
        column.fail_if(values.is_null(), f"is not a valid id. Fill it in, or {advice}.")
    if pa.types.is_integer(values.type):
        return values.to_pandas(types_mapper=pd.ArrowDtype if values.null_count else None)
    return values.to_pandas()


def _strip_float_suffix(text: pa.ChunkedArray, only_if_all: bool) -> pa.ChunkedArray:
    """Convert 1.0 to 1. pandas writes integer columns with nulls as floats."""
    if not pc.all(pc.match_substring_regex(text[:1000], r"^-?\d+(\.0)?$")).as_py():
        return text
    has_suffix = pc.ends_with(text, ".0")
    if only_if_all and not pc.all(has_suffix).as_py():
        return text
    return pc.if_else(has_suffix, pc.utf8_slice_codeunits(text, 0, -2), text)


def parse_numbers(column: RawColumn, advice: str = "") -> NDArray[np.float64]:
    """The numbers, with NaN for missing cells."""
    numbers = try_parse_numbers(column)
    if numbers is None:
        text = strip_cells(column.values)
        masks = [pc.invert(_matches_number(text, mark)) for mark in _get_decimal_marks(column)]
        row = max(int(np.argmax(np.asarray(mask))) for mask in masks)
        column.fail(row, f"is not a number in the column's format. {advice}".strip())
    return numbers


def validate_magnitude(
    column: RawColumn, numbers: NDArray[np.float64], description: str, limit: float = 1e30
) -> None:
    """Raise for the first magnitude above `limit`. `description` is a phrase such as "a label"."""
    column.fail_if(np.abs(numbers) > limit, f"is too large for {description}.")


def try_parse_numbers(column: RawColumn) -> NDArray[np.float64] | None:
    values = column.values
    marks = _get_decimal_marks(column)
    # With semicolons or decimal commas, as in much of Europe, 1.234 may mean 1234.
    is_european = column.separator == ";" or column.stored_format.decimal == ","
    if not is_text(values) or ("." in marks and not is_european):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return _cast_to_floats(values)
    if not is_text(values):
        return None
    sample = strip_cells(values[:1000])  # Fail fast.
    marks = [mark for mark in marks if pc.all(_matches_number(sample, mark), min_count=0).as_py()]
    text = strip_cells(values) if marks else sample
    marks = [mark for mark in marks if pc.all(_matches_number(text, mark), min_count=0).as_py()]
    candidates = {mark: _parse_grouped_numbers(text, mark) for mark in marks}
    if len(candidates) == 1:
        column.formats["decimal"] = next(iter(candidates))
    elif candidates and (differs := np.abs(candidates["."] - candidates[","]) > 0).any():
        if column.stored_format.decimal:
            return candidates[column.stored_format.decimal]
        if column.separator == ";" or pc.any(pc.match_substring(text, ",")).as_py():
            advice = 'Pass `decimal="."` or `decimal=","`'
            column.fail_if(differs, f"has an ambiguous decimal mark. {advice}")
    return next(iter(candidates.values()), None)


def _parse_grouped_numbers(text: pa.ChunkedArray, mark: str) -> NDArray[np.float64]:
    digits = pc.replace_substring_regex(text, _get_grouping_pattern(mark), "")
    return _cast_to_floats(pc.replace_substring(digits, mark, "."))


def _get_decimal_marks(column: RawColumn) -> list[str]:
    return [column.options.decimal] if column.options.decimal else list(_THOUSANDS_MARKS)


def _get_grouping_pattern(mark: str) -> str:
    return f"[{_THOUSANDS_MARKS[mark]}{_DIGIT_SEPARATORS}]"


def strip_cells(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells as stripped text, with null for `MISSING` values."""
    text = pc.utf8_trim_whitespace(values if is_text(values) else values.cast(pa.string()))
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(MISSING)), None, text)


def _matches_number(text: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    digits = rf"[1-9]\d{{0,2}}({_get_grouping_pattern(mark)}\d{{3}})+|\d+"
    number = rf"^[-+]?(({digits})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    return pc.match_substring_regex(text, number).fill_null(True)


def _cast_to_floats(values: pa.ChunkedArray) -> NDArray[np.float64]:
    values[:1000].cast(pa.float64(), safe=False)  # Fail fast.
    return np.asarray(values.cast(pa.float64(), safe=False).to_numpy())
