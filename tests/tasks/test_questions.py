"""`--pairs`, `--as-of`, `--new-only` and `--negatives`, for both kinds of link model."""

import numpy as np
import pandas as pd
import pytest

import signn_sj as sg
from tests.helpers import QUICK, clubs, planted, quick, signn, signn_error, signn_json

EDGES = clubs().drop(columns="edge_sign")


def read(edges=EDGES):
    return sg.read_edges(edges, directed=True, every=1)


@pytest.fixture(scope="module", params=["signn_plus", "signn_event"])
def links(request):
    return sg.train(read(), train_ratio=0.7, **quick(request.param, "link", epochs=5))


def test_pairs_keep_their_rows_and_agree_with_the_partners(links):
    top = links.predict(read(), nodes=[3], top=35)
    pairs = pd.DataFrame({"src": 3, "dst": top["partner"], "note": "x"}).sample(
        frac=1, random_state=0
    )
    scored = links.predict(read(), pairs=pairs)
    pd.testing.assert_frame_equal(scored.drop(columns="score"), pairs)
    assert (np.diff(scored["score"].sort_index()) < 1e-5).all()

    timed = pd.concat([pairs.assign(time=10.0), pairs.assign(time=9.0)], ignore_index=True)
    scores = links.predict(read(), pairs=timed)["score"].to_numpy()
    for time, part in ((10, scores[:35]), (9, scores[35:])):
        assert part == pytest.approx(
            links.predict(read(), pairs=pairs, as_of=time)["score"].to_numpy(), abs=1e-4
        )


def test_new_only_leaves_out_exactly_those_met(links):
    every, new = (links.predict(read(), nodes=[3], top=99, new_only=only) for only in (False, True))
    expected = every[~every["partner"].isin([0, 1, 2])]
    assert new["partner"].tolist() == expected["partner"].tolist()
    assert new["probability"].to_numpy() == pytest.approx(expected["probability"].to_numpy())
    assert new["rank"].tolist() == list(range(1, 33))


def test_a_graph_may_end_anywhere_after_the_training_part(links):
    newcomer = pd.DataFrame({"src": [99], "dst": [0], "time": [12.5]})
    cut = read(EDGES[EDGES["time"] < 9.4])
    assert len(links.predict(cut)) == 360
    pd.testing.assert_frame_equal(
        *(links.predict(g, as_of=9.4) for g in (cut, read(pd.concat([EDGES, newcomer]))))
    )
    with pytest.raises(sg.InputError, match="another history"):
        links.predict(read(EDGES[EDGES["time"] < 4.4]))
    with pytest.raises(sg.InputError, match="another history"):
        links.predict(read(EDGES[EDGES["time"] < 9.4][1:]))
    with pytest.raises(sg.InputError, match="trained on the events up to 7"):
        links.predict(read(), as_of=5)
    with pytest.raises(sg.InputError, match="needs a time such as 11"):
        links.predict(read(), as_of="soon")
    with pytest.raises(sg.InputError, match="numbers, such as 0, and not dates"):
        links.predict(read(), as_of="2024-03-01")


def test_as_of_hides_later_labels():
    edges, labels = planted()
    model = sg.train(sg.read_edges(edges, labels=labels), **QUICK)
    labels["time"] = np.where(labels["node"] < 100, 0, 5)
    graph = sg.read_edges(edges, labels=labels)
    early = edges[edges["time"] < 5]
    expected = model.predict(sg.read_edges(early, labels=labels[:100], allow_corrections=True))
    found = model.predict(graph, as_of=5)
    pd.testing.assert_frame_equal(
        found, expected[expected["node"].isin(found["node"])].reset_index(drop=True)
    )
    assert found["node"].max() < edges["src"].max()


def test_own_negatives(links):
    true = EDGES[EDGES["time"] > 10]
    negatives = pd.concat([true.assign(dst=(true["dst"] + step) % 36) for step in (8, 12, 16)])
    report = sg.evaluate(links, read(), negatives=negatives)
    own, others = (links.predict(read(), pairs=p)["score"].to_numpy() for p in (true, negatives))
    rank = 1 + (others.reshape(3, -1) > own).sum(0)
    assert (report["mrr"], report["examples"]["test"]) == (
        pytest.approx(np.mean(1 / rank)),
        len(true),
    )
    assert report["baseline"]["mrr"] == report["other_baselines"][0]["ap"] == 1
    for bad, message in (
        (true, "is a link of the graph"),
        (negatives.assign(time=11.111), "has no link of its source"),
        (EDGES.assign(dst=35), "from the training or validation part"),
        (negatives[["src", "dst"]], "need the rows src,dst,time"),
    ):
        with pytest.raises(sg.InputError, match=message):
            sg.evaluate(links, read(), negatives=bad)


def test_files_with_types_and_dates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    date = pd.Timestamp("2024-03-01") + pd.to_timedelta(EDGES["time"].round(2), "D")
    edges = pd.DataFrame({"user": EDGES["src"], "item": EDGES["dst"], "date": date, "weight": 2})
    edges.to_csv("edges.csv", index=False)
    signn_json("train", "edges.csv", "--model", "signn_event", "--every", "1d", "--train-ratio", 0.7, "--epochs", 1, "--out", "run")  # fmt: skip
    (tmp_path / "named.csv").write_text(
        "note;Item;user;date\n=1;2;3;2024-03-11\nb;3;2;2024-03-10\n"
    )
    (tmp_path / "bare.txt").write_text("3 2 2024-03-11\n2 3 2024-03-10\n")
    scores = []
    for name in ("named.csv", "bare.txt"):
        signn_json("predict", "run", "--pairs", name, "--out", f"{name}.out.csv")
        scores.append(pd.read_csv(f"{name}.out.csv"))
    assert scores[0]["note"].tolist() == ["'=1", "b"]
    assert list(scores[1]) == ["src", "dst", "time", "score"]
    assert scores[0]["score"].tolist() == scores[1]["score"].tolist()
    assert np.isfinite(scores[0]["score"]).all()

    signn_json("predict", "run", "--as-of", "2024-03-11", "--new-only", "--nodes", "user:3", "--out", "new.csv")  # fmt: skip
    assert set(pd.read_csv("new.csv")["partner_type"]) == {"item"}
    edges[-3:].assign(item=0).to_csv("negatives.csv", index=False)
    assert "3 test links" in signn("eval", "run", "--negatives", "negatives.csv")[1]
    assert "input files" in signn_error(
        "predict", "run", "--pairs", "named.csv", "--out", "named.csv"
    )
    assert "Drop --nodes" in signn_error(
        "predict", "run", "--pairs", "bare.txt", "--top", 3, "--out", "x.csv"
    )
    (tmp_path / "bare.txt").write_text("3 77\n")
    assert "no node 'item:77'" in signn_error(
        "predict", "run", "--pairs", "bare.txt", "--out", "x.csv"
    )
