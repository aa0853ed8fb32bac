import pytest

import signn_sj as sg
from signn_sj.models import RECIPES
from signn_sj.recipes import find_family, get_effective_settings, get_setting_names, make_settings
from signn_sj.tasks import TASKS
from tests.helpers import signn_error


@pytest.mark.parametrize(
    ("model", "task", "changes", "message"),
    [
        ("jodie", "node", {"granularities": 2}, "jodie does not read the setting 'granularities'"),
        ("graphsage", "link", {"neuron": "lif"}, "'neuron'"),
        ("evolvegcn_o", "node", {"fanout": 2}, "'fanout'"),
        ("tgat", "node", {"p": 1}, "'p' with encoder=tgat"),
        ("dyngem", "node", {"structure_dims": 8}, "'structure_dims' with encoder=dyngem"),
        ("signn", "node", {"lags": 2}, "'lags' for the task node"),
        ("signn", "node", {"pair_history": True}, "'pair_history' for the task node"),
        ("signn_plus", "link", {"class_balance": 1}, "'class_balance' for the task link"),
        ("signn", "node", {"folds": 3}, "'folds' without label inputs or propagation"),
        ("signn", "node", {"walks": 3}, "'walks' with structure=diffusion"),
        ("signn", "node", {"activation": "none", "neuron": "lif"}, "'neuron' with activation=none"),
        ("signn", "node", {"granularities": 1, "merge": "max"}, "'merge' with one granularity"),
        ("signn", "node", {"neuron": lambda _: None, "surrogate": "erf"}, "'surrogate' with a neuron of yours"),
        ("signn_plus", "node", {"encoder": "none", "hidden": 3}, "'hidden'"),
        ("label_propagation", "node", {"epochs": 3}, "'epochs'"),
        ("blocks", "forecast", {"neuron": "lif"}, "'neuron' with temporal=conv"),
        ("blocks", "forecast", {"encoder": "signn"}, "'encoder'"),
        ("signn", "node", {"hiden": 3}, "no setting 'hiden'"),
        ("signn", "node", {"activation": "lif"}, "neuron=lif.*neuron=one_sided_blif"),
        ("signn", "node", {"neuron": "izhikevich"}, "must be one of blif,"),
        ("signn_plus", "link", {"protocol": "tgb"}, "'protocol' for the task link"),
        ("signn_event", "link", {"structure_dims": 8}, "'structure_dims'"),
        ("signn_event", "link", {"pair_history": True}, "'pair_history'"),
        ("signn", "link", {"structure": "deepwalk"}, "split by time"),
    ],
)  # fmt: skip
def test_a_setting_that_cannot_have_its_effect_is_refused(model, task, changes, message):
    with pytest.raises(sg.InputError, match=message):
        make_settings(model, task, **changes)


def test_another_encoder_brings_its_own_settings():
    settings = make_settings("signn_plus", encoder="tgat", fanout="3")
    assert (settings.encoder.fanout, settings.encoder.hidden) == (3, (64, 32))
    assert {"fanout", "folds", "p"} <= set(get_effective_settings(settings)) - {"granularities"}
    assert "granularities" not in settings.values()


def test_every_recipe_names_real_settings_and_builds_for_its_tasks():
    for name, recipe in RECIPES.items():
        for family, values in recipe.by_family.items():
            assert values.keys() <= get_setting_names(), name
            tasks = [task for task in TASKS if find_family(name, task) == family]
            assert [make_settings(name, task).task for task in tasks] == tasks != []


def test_a_name_that_does_not_exist_is_refused_before_the_data_is_read(tmp_path):
    train = ("train", tmp_path / "absent.csv", "--out", tmp_path)
    assert "The models are" in signn_error(*train, "--model", "sign")
    assert "The tasks are" in signn_error(*train, "--task", "links")
    assert "no setting 'epoch'" in signn_error(*train, "--set", "epoch=3")
