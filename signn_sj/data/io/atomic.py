"""Atomic file writes, which are safe against process termination and power loss."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from signn_sj.errors import InputError
from signn_sj.utils.paths import resolve_real_path

_TEMPORARY_PREFIX = ".partial-"
LOCK = ".lock"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block raises no exception."""
    path = resolve_real_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A directory, so that the writer's own temporary files are removed too.
        with tempfile.TemporaryDirectory(prefix=_TEMPORARY_PREFIX, dir=path.parent) as directory:
            yield (temporary_path := Path(directory) / path.name)
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            replace_file(temporary_path, path)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot write {path}: {cause}.") from None


def replace_file(replacement: Path, path: Path) -> None:
    """Replace the file at `path`, and keep its owner and permissions."""
    with suppress(FileNotFoundError):
        old_stat = path.stat()
        if not stat.S_ISREG(old_stat.st_mode):
            raise InputError(f"Cannot write {path}: it is not a regular file.")
        with suppress(PermissionError, AttributeError):  # Windows has no `chown`.
            os.chown(replacement, old_stat.st_uid if os.geteuid() == 0 else -1, old_stat.st_gid)
        shutil.copymode(path, replacement)
    replacement.replace(path)


def write_bytes(path: Path, data: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, and delete the files of interrupted writes."""
    lock = FileLock(directory / LOCK, timeout=0)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is writing to {directory}. Retry later.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror or error}.") from None
    try:
        for leftover in directory.glob(f"{_TEMPORARY_PREFIX}*"):
            shutil.rmtree(leftover)
        yield
    finally:
        lock.release()


def list_directory(directory: Path) -> list[str]:
    """The sorted entry names, without the lock file and temporary files."""
    names = (path.name for path in directory.iterdir()) if directory.is_dir() else ()
    return sorted(name for name in names if name != LOCK and not name.startswith(_TEMPORARY_PREFIX))
