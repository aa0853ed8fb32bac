import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from signn_sj.engine.snapshot.packing import iter_node_chunks
from signn_sj.features.keyed import sort_by
from signn_sj.ops import buffers
from signn_sj.ops.dropout import draw_dropout
from signn_sj.ops.jit import interleave_part
from signn_sj.ops.linear import linear
from signn_sj.ops.rows import Rows
from signn_sj.ops.sparse import sum_over_edges


@pytest.mark.parametrize("rows", [0, 511, 512, 4097, 9000])
@pytest.mark.parametrize("has_avx512", [False, True])
def test_tiled_product_equals_torch(rows, has_avx512, monkeypatch):
    monkeypatch.setattr("signn_sj.ops.linear._HAS_AVX512", has_avx512)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((rows, 13), (6, 13), (6,))]
    grad, results = torch.randn(rows, 6), []
    for function in (linear, torch.nn.functional.linear):
        out = function(*inputs)
        results.append((out, *torch.autograd.grad(out, inputs, grad)))
    assert_close(*results, rtol=1e-4, atol=1e-3)


def test_a_buffer_is_recycled_only_after_its_last_view_is_gone(monkeypatch):
    monkeypatch.setattr(buffers, "_idle", {})
    first = buffers.empty(torch.zeros(1), 1000, 1000)
    address, view = first.data_ptr(), first[5:]
    del first
    second = buffers.empty(view, 1000, 1000)
    assert second.data_ptr() != address
    del view
    assert buffers.empty(second, 1000, 1000).data_ptr() == address


def test_idle_buffers_stay_within_their_limit(monkeypatch):
    monkeypatch.setattr(buffers, "_idle", {})
    monkeypatch.setenv("SIGNN_TABLE_MB", "26")
    allocated = [buffers.empty(torch.zeros(1), 1 << 20) for _ in range(6)]
    del allocated
    assert 0 < sum(map(len, buffers._idle.values())) <= 10 << 20


row_layouts = st.builds(
    lambda born, start, stride: Rows(torch.tensor(born), range(start, 10, stride)),
    st.lists(st.integers(0, 12), min_size=1, max_size=20),
    st.integers(0, 3),
    st.integers(1, 3),
)


@given(row_layouts)
def test_rows_are_the_existing_node_step_pairs(rows):
    born = rows.born.tolist()
    expected = [(n, i) for n, b in enumerate(born) for i, t in enumerate(rows.snapshots) if t >= b]
    assert list(zip(*(x.tolist() for x in rows.pairs), strict=True)) == expected


@given(row_layouts, st.integers(1, 9))
def test_node_chunks_partition_the_rows(rows, size):
    born = rows.born
    parts = list(iter_node_chunks(rows, size))
    assert [n for nodes, _ in parts for n in range(len(born))[nodes]] == list(range(len(born)))
    assert all(rows.select(nodes).count == part.stop - part.start for nodes, part in parts)


def test_dropout_keeps_the_mean_and_varies_by_row():
    masks, picks = draw_dropout(torch.zeros(1, 128), 4000, 0.3)
    mask = masks[picks]
    assert mask.mean().item() == pytest.approx(1, abs=0.02)
    assert (mask == 0).float().mean().item() == pytest.approx(0.3, abs=0.02)
    assert len(mask.unique(dim=0)) > 200


@given(st.integers(1, 3), st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2)), max_size=12))
def test_a_sum_over_edges_equals_one_with_a_vector_for_each(graphs, edges):
    src, dst = torch.tensor(edges, dtype=torch.long).reshape(-1, 2).T
    x = torch.randn(graphs, 5, 4, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(graphs, len(src), dtype=torch.float64, requires_grad=True)
    expected = x.new_zeros(graphs, 3, 4).index_add(1, dst, x[:, src] * weight[..., None])
    grad = torch.randn_like(expected)
    results = [
        (out, *torch.autograd.grad(out, (x, weight), grad))
        for out in (sum_over_edges(x, src, dst, weight, 3), expected)
    ]
    assert_close(*results)


@given(st.lists(st.sampled_from([0, 1, 5, 2**40, 2**62 + 1, 2**62 + 2**40]), max_size=40))
def test_sorting_by_a_key_is_stable(keys):
    key = np.array(keys, np.int64)
    order = np.random.default_rng(0).permutation(len(key))
    assert np.array_equal(sort_by(key, order), order[key[order].argsort(kind="stable")])


def test_interleaving_is_a_permutation():
    for parts in range(1, 70):
        assert sorted(interleave_part(i, parts) for i in range(parts)) == list(range(parts))


@pytest.mark.slow
def test_a_cached_kernel_is_recompiled_only_if_an_import_changes(tmp_path):
    header = "from signn_sj.ops.jit import jit\n"
    sources = {
        "constants": "OFFSET = 1",
        "helpers": header + "@jit\ndef get_base():\n    return 10",
        "uses_constant": header
        + "from example.constants import OFFSET\nprint(jit(lambda: OFFSET)())",
        "uses_helper": header
        + "from example.helpers import get_base\nprint(jit(lambda: get_base())())",
        "unchanged": header + "print(jit(lambda: 7)())",
    }
    package = tmp_path / "example"
    package.mkdir()
    for name, source in sources.items():
        (package / f"{name}.py").write_text(source)
    script = "from example import uses_constant, uses_helper, unchanged"
    command = [sys.executable, "-B", "-c", script]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split() == ["1", "10", "7"]
    (cached,) = tmp_path.rglob("unchanged*.nbc")
    written = cached.stat().st_mtime_ns

    for name in ("constants", "helpers"):
        (package / f"{name}.py").write_text(sources[name].replace("1", "2"))
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split() == ["2", "20", "7"]
    assert [path.stat().st_mtime_ns for path in tmp_path.rglob("unchanged*.nbc")] == [written]
