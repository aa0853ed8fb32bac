"""The exception for invalid input and system failures, and the checks that raise it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The exception for bad data, a bad option or a bad checkpoint. It is a `ValueError`.

    Its message names the cause and says what to do. It is also raised when a file operation or a
    memory allocation fails. A message formats an option as a keyword in backticks, such as
    `every="7d"` or `labels=`, and the command line shows those as its flags.
    """


def require_positive(option: str, value: int | None) -> None:
    """Reject a `value` below 1. None selects the option's default."""
    if value is not None and value < 1:
        raise InputError(f"`{option}=` must be at least 1, not {value}.")


def validate_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


@contextmanager
def translate_system_errors() -> Iterator[None]:
    """Raise I/O and allocation failures as `InputError`. It also works as a decorator."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        summary = f"Cannot use {error.filename}" if error.filename else "A system call failed"
        raise InputError(f"{summary}: {error.strerror or error}.") from None
    except (MemoryError, RuntimeError) as error:
        # torch reports a failed allocation as a RuntimeError.
        is_allocation = any(text in str(error) for text in ("allocate memory", "out of memory"))
        if not (is_allocation or isinstance(error, MemoryError)):
            raise
        raise InputError(
            "Out of memory. Use less data, fewer snapshots or a smaller model."
        ) from None
