"""One step of each baseline against its paper's equations, as its file departs from them."""

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import signn_sj as sg
from signn_sj.models.baselines.dyngem import rank_by_arrival
from signn_sj.tasks.inference import embed_at

# Each event has its own tick. In the second snapshot, 0 links to 2, a neighbor of 1 and 3.
EVENTS = [(0, 1, 0.0), (1, 2, 0.25), (2, 3, 0.5), (0, 2, 1.5)]
A = torch.tensor([[0.0, 1, 1, 0], [1, 0, 1, 0], [1, 1, 0, 1], [0, 0, 1, 0]])  # At the end.


def run_encoder(recipe, **settings):
    """The encoder with random weights, its embeddings [N, 2, C], and its inputs [2, N, F]."""
    graph = sg.read_edges(pd.DataFrame(EVENTS, columns=["src", "dst", "time"]), every=1)
    model = sg.create_model(recipe, graph, **settings).eval().requires_grad_(False)
    for weights in model.parameters():
        weights.normal_(0, 0.5)
    features = model.features(graph)
    x = torch.stack(
        [features.snapshot_inputs.get_snapshot_features(features.views.full, t) for t in range(2)]
    )
    return model.encoder, embed_at(model, features, torch.arange(4), range(2)), x


def step_rnn(cell, message, state):
    from_state = cell.weight_hh @ state + cell.bias_hh
    return torch.tanh(cell.weight_ih @ message + cell.bias_ih + from_state)


def replay_events(encoder, x, from_partner):
    """Update both endpoints of each event in turn. Return the vectors and the last event times."""
    z, last, neighbors = torch.zeros(4, encoder.out_feats), {}, {n: [] for n in range(4)}
    for a, b, time in EVENTS:
        before = z.clone()
        for u, v in ((a, b), (b, a)):
            gap = torch.tensor([0, time - last.get(u, time)]).log1p()  # After the direction.
            message = [from_partner(before, v, neighbors[v]), encoder.static(x[int(time), v]), gap]
            z[u] = step_rnn(encoder.cell, torch.cat(message), before[u])
        for u, v in ((a, b), (b, a)):
            last[u], neighbors[u] = time, [*neighbors[u], v]
    return z, torch.tensor([[last[n]] for n in range(4)])


def test_jodie_updates_both_ends_and_projects_them():
    encoder, actual, x = run_encoder("jodie", hidden=(3,), structure_dims=2)
    z, last = replay_events(encoder, x, lambda z, partner, _: z[partner])
    projected = (1 + encoder.drift * (2 - last).log1p()) * z
    assert_close(actual[:, 1], projected + encoder.static(x[1]))


def test_dyrep_brings_a_node_its_partners_neighborhood():
    encoder, actual, x = run_encoder("dyrep", hidden=(3,), structure_dims=2)

    def compute_structure(z, partner, neighbors):
        if not neighbors:
            return torch.zeros(3)
        q = (z[neighbors] @ z[partner] / 3**0.5).softmax(0)
        return (q[:, None] * encoder.heard(z[neighbors])).sigmoid().amax(0)

    assert_close(
        actual[:, 1], replay_events(encoder, x, compute_structure)[0] + encoder.static(x[1])
    )


def test_tgat_attends_to_a_nodes_events_by_their_encoded_age():
    encoder, actual, x = run_encoder("tgat", hidden=(3,), structure_dims=2)
    x_node, layer = x[1, 2], encoder.layers[0]
    events = [(1, 0.25), (3, 0.5), (0, 1.5)]  # Of node 2, queried at the time 2.
    phi = lambda age: torch.cos(encoder.log_frequency.exp() * age + encoder.phase)  # noqa: E731
    keys = torch.stack([torch.cat([x[int(t), v], torch.zeros(1), phi(2 - t)]) for v, t in events])
    queries = layer.query(x_node).view(2, -1)
    heads = (queries @ keys.T / keys.shape[1] ** 0.5).softmax(1) @ keys
    parts = heads.split([len(x_node), 1, 16], 1)
    first, _, _, second = layer.merge
    expected = second(first(torch.cat([x_node, *(part.flatten() for part in parts)])).relu())
    assert_close(actual[2, 1], expected)


@pytest.mark.parametrize("variant", ["o", "h"])
def test_evolvegcn_convolves_with_weights_that_a_recurrent_cell_evolves(variant):
    encoder, actual, x = run_encoder(f"evolvegcn_{variant}", hidden=(3,), structure_dims=2, p=1)
    (evolve,) = encoder.weights
    cell, weight, memory = evolve.cell, evolve.first, evolve.first
    for t in range(2):
        from_state = weight @ cell.weight_hh.T + cell.bias_hh
        if variant == "o":
            gates = weight @ cell.weight_ih.T + cell.bias_ih + from_state
            input_gate, forget_gate, value, output_gate = gates.chunk(4, 1)
            memory = forget_gate.sigmoid() * memory + input_gate.sigmoid() * value.tanh()
            weight = output_gate.sigmoid() * memory.tanh()
        else:
            y = x[t] @ evolve.scorer / evolve.scorer.norm()
            top = y.argsort(descending=True)[:3]
            summary = x[t, top] * y[top, None].tanh() / x.shape[2]
            r, z, n = (summary @ cell.weight_ih.T + cell.bias_ih).chunk(3, 1)
            hr, hz, hn = from_state.chunk(3, 1)
            update = (z + hz).sigmoid()
            weight = update * weight + (1 - update) * (n + (r + hr).sigmoid() * hn).tanh()
    root = (A.sum(1, keepdim=True) + 1).rsqrt()
    assert_close(actual[:, 1], (root * (A + torch.eye(4)) * root.T @ x[1] @ weight.T).relu())


def test_dyngem_penalizes_missed_edges_more_and_the_distance_of_endpoints():
    graph = sg.read_edges(pd.DataFrame([(0, 1, 0), (0, 1, 1)]))
    model = sg.create_model("dyngem", graph, hidden=(3, 2)).requires_grad_(False)
    encoder, query = model.encoder, next(iter(model.loader(graph))).query
    arrival_rank = query.features.get_derived(rank_by_arrival)
    rows = (1 - torch.eye(2))[:, arrival_rank.argsort()]
    y = encoder.encoding[0]((rows @ encoder.first).relu())
    decoded = encoder.decoding[0](encoder.decoding[1](y).relu())
    global_loss = ((decoded - rows) * torch.where(rows > 0, 5, 1)).square().sum() / (5**2 * 2)
    local_loss = (y[0] - y[1]).square().sum()
    assert_close(encoder.penalty(query), global_loss + 0.01 * local_loss)


def test_dyngem_encodes_a_row_of_the_adjacency():
    graph = sg.read_edges(pd.DataFrame(EVENTS), every=1)
    arrival_rank = rank_by_arrival(sg.create_model("dyngem", graph).features(graph))
    encoder, actual, _ = run_encoder("dyngem", hidden=(3, 2))
    hidden = A @ encoder.first[arrival_rank] / A.sum(1, keepdim=True).sqrt()
    assert_close(actual[:, 1], encoder.encoding[0](hidden.relu()))


def test_the_mlp_reads_only_a_nodes_own_inputs():
    encoder, z, x = run_encoder("mlp", hidden=(6, 3))
    first, second = encoder.layers[0], encoder.layers[3]
    hidden = (x @ first.weight.T + first.bias).relu()
    assert z.any()
    assert_close(z, (hidden @ second.weight.T + second.bias).relu().transpose(0, 1))
