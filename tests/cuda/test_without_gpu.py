import logging
import sys

import pytest
import torch

from signn_sj.nn import BLIFNode
from signn_sj.ops import backends, cuda
from tests.cuda import host_cupy


def test_one_launch_each_way_on_torchs_device_and_stream(host):
    BLIFNode(8, step_mode="m")(torch.randn(40, 3, 8)).sum().backward()
    assert host_cupy.launches == [("blif_forward", (0, 77)), ("blif_backward", (0, 77))]


def test_cupy_on_cpu_tensors_is_an_error():
    with pytest.raises(RuntimeError, match="runs on cuda tensors"):
        BLIFNode(2, backend="cupy")(torch.ones(1, 2))


def test_a_broken_cupy_gives_its_own_cause(host, monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('libnvrtc is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    cuda.compile_kernel.cache_clear()
    with pytest.raises(RuntimeError, match="libnvrtc is missing"):
        BLIFNode(2, backend="cupy")(torch.ones(1, 2))


def test_without_cupy_auto_uses_torch_and_warns_once(monkeypatch, caplog):
    monkeypatch.setitem(backends.DEVICES, "cupy", "cpu")
    monkeypatch.setattr(backends, "HAS_CUPY", False)
    backends._warn_once.cache_clear()
    with caplog.at_level(logging.WARNING):
        assert [backends.resolve_backend("auto", torch.ones(1)) for _ in range(2)] == [
            "torch",
            "torch",
        ]
    assert caplog.text.count("CuPy is not installed") == 1
