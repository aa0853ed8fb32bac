"""Behaviour that depends on the process environment, tested in subprocesses."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import signn_sj

COMPILE_SCRIPT = """
import pandas as pd, signn_sj as sg
from signn_sj.data.graph.adjacency import _build_spans
sg.read_edges(pd.DataFrame([(1, 2, 0)])).adjacency
print(sg.__path__[0], len(_build_spans.stats.cache_misses))
"""


def run_python(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


@pytest.mark.slow
def test_kernel_cache_falls_back_to_home_then_to_recompilation(tmp_path):
    package = tmp_path / "signn_sj"
    shutil.copytree(
        Path(signn_sj.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()  # A file blocks the directory even for root.
    home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    runs = [
        run_python(COMPILE_SCRIPT, cwd=tmp_path, env=os.environ | home).split() for _ in range(2)
    ]
    assert runs == [[str(package), "1"], [str(package), "0"]]

    unwritable_home = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(package / "__init__.py"))
    assert (
        run_python(COMPILE_SCRIPT, cwd=tmp_path, env=os.environ | home | unwritable_home).split()
        == runs[0]
    )


THREADS_SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
import numba, torch
from signn_sj.nn import BLIFNode
x = 3 * torch.randn(20, 2000, 64)
count_spikes = lambda _: int(BLIFNode(64, step_mode="m")(x).sum())
with ThreadPoolExecutor(3) as threads:
    print(len(set(threads.map(count_spikes, range(30)))), numba.threading_layer())
"""


def test_concurrent_calls_are_safe_with_numba_workqueue():
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue", "OMP_NUM_THREADS": "2"}
    assert run_python(THREADS_SCRIPT, env=environment).split() == ["1", "workqueue"]


def test_unsupported_spikingjelly_version_is_reported(tmp_path):
    (tmp_path / "spikingjelly.py").touch()
    (dist_info := tmp_path / "spikingjelly-0.0.0.0.14.dist-info").mkdir()
    (dist_info / "METADATA").write_text("Name: spikingjelly\nVersion: 0.0.0.0.14\n")
    command = [sys.executable, "-m", "signn_sj", "eval", "signn_plus.pubmed"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 2
    assert "SpikingJelly" in process.stderr
    assert "0.0.0.0.14" in process.stderr
    assert "Traceback" not in process.stderr
