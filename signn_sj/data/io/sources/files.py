"""From a path to the bytes of a table's files: out of directories, archives and workbooks."""

import csv
import io
import lzma
import mmap
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, NamedTuple, cast

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from signn_sj.errors import InputError
from signn_sj.utils.memory import get_free_memory, require_memory
from signn_sj.utils.paths import resolve_real_path

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_TARS = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_METADATA_PREFIXES = (
    ".", "_success", "_metadata", "_common", "_committed", "_started", "~$", "meta.",
    "readme", "license", "licence", "thumbs.db", "desktop.ini",
)  # fmt: skip
_MEMORY_PER_BYTE = 5  # Reading a table takes about this many times the size of its text.
MMAP_THRESHOLD_BYTES = 32 << 20  # Copying a larger file would cost 20% of its parse time.
_READ_CHUNK_BYTES = 1 << 22
_ADVICE = "Use a part of the file, or a larger machine."
_READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    LookupError,
    RuntimeError,  # A zip file with a password.
    csv.Error,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
    pa.ArrowException,
    CalamineError,
)

type Bytes = bytes | mmap.mmap


class FileContent(NamedTuple):
    path: Path  # The path for `iter_contents` and for messages.
    name: PurePath  # Of the innermost file. Its suffix determines the format.
    data: Bytes


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert the exceptions of file libraries to an `InputError` that names `path`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"There is no file {path}.") from None
    except _READ_ERRORS as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise InputError(f"{path} cannot be read: {cause}") from None


def is_metadata_file(file: PurePath) -> bool:
    """Whether a file is a readme, a hidden file or a marker, and not data."""
    return file.name.lower().startswith(_METADATA_PREFIXES)


def get_container_file(path: Path) -> Path:
    """The file on disk: `path` itself, or for "book.xlsx/Calls" and "all.zip/a.csv" their container."""
    containers = (*WORKBOOKS, ".zip", *_TARS)
    return next((p for p in path.parents if _has_suffix(p, containers) and p.is_file()), path)


def iter_contents(path: Path, excluded: Collection[Path] = ()) -> Iterator[FileContent]:
    """The decompressed content of each file at `path` except `excluded`. Sheets become CSV."""
    file = get_container_file(path)
    member = None if file == path else path.relative_to(file).as_posix()
    if file.is_dir():
        entries = [entry for entry in sorted(file.iterdir()) if _is_data(entry, excluded)]
        has_files = any(entry.is_file() for entry in entries)
        # Beside files, only a partition such as day=3 is a part of the table.
        for entry in entries:
            if entry.is_file() or "=" in entry.name or not (has_files or entry.is_symlink()):
                yield from iter_contents(entry, excluded)
        return
    with translate_read_errors(path), file.open("rb") as stream:
        require_memory(_MEMORY_PER_BYTE * file.stat().st_size, f"The rows of {path}", _ADVICE)
        if _has_suffix(file, WORKBOOKS):
            yield _read_sheet(file, stream, member)
        elif _has_suffix(file, (".zip",)):
            with zipfile.ZipFile(stream) as archive:
                names = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
                for name in _select_members(file, names, member, excluded):
                    yield _decompress(Path(f"{file}/{name}"), archive.open(name))
        elif _has_suffix(file, _TARS):
            with tarfile.open(fileobj=stream) as tar:
                names = [entry.name for entry in tar if entry.isfile()]
                for name in _select_members(file, names, member, excluded):
                    yield _decompress(Path(f"{file}/{name}"), tar.extractfile(name) or io.BytesIO())
        else:
            yield _decompress(file, stream)


def _is_data(path: Path, excluded: Collection[Path]) -> bool:
    return not (is_metadata_file(path) or resolve_real_path(path) in excluded)


def _has_suffix(path: PurePath, suffixes: tuple[str, ...]) -> bool:
    return path.name.lower().endswith(suffixes)


def _select_members(
    container: Path, names: Sequence[str], member: str | None, excluded: Collection[Path] = ()
) -> list[str]:
    """All tables of a container, or the file, sheet or directory that `member` names."""
    tables = [name for name in names if _is_data(container / name, excluded)]
    if member and member in names:
        return [member]
    if member:
        tables = [name for name in tables if f"/{member}/".lower() in f"/{name}/".lower()]
    if not names:
        raise InputError(f"{container} is empty.")
    if not tables or (len(tables) > 1 and _has_suffix(container, WORKBOOKS)):
        raise InputError(
            f"{container} holds {', '.join(names[:12])}. Name the table to read, as in "
            f"{container}/{names[0]}"
        )
    return tables


def _decompress(path: Path, stream: IO[bytes]) -> FileContent:
    name = path
    if compression := _COMPRESSIONS.get(name.suffix.lower()):
        name = name.with_suffix("")
        stream = pa.input_stream(stream, compression)
    elif name.suffix.lower() == ".xz":
        name = name.with_suffix("")
        stream = cast(IO[bytes], lzma.open(stream))  # noqa: SIM115
    if name == path and path.is_file() and path.stat().st_size > MMAP_THRESHOLD_BYTES:
        return FileContent(path, name, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    data = _read_within_memory(path, stream)
    if _has_suffix(name, WORKBOOKS):
        return _read_sheet(name, io.BytesIO(data), None)
    return FileContent(path, name, data)


def _read_within_memory(path: Path, stream: IO[bytes]) -> bytes:
    """Read in chunks, since the size of a pipe or of compressed data is unknown in advance."""
    max_bytes = get_free_memory() // _MEMORY_PER_BYTE
    content = io.BytesIO()
    while chunk := stream.read(_READ_CHUNK_BYTES):
        content.write(chunk)
        if content.tell() > max_bytes:
            raise InputError(f"{path} exceeds the free memory when read. {_ADVICE}")
    return content.getvalue()


def _read_sheet(path: Path, stream: IO[bytes], member: str | None) -> FileContent:
    sheets = pd.read_excel(
        stream, None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    (name,) = _select_members(path, [name for name, sheet in sheets.items() if sheet.size], member)
    cells = sheets[name].loc[:, (sheets[name] != "").any()]
    text = cells.to_csv(index=False, header=False).encode()
    return FileContent(path / member if member else path, PurePath("sheet.csv"), text)


def decode_to_utf8(data: Bytes, encoding: str | None) -> Bytes:
    """By the byte-order mark, as UTF-8, or else as `encoding`, whose default is Windows-1252."""
    if np.frombuffer(data, np.uint8).max(initial=0) < 128:  # ASCII needs no copy.
        return data
    from bs4 import UnicodeDammit  # Slow to import.

    decoded = UnicodeDammit(bytes(data), user_encodings=["utf-8", encoding or "cp1252"])
    return (decoded.unicode_markup or "").encode()
