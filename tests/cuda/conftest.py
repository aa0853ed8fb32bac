import shutil
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from signn_sj.ops import backends
from signn_sj.training import replay
from tests.cuda import host_cupy


@pytest.fixture
def host(monkeypatch):
    """The cupy backend takes CPU tensors, and runs its own sources through its own launch code."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    monkeypatch.setitem(sys.modules, "cupy", host_cupy)
    monkeypatch.setitem(backends.DEVICES, "cupy", "cpu")
    monkeypatch.setattr(backends, "HAS_CUPY", True)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=77)
    )
    monkeypatch.setattr(torch.cuda, "current_device", lambda: -1)  # As `get_device` on the CPU.
    host_cupy.launches.clear()
    return "cpu"


@pytest.fixture
def fake_cuda_graphs(monkeypatch):
    """A replay calls the captured function again. As in a CUDA graph, only its input buffers change."""
    graphs = SimpleNamespace(capture=lambda function: function, use_capture_stream=nullcontext)
    monkeypatch.setattr(replay, "CudaGraphs", lambda device: graphs)


@pytest.fixture
def gpu():
    if not (torch.cuda.is_available() and backends.HAS_CUPY):
        pytest.skip("needs a CUDA device and CuPy")
    return "cuda"


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.getfixturevalue(request.param)
