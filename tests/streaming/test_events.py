"""A stream of an event-driven link model goes on with its scan, and equals the batch."""

import numpy as np
import pandas as pd
import pytest

import signn_sj as sg
from signn_sj.streaming import stream as streaming


def events(kind):
    """Nodes keep arriving, and about four events share each time."""
    rng = np.random.default_rng(0)
    time = np.sort(rng.integers(120, size=480))
    edges = pd.DataFrame({end: rng.integers(8 + time // 3) for end in ("src", "dst")}).assign(
        time=time / 10
    )
    edges = edges.drop_duplicates(ignore_index=True)
    if kind == "typed":
        ends = edges["time"] + rng.choice([0, 0.3, 2, np.nan], len(edges))
        return edges.assign(src="u" + edges["src"].astype(str), dst="i" + edges["dst"].astype(str), src_type="user", dst_type="item", end=ends, weight=1 + edges["dst"] % 3)  # fmt: skip
    return edges


def start(kind="plain", **options):
    edges = events(kind)
    reading = {"every": 1, "directed": kind != "undirected"}
    if kind == "features":
        reading["features"] = pd.DataFrame({"node": range(20), "x": np.arange(20.0)})
    graph = sg.read_edges(edges[edges["time"] < 6], **reading)
    sizes = {} if "encoder" in options else {"hidden": (6, 4)}
    model = sg.train(graph, "signn_event", epochs=1, batches=2, progress=False, **sizes | options)
    return (
        model,
        sg.Stream(model, graph),
        edges,
        lambda stop: sg.read_edges(edges[:stop], **reading),
    )


def assert_same(found, expected):
    key = [column for column in expected if column not in ("rank", "probability")]
    assert found["node"].tolist() == expected["node"].tolist()
    tables = (t.drop(columns="rank").sort_values(key, ignore_index=True) for t in (found, expected))
    pd.testing.assert_frame_equal(*tables, rtol=1e-3)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("plain", {"protocol": "tgb"}), ("typed", {}), ("undirected", {}), ("features", {}), ("plain", {"encoder": "none"})],
    ids=str,
)  # fmt: skip
def test_a_stream_equals_the_batch_without_reading_its_history(
    kind, options, tmp_path, monkeypatch
):
    monkeypatch.setattr("signn_sj.streaming.link_scan._CHUNK_SIZE", 100)
    model, stream, edges, whole = start(kind, **options)
    monkeypatch.setattr(streaming, "merge_update", None)
    done = stream.graph.num_edges
    for stop in (done + 1, done + 2, done + 50, done + 51, done + 130, len(edges)):
        assert stream.update(edges[done:stop], overlap="keep")["edges"] == stop - done
        done = stop
        graph = whole(stop)
        asked = {"nodes": graph.names[-3:], "top": 99, "new_only": stop % 2 == 1}
        assert_same(stream.predict(**asked), model.predict(graph, **asked))
        if stop % 3 == 0:
            stream.save(tmp_path)
            with monkeypatch.context() as patch:
                patch.setattr(
                    "signn_sj.streaming.link_scan.LinkScan._advance", None
                )  # The state was saved.
                stream = sg.Stream.load(tmp_path, model)
    assert_same(stream.predict(top=99), model.predict(graph, top=99))
    assert stream.graph.num_edges == len(edges)


def test_retries_late_edges_undo_and_refusals():
    model, stream, edges, whole = start()
    first = stream.graph.num_edges
    stream.update(edges[first:300])
    stream.update(edges[300:350])
    assert stream.update(edges[349:350])["repeated_edges"] == 1
    assert stream.update(edges[300:350])["repeated_edges"] == 50
    for bad, message in (
        (edges[350:].assign(time=900), "jumps far ahead"),
        (edges[349:360], "in the stream already"),
        (edges[350:].assign(time=6.55), "closed"),
        (edges[350:].assign(edge_type="new"), "differ in the column"),
    ):
        with pytest.raises(sg.InputError, match=message):
            stream.update(bad)
    assert_same(stream.predict(top=99), model.predict(whole(350), top=99))

    stream.update(edges[350:400])
    stream.undo()
    assert_same(stream.predict(top=99), model.predict(whole(350), top=99))
    stream.update(edges[351:360])
    stream.update(edges[350:351].assign(time=np.floor(edges["time"][359]) + 0.001, dst="text"))
    assert stream.graph.num_edges == 360
    assert_same(stream.predict(top=99), model.predict(stream.graph, top=99))
    with pytest.raises(sg.InputError, match="no node 'nobody'"):
        stream.predict(["nobody"])
