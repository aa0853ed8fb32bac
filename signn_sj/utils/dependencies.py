"""Import workarounds and installation checks for DGL and SpikingJelly."""

import importlib.util
import os
import sys
import sysconfig
import types
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from signn_sj.errors import InputError


def prepare_dgl() -> None:
    """Make a later `import dgl` succeed without side effects."""
    # Without this variable, DGL's first import prints to stdout and writes to the home directory.
    os.environ.setdefault("DGLBACKEND", "pytorch")
    if "dgl" in sys.modules or not (spec := importlib.util.find_spec("dgl")) or not spec.origin:
        return
    # DGL imports GraphBolt, which is built for specific torch releases. This package needs none of it.
    library = f"graphbolt/*graphbolt_pytorch_{version('torch').split('+')[0]}.*"
    if not any(Path(spec.origin).parent.glob(library)):
        sys.modules["dgl.graphbolt"] = types.ModuleType("dgl.graphbolt")


def import_dgl() -> Any:
    """Import DGL on demand. That takes a second, and the fast engine does not need it."""
    if importlib.util.find_spec("dgl") is None:
        command = (
            'pip install "dgl>=2.1,<2.3" --no-deps --only-binary=:all: --python-version 3.12 '
            f'--target "{sysconfig.get_path("purelib")}"'
        )
        raise InputError(
            "This operation needs DGL, which is not installed. It has no wheel for Python 3.13 or "
            f"later, but its wheel for 3.12 works there too. Install that with:\n{command}"
        )
    return importlib.import_module("dgl")


@cache
def require_spikingjelly() -> None:
    """Reject a SpikingJelly before version 2, which would fail later with an obscure error."""
    installed = version("spikingjelly")
    if int(installed.split(".")[0]) < 2:
        raise InputError(
            f"signn_sj needs version 2 of SpikingJelly, and {installed} is installed. Upgrade it "
            'with: pip install "spikingjelly>=2.0,<2.2". If your other code needs the old version, '
            "install signn_sj in a separate virtual environment."
        )
