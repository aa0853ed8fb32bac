"""Models and graphs for the tests on a real device and on a fake one."""

import signn_sj as sg
from tests.helpers import clubs, followers, planted, quick

MAIN_MODELS = [
    *((name, "node") for name in ("signn", "signn_plus", "signn_event", "spikenet")),
    *((name, task) for name in ("signn_plus", "signn_event") for task in ("link", "edge", "time")),
    ("signn_event", "outcome"),
    ("blocks", "forecast"),
    ("spiking_blocks", "forecast"),
]


def create_model(recipe, task, device="cpu", **changes):
    """A small untrained model in training mode, and its loader."""
    graph = make_task_graph(task)
    options = quick(recipe, task, **changes)
    del options["progress"]
    model = sg.create_model(graph=graph, device=device, **options).train()
    return model, model.loader(graph)


def make_task_graph(task):
    if task == "node":
        edges, labels = planted()
        return sg.read_edges(edges, labels=labels)
    edges, signals = followers() if task == "forecast" else (clubs(5), None)
    options = {"signals": signals} if task == "forecast" else {"every": 1}
    if task == "outcome":
        options["labels"] = edges[["src", "time", "edge_sign"]].set_axis(
            ["node", "time", "label"], axis=1
        )
    return sg.read_edges(edges, **options)
