"""An update is read as the history was, and neither a mistake nor damage ruins a stream."""

import numpy as np
import pandas as pd
import pytest

import signn_sj as sg
from tests.helpers import QUICK_PAIRS, edge_rows, label_map, planted, signn_error, signn_json

EDGES, LABELS = planted()
SMALL = QUICK_PAIRS | {"epochs": 1}


def stream_of(graph):
    return sg.Stream(sg.train(graph, **SMALL), graph)


@pytest.fixture
def saved(tmp_path):
    def saved(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return saved


def test_columns_go_by_name_and_without_a_header_by_position(saved):
    history = saved("e.csv", "gets,gives,day\na,b,0\nb,c,1\nc,a,2\n")
    stream = stream_of(sg.read_edges(history, src=2, dst=1, directed=True))
    stream.update(saved("u.csv", "Day,Gives,Gets\n3,x,y\n"))
    stream.update(saved("v.csv", "p,q,4\n"))
    assert edge_rows(stream.graph)[-2:] == [("q", "p", 4), ("x", "y", 3)]
    grown = saved("all.csv", "gives,gets,day\nb,a,0\nc,b,1\na,c,2\nx,y,3\nq,p,4\n")
    assert edge_rows(stream.model.read(grown)) == edge_rows(stream.graph)


def test_a_layout_that_one_row_cannot_show_is_the_historys(saved):
    rows = "".join(f"{100 + 20 * i} {i % 5} {i % 3}\n" for i in range(40))
    stream = stream_of(sg.read_edges(saved("contacts.dat", rows)))
    stream.update(saved("next.dat", "900 1 2\n"))
    assert stream.graph.num_nodes == 5
    rows = "% bip unweighted\n1 1 1 0\n2 1 1 1\n1 2 1 2\n"
    stream = stream_of(sg.read_edges(saved("out.bip", rows)))
    stream.update(saved("next.txt", "3 3 1 3\n"))
    assert stream.graph.num_nodes == 6


def test_dates_and_numbers_are_spelled_as_in_training(saved):
    rows = "".join(f"a;b;0{month}/25/2024;{month},5\n" for month in (1, 2, 3))
    stream = stream_of(sg.read_edges(saved("e.csv", f"src;dst;date;weight\n{rows}")))
    stream.update(saved("u.csv", "src;dst;date;weight\na;c;04/05/2024;1.250\n"))
    graph = stream.graph
    assert (graph.timeline.format_time(graph.time[-1]), graph.weight[-1]) == ("2024-04-05", 1250)


def test_a_model_without_node_types_takes_a_graph_whose_header_suggests_them():
    clicks = EDGES.set_axis(["user", "item", "time"], axis=1)
    plain = sg.read_edges(clicks, src_type="none")
    model = sg.train(plain, **SMALL)
    stream = sg.Stream(model, sg.read_edges(clicks))
    pd.testing.assert_frame_equal(stream.predict(), model.predict(plain))
    assert stream.update(clicks[:1].assign(time=6))["edges"] == 1


def test_a_jump_is_refused_until_confirmed_and_can_be_undone(tmp_path):
    features = pd.DataFrame({"node": range(100), "x": np.arange(100.0)})
    stream = stream_of(sg.read_edges(EDGES, labels=LABELS[:70], features=features))
    stream.update(EDGES[:5].assign(time=6))
    before, graph = stream.predict(), stream.graph
    mistyped = {
        "edges": pd.DataFrame({"src": ["1", "new"], "dst": ["2", "3"], "time": [7, 70]}),
        "labels": {"new": "red", 80: "blue"},
        "features": pd.DataFrame({"node": ["new"], "x": [1.0]}),
    }
    with pytest.raises(sg.InputError, match=r"new - 3 at 70 jumps far ahead.*`allow_jump=True`"):
        stream.update(**mistyped)
    stream.update(**mistyped, allow_jump=True)
    stream.update(mistyped["edges"])  # A retry is no update.
    stream.save(tmp_path)
    stream = sg.Stream.load(tmp_path, stream.model)
    stream.undo()
    pd.testing.assert_frame_equal(stream.predict(), before, atol=1e-5)
    assert (edge_rows(stream.graph), label_map(stream.graph)) == (
        edge_rows(graph),
        label_map(graph),
    )
    assert len(stream.graph.features.node) == 100
    with pytest.raises(sg.InputError, match="no update to undo"):
        stream.undo()
    assert stream.update(EDGES[:5].assign(time=7))["edges"] == 5


def test_a_batch_that_has_lost_its_leading_zeros_is_refused(saved):
    stream = stream_of(sg.read_edges(saved("e.csv", "001,002,0\n002,003,1\n")))
    with pytest.raises(sg.InputError, match="'1' resembles the known '001'"):
        stream.update(saved("u.csv", "1,3,2\n"))


def test_a_silence_like_earlier_ones_is_no_jump():
    stream = stream_of(sg.read_edges(EDGES.assign(time=EDGES["time"] * 7), every=1))
    assert stream.update(EDGES[:1].assign(time=45))["edges"] == 1


def test_the_command_line_confirms_and_undoes(saved, tmp_path):
    history = saved("e.csv", EDGES.to_csv(index=False))
    sg.train(sg.read_edges(history), out=tmp_path / "run", **SMALL)
    update = ("update", tmp_path / "run", "--state", tmp_path / "state")
    late = saved("u.csv", "src,dst,time\n1,2,60\n")
    assert "--allow-jump" in signn_error(*update[:2], late, *update[2:])
    assert signn_json(*update[:2], late, *update[2:], "--allow-jump")["snapshots"] == 61
    assert "input files" in signn_error(*update, "--out", late)
    assert "Cannot write" in signn_error(*update, "--undo", "--out", late / "x.csv")
    assert signn_json(*update, "--undo")["snapshots"] == 6


@pytest.mark.parametrize("place", [0.001, 0.2, 0.5, 0.8, 0.999])
def test_damage_anywhere_in_the_state_is_refused(place, model, graph, tmp_path):
    sg.Stream(model, graph).save(tmp_path)
    content = bytearray((tmp_path / "state.safetensors").read_bytes())
    content[int(place * len(content))] ^= 1
    (tmp_path / "state.safetensors").write_bytes(content)
    with pytest.raises(sg.InputError, match="damaged"):
        sg.Stream.load(tmp_path, model)
