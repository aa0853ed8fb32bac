"""The type of a NumPy array whose dtype and shape are documented where it is used."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
