import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.training.loop import Trainer
from signn_sj.training.muon import orthogonalize
from tests.helpers import QUICK


@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from([1e-6, 1.0, 1e4]))
def test_orthogonalization_keeps_the_singular_vectors_and_evens_their_values(rows, columns, scale):
    u, _, vh = torch.linalg.svd(torch.randn(rows, columns), full_matrices=False)
    matrix = scale * (u * torch.logspace(0, -1.5, len(vh))) @ vh
    projected = u.T @ orthogonalize(matrix[None])[0] @ vh.T
    assert_close(projected, torch.eye(len(vh)), atol=0.35, rtol=0)


def test_a_zero_gradient_gives_a_zero_update():
    assert torch.equal(orthogonalize(torch.zeros(2, 3, 5)), torch.zeros(2, 3, 5))


@pytest.mark.parametrize(("optimizer", "matrix_count"), [("muon", 6), ("adamw", 0)])
def test_each_parameter_has_one_optimizer(graph, optimizer, matrix_count):
    model = sg.create_model("signn", graph, optimizer=optimizer, hidden=(4, 4))
    parameters = {
        name: [id(p) for group in each.param_groups for p in group["params"]]
        for name, each in Trainer(model, model.loader(graph)).optimizers.items()
    }
    assert len(parameters.setdefault("muon", [])) == matrix_count
    assert sorted(parameters["muon"] + parameters["adamw"]) == sorted(map(id, model.parameters()))


def test_an_interrupted_run_resumes_with_its_momentum(graph, tmp_path):
    def interrupt(model, entry):
        raise KeyboardInterrupt

    options = QUICK | {"model": "signn", "optimizer": "muon"}
    with pytest.raises(KeyboardInterrupt):
        sg.train(graph, out=tmp_path, callback=interrupt, **options)
    resumed = sg.train(graph, out=tmp_path, resume=True, **options)
    expected = sg.train(graph, **options)
    assert [x["loss"] for x in resumed.history] == [x["loss"] for x in expected.history]
    assert expected.history[-1]["loss"] < expected.history[0]["loss"]
