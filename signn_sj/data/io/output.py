"""Output of result tables as CSV or Parquet, and protection of the inputs from overwriting."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from pandas.api.types import infer_dtype

from signn_sj.data.io import atomic
from signn_sj.data.io.datasets import get_data_directory
from signn_sj.data.io.locations import get_source_paths
from signn_sj.data.io.research_layout import is_research_layout
from signn_sj.data.io.sources.files import get_container_file
from signn_sj.data.io.sources.reader import PARQUET
from signn_sj.errors import InputError
from signn_sj.utils.paths import resolve_real_path

_FORMULA = re.compile(r"^(?![-+]?\d+\.?\d*$)(?=[=+\-@\t\r])")


def validate_table_path(path: Path) -> None:
    """Reject a path that `write_table` cannot write. Call this before any long computation."""
    if not path.name.lower().endswith((".csv", ".tsv", ".csv.gz", *PARQUET)) or path.is_dir():
        raise InputError(f"{path} must be a file that ends in .csv, .tsv, .csv.gz or .parquet.")


def write_table(table: pd.DataFrame, path: Path) -> None:
    """In CSV, text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_untyped = {name: infer_dtype(x).startswith(("mixed", "categ")) for name, x in table.items()}
    table = table.astype({name: str for name in table if is_untyped[name]})
    with atomic.write_atomically(path) as temporary_path:
        if path.suffix.lower() in PARQUET:
            table.to_parquet(temporary_path, index=False)
            return
        text = {
            name: column.str.replace(_FORMULA, "'", regex=True)
            for name, column in table.items()
            if pd.api.types.is_string_dtype(column) and column.str.match(r"[=+\-@\t\r]").any()
        }
        escaped = table.assign(**text).rename(columns=lambda name: _FORMULA.sub("'", str(name)))
        _write_text(escaped, temporary_path)


def _write_text(table: pd.DataFrame, path: Path) -> None:
    """Arrow is ten times as fast as pandas, but it quotes all text or none."""
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    text = table.select_dtypes(exclude="number").astype(str)
    is_quoted = any(text[name].str.contains(f'["\r\n{separator}]').any() for name in text)
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="needed" if is_quoted else "none"
    )
    with pa.output_stream(path, "gzip" if path.suffix.lower() == ".gz" else None) as file:
        file.write(table[:0].to_csv(index=False, sep=separator, lineterminator="\n").encode())
        cells = pa.Table.from_pandas(table.assign(**text), preserve_index=False)
        pyarrow.csv.write_csv(cells, file, options)


class OutputGuard:
    """Rejects outputs that would overwrite an input, or be read as part of an input directory.

    The inputs are the paths in the graph `sources`, and `others`.
    """

    def __init__(self, sources: Iterable[dict[str, Any]], *others: str | Path | None) -> None:
        sources = list(sources)
        paths = [path for source in sources for path in get_source_paths(source)]
        all_paths = paths + [resolve_real_path(path) for path in others if path]
        self.files = [get_container_file(path) for path in all_paths]
        self.files += [file for path in all_paths if path.is_dir() for file in path.iterdir()]
        self.directories = [p for p in paths if p.is_dir() and not is_research_layout(p)]
        self.directories += [d for p in self.directories for d in p.rglob("*=*") if d.is_dir()]
        if "SIGNN_DATA" in os.environ:
            for name in (source["dataset"] for source in sources if "dataset" in source):
                root = resolve_real_path(os.environ["SIGNN_DATA"])
                self.files += (root / get_data_directory(name)).glob("*")

    def validate_files(self, *outputs: Path | None) -> None:
        for output in (output for output in outputs if output):
            path = resolve_real_path(output)
            if any(_is_same_file(path, file) for file in self.files):
                raise InputError(f"{output} is one of the input files. Choose another name.")
            if any(_is_same_file(path.parent, directory) for directory in self.directories):
                raise InputError(
                    f"{output} is in the directory of the input files, so it would be read as data. "
                    "Choose another directory."
                )

    def validate_directory(self, directory: Path) -> None:
        """Reject an output directory, such as a report's, that contains an input file."""
        entries = list(directory.iterdir()) if directory.is_dir() else []
        conflicts = [f for f in self.files if any(_is_same_file(f, entry) for entry in entries)]
        if conflicts:
            raise InputError(
                f"The output directory {directory} has one of the input files, {conflicts[0].name}. "
                "Choose another name."
            )


def _is_same_file(a: Path, b: Path) -> bool:
    """Compare by inode, which handles links and case-insensitive file systems."""
    try:
        return a.samefile(b)
    except OSError:
        return False
