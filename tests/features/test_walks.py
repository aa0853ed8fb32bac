import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import signn_sj as sg
from signn_sj.features import walks
from tests.helpers import QUICK, planted


@pytest.mark.parametrize(("outward", "expected"), [(1, [1 / 3] * 3), (2, [0.25, 0.25, 0.5])])
def test_walks_follow_edges_with_node2vecs_bias(outward, expected):
    # A triangle 0-1-2, a tail 1-3, and 4 alone. After 0 -> 1, the next node is 0, 2 or 3.
    matrix = scipy.sparse.csr_array(([True] * 4, ([0, 0, 1, 1], [1, 2, 2, 3])), (5, 5))
    steps = walks.sample_walks(matrix + matrix.T, 20000, outward, np.random.default_rng(0))
    third = steps[2, (steps[0] == 0) & (steps[1] == 1)]
    assert np.bincount(third)[[0, 2, 3]] / len(third) == pytest.approx(expected, abs=0.02)
    assert (steps[:, steps[0] == 4] == 4).all()


@pytest.mark.walks
def test_deepwalk_features_are_stored_in_the_checkpoint(graph, tmp_path, monkeypatch):
    model = sg.train(
        graph, "signn", structure="deepwalk", out=tmp_path / "run", **QUICK | {"epochs": 8}
    )
    assert model.report["validation"]["micro_f1"] > 75
    monkeypatch.setenv("SIGNN_CACHE", str(tmp_path / "empty"))
    pd.testing.assert_frame_equal(
        sg.load_pretrained(tmp_path / "run").predict(graph), model.predict(graph)
    )
    edges, labels = planted()
    with pytest.raises(sg.InputError, match="training edges alone"):
        model.predict(sg.read_edges(pd.concat([edges, edges[:1].assign(time=6)]), labels=labels))
