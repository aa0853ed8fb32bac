"""Detection of near-duplicate text ids, which may be one node in two formats."""

import re

import pandas as pd

from signn_sj.data.io.parsing.cells import is_in
from signn_sj.errors import InputError

NULL_IDS = ["NULL", "null", "NaN", "\\N", "#N/A", "<NA>", "None"]
_INVISIBLE = "[\u200b\u200e\u200f\u2060\ufeff]"
_UTF8_AS_CP1252 = "\u00c3[\u00a0-\u00bf]"  # From files that were joined in two encodings.
_ROUNDED = r"\d[.,]\d+E\+\d\d"


def _decode_letter(match: re.Match[str]) -> str:
    return match[0].encode("cp1252").decode()


def _normalize_irregular_ids(ids: pd.Index) -> tuple[pd.Index, pd.Index]:
    """The ids that a program may have reformatted, and their normal forms."""
    is_numeric_format = ids.str.endswith(".0") | ids.str.contains("E+", regex=False)
    irregular = ids[is_numeric_format | ~ids.str.isascii()]
    normalized = irregular.str.replace(_UTF8_AS_CP1252, _decode_letter, regex=True)
    normalized = normalized.str.normalize("NFC").str.replace("\u00a0", " ")
    normalized = normalized.str.replace(_INVISIBLE, "", regex=True)
    return irregular, normalized.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)


def has_irregular_ids(ids: pd.Index) -> bool:
    """Whether `validate_id_formats` could reject any of `ids` when combined with other ids."""
    if pd.api.types.is_integer_dtype(ids):
        return False
    irregular, normalized = _normalize_irregular_ids(ids)
    is_irregular = (irregular != normalized) | irregular.str.fullmatch(_ROUNDED)
    return bool(is_irregular.any() or ids.isin(NULL_IDS).any())


def validate_id_formats(ids: pd.Index) -> None:
    """Reject 17 beside 17.0, visually identical ids, and numbers that have lost digits."""
    if pd.api.types.is_integer_dtype(ids):
        return
    nulls = ids[ids.isin(NULL_IDS)]
    if 0 < len(nulls) < len(ids) and ids.str.isdecimal().sum() + len(nulls) == len(ids):
        raise InputError(
            f"The id {nulls[0]} is a null marker among numeric ids. Fill it in, or remove its rows."
        )
    irregular, normalized = _normalize_irregular_ids(ids)
    if (rounded := irregular[irregular.str.fullmatch(_ROUNDED)]).size:
        raise InputError(
            f"The id {rounded[0]} looks like a long number that a spreadsheet has rounded, so "
            "several nodes may share it. Save the ids as text."
        )
    is_changed = normalized != irregular
    if is_changed.any() and (is_duplicate := is_changed & is_in(normalized, ids)).any():
        first = is_duplicate.argmax()
        raise InputError(
            f"The ids {normalized[first]!a} and {irregular[first]!a} may be one node or two. Make them "
            "equal or clearly distinct, and save the file in one encoding."
        )


def find_case_variants(ids: pd.Index, others: pd.Index) -> list[tuple[str, str]]:
    """Pairs from `ids` and `others` that differ only in letter case."""
    if pd.api.types.is_integer_dtype(ids) or ids.empty:
        return []
    left, right = (pd.DataFrame({"id": x, "lower": x.str.lower()}) for x in (ids, others))
    pairs = left.drop_duplicates().merge(right.drop_duplicates(), on="lower")
    pairs = pairs[pairs["id_x"] != pairs["id_y"]]
    return list(zip(pairs["id_x"], pairs["id_y"], strict=True))
