"""Parsing of delimited text into string columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from signn_sj.data.io.inference.header import COMMENT, COMMENT_MARKS, NUMERIC, Record, find_header
from signn_sj.data.io.sources.files import Bytes
from signn_sj.errors import InputError

DOUBLE_COLON = "\x1f"  # Stands for MovieLens' "::", since parsers take a single character.
_SAMPLE_LINES = 200
_SEPARATORS = "\t;|,"  # A later one often occurs inside the cells of an earlier one.
_SEVERAL_NUMBERS = re.compile(r"(?![1-9]\d{0,2}( \d{3})+(\.\d+)?$)-?[\d.]+( +-?[\d.]+)+")


@dataclass(frozen=True)
class TextFile:
    """The shape of a file: the `preamble` of titles, comments and header, then rows of `width` cells.

    Its methods take the UTF-8 content, which is too large to retain.
    """

    name: str
    separator: str
    preamble: list[str]
    width: int
    header: list[str] | None
    has_quotes: bool

    @classmethod
    def sniff(
        cls, name: str, data: Bytes, is_name: Callable[[str], bool], has_row_names: bool
    ) -> Self:
        """Infer the format. `is_name` recognizes the cells of a header."""
        lines = list(islice(_open_lines(data), _SAMPLE_LINES))
        if any("\0" in line for line in lines):
            raise InputError(f"{name} is not text. Save the table as CSV in UTF-8, or as Parquet.")
        data_lines = [line for line in lines if not line.startswith(COMMENT_MARKS)]
        separator = _infer_separator(data_lines or lines)
        rows = list(_iter_records(lines, separator))
        skip, width, header = find_header(name, rows, lines, separator, is_name, has_row_names)
        has_quotes = data.find(b'"', sum(map(len, lines[:skip]))) >= 0
        return cls(name, separator, lines[:skip], width, header, has_quotes)

    def read(self, data: Bytes) -> tuple[list[pa.ChunkedArray], bool]:
        """The columns, and whether a cell may span several lines."""
        try:
            columns = self._parse(data)
        except pa.ArrowInvalid:
            columns = self._parse(self._normalize_rows(data))
        # A scan of the bytes is ten times as fast as one of the cells.
        marks = {b"#", b"%", b" ", b"\t"} - {self.separator.encode()}
        if (
            any(data.find(mark) >= 0 for mark in marks)
            or not pc.min(pc.binary_length(columns[0])).as_py()
        ):
            columns = _drop_filler_rows(columns)
        lines = len(self.preamble) + len(columns[0])
        is_multiline = self.has_quotes and bytes(data).count(b"\n") + (data[-1:] != b"\n") != lines
        if is_multiline:
            self._validate_quotes(columns, data)
        return columns, is_multiline

    def get_line_number(self, row: int, data: Bytes) -> int | str:
        """The line number of one of the rows that `read` returns."""
        return next((line for line, _ in islice(self._iter_rows(data), row, None)), "?")

    def _parse(self, data: Bytes) -> list[pa.ChunkedArray]:
        if self.separator == DOUBLE_COLON:
            data = bytes(data).replace(b"::", DOUBLE_COLON.encode())
        elif self.separator == " " and data.find(b"\t") >= 0:
            data = bytes(data).replace(b"\t", b" ")
        names = [str(i) for i in range(self.width)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(skip_rows=len(self.preamble), column_names=names),
            pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=self.has_quotes),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
        return list(table.columns)

    def _normalize_rows(self, data: Bytes) -> bytes:
        """Slow path: rewrite space-aligned columns, or report a row of the wrong width."""
        buffer = io.StringIO()
        buffer.write("\n" * len(self.preamble))
        writer = csv.writer(buffer, delimiter=self.separator)
        for line, cells in self._iter_rows(data):
            if len(cells) < self.width or any(cells[self.width :]):
                excerpt = self.separator.replace(DOUBLE_COLON, "::").join(cells)[:80]
                advice = "Close the open quote." if "\n" in excerpt else "Correct or remove it."
                raise InputError(
                    f"{self.name}, line {line}: {len(cells)} cells where the other rows have "
                    f"{self.width}: {excerpt!r}. {advice}"
                )
            writer.writerow(cells[: self.width])
        writer.writerow([""] * self.width)  # Arrow rejects a file without rows.
        return buffer.getvalue().encode()

    def _iter_rows(self, data: Bytes) -> Iterator[tuple[int, list[str]]]:
        skip = len(self.preamble)
        for start, _, cells in _iter_records(islice(_open_lines(data), skip, None), self.separator):
            is_marked = cells[0].startswith(COMMENT_MARKS)
            if not (re.match(COMMENT, cells[0]) or (is_marked and len(cells) != self.width)):
                yield skip + start + 1, cells

    def _validate_quotes(self, columns: list[pa.ChunkedArray], data: Bytes) -> None:
        """Reject a multi-line cell that contains a complete row, which indicates a stray quote."""
        if not len(columns[0]):
            return
        mark = f"\\x{ord(self.separator):02x}"
        cell = f"[^{mark}\\n]*"
        patterns = [
            rf"{cell}\d{cell}" if NUMERIC.fullmatch(c[0].as_py()) else cell for c in columns
        ]
        row_pattern = rf"\n{mark.join(patterns)}(\n|$)"
        for column in columns:
            if pc.any(pc.match_substring(column, "\n")).as_py():
                row = pc.index(pc.match_substring_regex(column, row_pattern), True).as_py()
                if row >= 0:
                    raise InputError(
                        f"{self.name}, line {self.get_line_number(row, data)}: a stray quote "
                        "encloses the following rows. Close or remove it."
                    )


def _open_lines(data: Bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.BufferReader(data), "utf-8")


def _iter_records(lines: Iterable[str], separator: str) -> Iterator[Record]:
    """The rows that are not blank."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    elif separator == DOUBLE_COLON:
        lines = (line.replace("::", DOUBLE_COLON) for line in lines)
    # A stray quote in a comment must not enclose the lines after it.
    lines = (line.replace('"', "") if re.match(COMMENT, line) else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield Record(start, reader.line_num, cells)
            start = reader.line_num
    except csv.Error:  # An unclosed quote has exceeded the field size limit.
        yield Record(start, reader.line_num, ['"...\n'])


def _infer_separator(lines: list[str]) -> str:
    """The separator that splits the most rows into equally many cells, or else a space."""

    def count_rows(separator: str) -> int:
        widths = [len(row.cells) for row in _iter_records(lines, separator)]
        return max(Counter(width for width in widths if width > 1).values(), default=0)

    counts = {separator: count_rows(separator) for separator in (*_SEPARATORS, DOUBLE_COLON)}
    best = max(counts, key=counts.__getitem__)
    space_count = count_rows(" ")
    if counts[DOUBLE_COLON] == counts[best] and all(line.count("::") == 3 for line in lines):
        best = DOUBLE_COLON  # Even if its cells contain other separators.
    if best == "\t" and space_count >= counts[best] and _mixes_tabs_and_spaces(lines):
        return " "
    return best if counts[best] * 2 >= max(space_count, 1) else " "


def _mixes_tabs_and_spaces(lines: list[str]) -> bool:
    rows = [row.cells for row in _iter_records(lines, "\t")]
    return 2 * sum(any(map(_SEVERAL_NUMBERS.fullmatch, row)) for row in rows) > len(rows) or (
        len({len(row) for row in rows}) > 1
        and len({len(row.cells) for row in _iter_records(lines, " ")}) == 1
    )


def _drop_filler_rows(columns: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """Drop the blank rows and the comments that happen to have the table's width."""
    if not len(columns[0]) or pc.min(columns[0]).as_py() >= "&":  # Sorts after "", " ", "#", "%".
        return columns
    blank = pc.equal(pc.utf8_trim_whitespace(pc.binary_join_element_wise(*columns, "")), "")
    comment = pc.match_substring_regex(pc.utf8_trim_whitespace(columns[0]), COMMENT)
    keep = pc.invert(pc.or_(blank, comment))
    return [column.filter(keep) for column in columns]
