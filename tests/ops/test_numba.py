import multiprocessing
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from signn_sj.nn import BLIFNode
from tests.helpers import odd_graphs
from tests.ops.checks import (
    check_aggregate,
    check_dense,
    check_events,
    check_gated,
    check_leaky,
    neuron_cases,
)

dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


pytestmark = pytest.mark.usefixtures("poisoned")


@dtypes
@given(neuron_cases)
def test_dense_neuron_equals_the_reference(dtype, case):
    check_dense(case, "numba", dtype)


@dtypes
@given(neuron_cases)
def test_gated_neuron_equals_the_reference(dtype, case):
    check_gated(case, "numba", dtype)


@dtypes
@pytest.mark.parametrize("check", [check_events, check_leaky])
@given(case=neuron_cases)
def test_event_kernels_equal_the_reference(check, dtype, case):
    check(case, "numba", dtype)


@given(odd_graphs(), st.integers(0, 3), st.integers(1, 3), st.sampled_from([1, 5, 32]))
def test_aggregation_equals_the_reference(graph, start, stride, width):
    check_aggregate(graph, start, stride, width, "numba")


def _compute_gradients():
    torch.manual_seed(0)
    node = BLIFNode(64, step_mode="m", backend="numba")
    node(3 * torch.randn(3, 150, 64)).sum().backward()
    return torch.cat([p.grad for p in node.parameters()])


def test_gradients_are_independent_of_the_thread_count_and_preserve_it():
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            results.append(_compute_gradients())
            assert torch.get_num_threads() == count
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)


def _fire_in_worker():
    torch.set_num_threads(1)
    with torch.no_grad():
        sys.exit(int(BLIFNode(64, backend="numba")(torch.full((2, 64), 9.0)).sum() != 128))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_kernels_run_in_a_forked_worker():
    _compute_gradients()
    worker = multiprocessing.get_context("fork").Process(target=_fire_in_worker)
    worker.start()
    worker.join(120)
    assert worker.exitcode == 0
