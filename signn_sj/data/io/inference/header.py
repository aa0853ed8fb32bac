"""Inference of a text file's header and first data row."""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from signn_sj.errors import InputError

COMMENT_MARKS = ("#", "%")
COMMENT = r"^[#%]+(\s|$)"  # "#python" may be an id.
NUMERIC = re.compile(r"[-+]?\.?\d[\d\s.,:/+TZeE-]*|.*\d\d\d\d.*[ /-].*|.*[ /-]\d\d\d\d.*")
_MAX_TITLE_ROWS = 30


class Record(NamedTuple):
    """A row's cells, and its range of line numbers."""

    start: int
    end: int
    cells: list[str]


def find_header(
    name: str,
    rows: list[Record],
    lines: list[str],
    separator: str,
    is_name: Callable[[str], bool],
    has_row_names: bool,
) -> tuple[int, int, list[str] | None]:
    """From a file's first rows: the lines to skip, the number of columns, and their names if any.

    A column that the header leaves unnamed gets the name "".
    """
    records = [row for row in rows if not re.match(COMMENT, row.cells[0])]
    if not records:
        raise InputError(f"{name} has no rows.")
    width = Counter(len(row.cells) for row in reversed(records)).most_common(1)[0][0]

    for row in rows[:_MAX_TITLE_ROWS]:
        header = _get_header_cells(row.cells, separator)
        is_comment = row.cells[0].startswith(COMMENT_MARKS)
        missing = width - len(header)
        may_be_short = len(header) >= 3 and not is_comment
        if sum(map(is_name, header)) < 2 or missing < -1 or (missing > 1 and not may_be_short):
            continue
        below = [other for other in records if other.start >= row.end]
        above = [r for r in records if r.end <= row.start and not _is_title(r.cells, width)]
        is_title = missing > 0 and below and _is_header(below[0], width, is_name)
        numeric = _get_numeric_mask(header)  # A data row's ids may be words such as "user".
        is_data = any(numeric) and numeric == _get_numeric_mask((below or [row])[0].cells)
        if is_title or is_data or (below and len(above) > 1):
            continue
        if missing == 1 and below and records[-1].cells[-1]:  # No trailing separator explains it.
            header = [""] * (has_row_names or _has_row_names(name, header, below, lines)) + header
        header += [""] * (width - len(header))
        if len(header) == width or not is_comment:
            return row.end, width, header[:width]

    table = [row for row in rows if not _is_title(row.cells, width)]
    if not table:
        raise InputError(f"{name} has no table: expected rows of two or more cells.")
    first = table[0].cells
    body = [row.cells for row in table[1:]]
    is_indexed = width > 2 and not first[0] and all(first[1:])
    is_indexed &= any(row[0] for row in body)
    if _has_words_above_numbers(first, body) or is_indexed:
        return table[0].end, width, _get_header_cells(first, separator)
    if _is_default_header(first, body):
        return table[0].end, width, None
    # pandas writes a Series under an empty cell and its name.
    previous = next((row.cells for row in reversed(rows) if row.end <= table[0].start), [])
    is_series = width == len(previous) == 2 and not previous[0]
    return table[0].start, width, previous if is_series else None


def _get_header_cells(cells: list[str], separator: str) -> list[str]:
    first = cells[0].lstrip("#% ")
    return cells[1:] if separator == " " and not first else [first, *cells[1:]]


def _is_title(cells: list[str], width: int) -> bool:
    return len(cells) != width or sum(map(bool, cells)) < 2 or bool(re.match(COMMENT, cells[0]))


def _is_header(row: Record, width: int, is_name: Callable[[str], bool]) -> bool:
    return len(row.cells) == width and sum(map(is_name, row.cells)) >= 2


def _get_numeric_mask(cells: list[str]) -> list[bool]:
    return [bool(NUMERIC.fullmatch(cell)) for cell in cells]


def _has_row_names(name: str, header: list[str], below: list[Record], lines: list[str]) -> bool:
    """For a header with one name too few: whether the first column is the unnamed one.

    R leaves its row names unnamed. JODIE's last name covers all remaining columns.
    """
    first = [row.cells[0] for row in below]
    if re.fullmatch(r"\d\d?:\d\d.*", below[0].cells[-1]) and "-" in below[0].cells[-2]:
        raise InputError(
            f"{name}: dates contain the separator, a space. Quote each date with its time."
        )
    if len(set(first)) < len(first) or "feature" in header[-1].lower():
        return False
    is_row_index = any(first == [str(i + start) for i in range(len(first))] for start in (0, 1))
    if is_row_index or lines[below[0].start].startswith('"'):
        return True
    raise InputError(
        f"{name}: the header has {len(header)} names for {len(header) + 1} columns, so the first "
        "or the last has none. Add that name."
    )


def _has_words_above_numbers(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row has words, and only words, above its columns of numbers and dates."""
    numeric = [
        cell
        for cell, *column in zip(row, *below, strict=True)
        if any(column) and all(NUMERIC.fullmatch(value) for value in column if value)
    ]
    return any(numeric) and not any(NUMERIC.fullmatch(cell) for cell in numeric)


def _is_default_header(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row is the "0,1,2" that pandas writes for a frame without names, and no data."""
    if row != [str(i) for i in range(len(row))] or len(below) < 2:
        return False
    columns = list(zip(*below, strict=True))
    if any(not any(re.fullmatch(r"-?\d{1,7}", cell) for cell in column) for column in columns):
        return True
    last = [int(cell) for cell in columns[-1] if cell.isdecimal()]
    return len(last) >= 8 and last == sorted(last) and last[0] < len(row) - 1 < last[-1]
