"""A cache of parsed edge tables for large files, in Arrow format."""

import functools
import hashlib
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.feather

from signn_sj.data.graph.numbering import factorize_naturally
from signn_sj.data.io import atomic
from signn_sj.data.io.parse_result import ParseResult
from signn_sj.errors import InputError
from signn_sj.utils.paths import get_cache_directory

# Below either threshold, caching costs more time than it saves.
MIN_FILE_BYTES = 32 << 20
MIN_PARSE_SECONDS = 1.0
_MAX_ENTRIES = 8


class ParsedEdges(NamedTuple):
    table: pd.DataFrame  # The `edges` of `Tables`.
    dates: bool  # Whether the times are dates.
    result: ParseResult
    part_names: tuple[str, ...] = ()  # The file names, if the source has several files.


def get_cached_edges(
    path: Path,
    key: object,
    dates: bool | None,
    stored: ParseResult | None,
    parse: Callable[[], ParsedEdges],
) -> ParsedEdges:
    """Memoize `parse()`, which must depend only on the file, `repr(key)`, `dates` and `stored`.

    The cache key includes the readers' source code, so no entry is stale. An entry is valid for
    the same `dates` and `stored`, or for values that equal its own result.
    """
    if not path.is_file() or (file_stat := path.stat()).st_size < MIN_FILE_BYTES:
        return parse()
    directory = get_cache_directory() / "edges"

    @functools.cache
    def get_entry_path() -> Path:
        return directory / f"{file_stat.st_size}-{_compute_digest(path, key)}.arrow"

    hints = repr((dates, stored))
    with suppress(OSError, pa.ArrowException):
        # Hashing takes 20% of the parse time, so first look for an entry with this file size.
        has_entry = any(directory.glob(f"{file_stat.st_size}-*"))
        if has_entry and (cached := _load_entry(get_entry_path(), hints)):
            return cached
    start_time = time.perf_counter()
    parsed = parse()
    edges = parsed.table
    if not all(pd.api.types.is_integer_dtype(edges[end]) for end in ("src", "dst")):
        codes, ids = factorize_naturally([edges["src"], edges["dst"]])  # Slower than parsing.
        dtype = pd.CategoricalDtype(ids)
        for end, part in zip(("src", "dst"), codes.reshape(2, -1), strict=True):
            edges[end] = pd.Categorical.from_codes(part, dtype=dtype, validate=False)
    with suppress(InputError, OSError):  # The cache is optional.
        if time.perf_counter() - start_time < MIN_PARSE_SECONDS or parsed.part_names:
            return parsed
        entry_path = get_entry_path()
        if path.stat().st_mtime_ns == file_stat.st_mtime_ns:
            table = pa.table(edges)  # Its metadata distinguish nullable integers from floats.
            details = {"hints": hints, "dates": parsed.dates, "result": asdict(parsed.result)}
            metadata = table.schema.metadata | {b"signn": json.dumps(details)}
            _store_entry(entry_path, table.replace_schema_metadata(metadata))
    return parsed


def _load_entry(entry_path: Path, hints: str) -> ParsedEdges | None:
    table = pyarrow.feather.read_table(entry_path, memory_map=False)
    details = json.loads(table.schema.metadata[b"signn"])
    inferred = details["dates"], ParseResult.from_json(details["result"])
    if hints not in (details["hints"], repr(inferred)):
        return None
    return ParsedEdges(table.to_pandas(split_blocks=True, self_destruct=True), *inferred)


def _compute_digest(path: Path, key: object) -> str:
    digest = hashlib.sha256(repr((key, path.name)).encode())
    for file in (*sorted(Path(__file__).parent.rglob("*.py")), path):
        with file.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()


def _store_entry(entry_path: Path, table: pa.Table) -> None:
    entry_path.parent.mkdir(0o700, parents=True, exist_ok=True)  # It holds copies of private data.
    with atomic.lock_directory(entry_path.parent):
        with atomic.write_atomically(entry_path) as temporary:
            pyarrow.feather.write_feather(table, temporary, "uncompressed", chunksize=len(table))
        entries = sorted(entry_path.parent.glob("*.arrow"), key=lambda path: path.stat().st_mtime)
        for expired in entries[:-_MAX_ENTRIES]:
            expired.unlink()
