import math
import os
from pathlib import Path
from unittest import mock

import pytest
import torch
from hypothesis import HealthCheck, settings

import signn_sj as sg
from signn_sj.models import ENCODERS, RECIPES
from signn_sj.ops import blif, buffers
from signn_sj.tasks import TASKS
from tests.helpers import QUICK, planted

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
    database=None,
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("walks"):
        pytest.importorskip("gensim", reason="gensim has no build for Python 3.14 or later")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIGNN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def _few_trees():
    """On a toy graph the baseline would use all its rounds, for seconds."""
    with mock.patch("signn_sj.evaluation.baselines.trees.MAX_ROUNDS", 20):
        yield


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def poisoned(monkeypatch):
    """Kernels get outputs full of NaN, between margins that they must not touch."""
    margins = []

    def empty(like, *shape):
        block = like.new_full((math.prod(shape) + 128,), torch.nan)
        margins.extend((block[:64], block[-64:]))
        return like.new_empty(0).set_(block.untyped_storage(), 64, shape)

    for module in (blif, buffers):
        monkeypatch.setattr(module, "empty", empty)
    yield
    assert all(margin.isnan().all() for margin in margins)


@pytest.fixture(scope="session")
def data():
    """The folder of real source files: SIGNN_DATA, or shared/data beside the checkout."""
    folder = Path(os.environ.get("SIGNN_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not (folder / "dblp").is_dir():
        pytest.skip("needs the real datasets; set SIGNN_DATA")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIGNN_DATA", str(folder))
        yield folder


@pytest.fixture(scope="session")
def graph():
    edges, labels = planted()
    return sg.read_edges(edges, labels=labels)


@pytest.fixture(scope="session")
def model(graph):
    """Shared by many tests: do not change it."""
    return sg.train(graph, train_ratio=0.6, **QUICK)


@pytest.fixture
def registries():
    """Whatever a test registers is forgotten after it."""
    with mock.patch.dict(ENCODERS), mock.patch.dict(RECIPES), mock.patch.dict(TASKS):
        yield
