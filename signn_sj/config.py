"""A group of settings, each with its default and its limits. Models and tasks define their own."""

import math
from collections.abc import Collection, Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, Self

from signn_sj.errors import InputError, validate_choice

CUSTOM = "custom"  # Stored in a checkpoint for a setting whose value is a Python object.
_MAX_LENGTH = 8  # Of a tuple.


def setting[T](
    default: T,
    low: float = -math.inf,
    high: float = math.inf,
    choices: Collection[str] = (),
    takes_code: bool = False,
) -> T:
    """Declare a field of a `Config`.

    Args:
        default: It determines the type: a number, a string, a bool, or a tuple of integers.
        low: The minimum value, also of a tuple's items.
        high: The maximum value.
        choices: The allowed values of a string.
        takes_code: Whether a callable is accepted instead of one of the `choices`.
    """
    limits = {"low": low, "high": high, "choices": choices, "takes_code": takes_code}
    return field(default=default, metadata=limits)


@dataclass(frozen=True)
class Config:
    """A subclass is a frozen dataclass with a default for each field."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            if spec.metadata:
                _validate_value(spec, getattr(self, spec.name))

    @classmethod
    def from_values(cls, values: Mapping[str, object]) -> Self:
        """Create the config from a mapping of settings.

        Args:
            values: The settings by name. Those without a field here are ignored. A value may be a
                string, as on the command line, and is converted to the type of its default.
        """
        specs = (spec for spec in fields(cls) if spec.name in values)
        return cls(**{spec.name: _convert_value(spec, values[spec.name]) for spec in specs})

    def values(self) -> dict[str, object]:
        """Return the settings by name."""
        return {spec.name: getattr(self, spec.name) for spec in fields(self)}

    def unread(self) -> dict[str, str]:
        """Find the settings that have no effect, given the values of the others.

        Returns:
            For each such setting, the condition for an error message, such as `"with readout=0"`.
        """
        return {}


def _validate_value(spec: Field[Any], value: Any) -> None:
    if spec.metadata["choices"] and not callable(value):
        validate_choice(spec.name, value, spec.metadata["choices"])
    if isinstance(spec.default, str):
        return
    low = spec.metadata["low"]
    high = spec.metadata["high"]
    items = value if isinstance(value, tuple) else (value,)
    if not 1 <= len(items) <= _MAX_LENGTH:
        raise InputError(f"{spec.name} must have 1 to {_MAX_LENGTH} numbers, not {len(items)}.")
    if not all(low <= item <= high for item in items):
        allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{spec.name} must be {allowed}, not {value}.")


def _convert_value(spec: Field[Any], value: object) -> Any:
    default = spec.default
    if callable(value) and spec.metadata.get("takes_code"):
        return value
    text = str(value).strip().lower()
    try:
        if isinstance(default, tuple):
            return tuple(int(part) for part in text.strip("[]()").replace(",", " ").split())
        if isinstance(default, bool):
            return {"true": True, "1": True, "false": False, "0": False}[text]
        return type(default)(text) if isinstance(default, str | int | float) else value
    except (ValueError, KeyError):
        example = ",".join(map(str, default)) if isinstance(default, tuple) else default
        raise InputError(
            f"Invalid value {value!r} for {spec.name}: expected a value like {spec.name}={example}."
        ) from None
