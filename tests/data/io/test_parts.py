"""A table that is split into files, parts and archives gives the same events as the whole."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import signn_sj as sg
from tests.helpers import edge_rows, signn_error, signn_json

WRITERS = {
    ".csv": lambda table, path, header: table.to_csv(path, index=False, header=header),
    ".tsv": lambda table, path, header: table.to_csv(path, index=False, header=header, sep="\t"),
    ".csv.gz": lambda table, path, header: table.to_csv(path, index=False, header=header),
    ".parquet": lambda table, path, _: table.to_parquet(path, index=False),
    ".jsonl": lambda table, path, _: table.to_json(path, orient="records", lines=True, date_format="iso"),
}  # fmt: skip


def make_edges(rng, id_prefix, time_kind, row_count=60):
    seconds = np.sort(rng.choice(10**6, row_count, replace=False))
    times = {"steps": seconds // 1000, "unix": 17 * 10**8 + seconds}
    times["dates"] = pd.to_datetime(times["unix"], unit="s")
    src, dst = (pd.Series(ids) for ids in rng.integers(1, 9, (2, row_count)))
    if id_prefix:
        src, dst = id_prefix + src.astype(str), id_prefix + dst.astype(str)
    return pd.DataFrame({"src": src, "dst": dst, "time": times[time_kind]})


@given(
    seed=st.integers(0, 2**16),
    id_prefix=st.sampled_from(["", "site", "node"]),
    time_kind=st.sampled_from(["steps", "unix", "dates"]),
    header=st.sampled_from(["all", "first", "none"]),
    name=st.sampled_from(["part-{:05d}", "day{}", "bucket={}/data", "{}/edges"]),
    container=st.sampled_from([None, "zip", "gztar"]),
    is_shuffled=st.booleans(),
)
def test_any_split_gives_the_same_events(
    seed, id_prefix, time_kind, header, name, container, is_shuffled
):
    rng = np.random.default_rng(seed)
    edges = make_edges(rng, id_prefix, time_kind)
    if is_shuffled and (name.startswith("part") or header != "none"):
        edges = edges.sample(frac=1, random_state=seed)
    boundaries = np.sort(rng.integers(len(edges) + 1, size=rng.integers(1, 12)))
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory) / "edges"
        for index, rows in enumerate(np.split(np.arange(len(edges)), boundaries)):
            suffix = rng.choice(list(WRITERS)[: None if header == "all" else 3])
            part = edges.iloc[rows]
            part = part[rng.permutation(part.columns)] if header == "all" else part
            path = root / f"{name.format(index)}{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            WRITERS[suffix](part, path, header == "all" or (header == "first" and not index))
        (root / "_SUCCESS").touch()
        source = shutil.make_archive(root, container, root) if container else root
        assert edge_rows(sg.read_edges(source)) == edge_rows(sg.read_edges(edges))


def write_files(directory, **files):
    directory.mkdir(exist_ok=True)
    for name, text in files.items():
        (directory / f"{name}.csv").write_text(text)
    return directory


def test_daily_files_with_the_time_first_are_read_as_each_file_alone(tmp_path):
    edges = make_edges(np.random.default_rng(0), "", "unix")
    parts = {
        f"calls_{day}": edges[["time", "src", "dst"]][20 * day : 20 * day + 20] for day in range(3)
    }
    write_files(tmp_path, **{k: v.to_csv(index=False, header=False) for k, v in parts.items()})
    for options in ({}, {"time": 1}):
        assert edge_rows(sg.read_edges(tmp_path, **options)) == edge_rows(sg.read_edges(edges))


@pytest.mark.parametrize("prefix", ["host", "node"])
def test_a_first_row_that_looks_like_a_header_is_an_edge(tmp_path, prefix):
    days = {"day1": "X1,X3\nX2,X3\n", "day2": "X1,X2\nX3,X1\n"}
    write_files(tmp_path, **{name: text.replace("X", prefix) for name, text in days.items()})
    assert np.bincount(sg.read_edges(tmp_path).start).tolist() == [2, 2]


def test_a_file_with_only_an_unusual_header_has_no_rows(tmp_path):
    write_files(tmp_path, d1="wer,wen,wann\n", d2="wer,wen,wann\nann,bo,2024-01-05\n")
    assert sg.read_edges(tmp_path).num_edges == 1


def test_a_partition_is_the_time_only_if_there_is_no_finer_one(tmp_path):
    edges = make_edges(np.random.default_rng(0), "", "dates")
    days = edges.assign(day=edges["time"].dt.strftime("%Y-%m-%d"))
    days.to_parquet(tmp_path / "fine", partition_cols=["day"], index=False)
    days.drop(columns="time").to_parquet(tmp_path / "coarse", partition_cols=["day"], index=False)
    assert edge_rows(sg.read_edges(tmp_path / "fine")) == edge_rows(sg.read_edges(edges))
    coarse = edges.assign(time=edges["time"].dt.floor("D"))
    assert edge_rows(sg.read_edges(tmp_path / "coarse")) == edge_rows(sg.read_edges(coarse))


def test_time_none_makes_each_file_a_snapshot(tmp_path):
    write_files(tmp_path, g1="src,dst,time\na,b,7\n", g2="src,dst,time\nb,c,9\n")
    graph = sg.read_edges(tmp_path, time="none")
    assert (graph.time.tolist(), graph.end.tolist()) == ([0, 1], [1, 2])


@pytest.mark.parametrize("names", [("2024-03-01", "2024-03-02", "2024-03-03"), ("t1", "t2", "t3")])
def test_snapshot_files_go_with_signals(tmp_path, names):
    files = dict(zip(names, ("a,b\n", "b,c\n", "a,c\n"), strict=True))
    signals = pd.DataFrame(np.eye(3), pd.date_range("2024-03-01", periods=3), list("abc"))
    graph = sg.read_edges(write_files(tmp_path, **files), signals=signals)
    assert graph.time.tolist() == graph.signals.steps.get_times(np.arange(3)).tolist()
    assert graph.end[:2].tolist() == graph.time[1:].tolist()


ROWS = "src,dst,time\n" + "".join(f"a,b,{time}\n" for time in range(5))


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"calls": ROWS, "calls_backup": ROWS}, {}, "would count twice"),
        ({"d1": ROWS, "d2": ROWS.replace("a,b,0\n", "") + "a,b,5\n"}, {}, "d2.csv, line 2 .*d1.csv, line 3 .*`key=`"),
        ({"calls": ROWS, "teams": "node,label\na,red\n"}, {}, "different columns"),
        ({"g1": "1,2,0.7\n2,3,0.2\n", "g2": "1,3,0.4\n"}, {}, 'parts of one table.*`time="none"`'),
        ({"d1": "src,dst,time,fee\na,b,1,2\n", "d2": ROWS}, {"edge_features": "fee"}, "d2.csv lacks the column fee"),
        ({"d1": ROWS, "d2": "src,dst,time\na,b,7\nb,c,soon\n"}, {}, "d2.csv, line 3"),
    ],
)  # fmt: skip
def test_files_that_are_not_one_table_are_rejected(tmp_path, files, options, message):
    with pytest.raises(sg.InputError, match=message):
        sg.read_edges(write_files(tmp_path, **files), **options)


def test_incomplete_rows_are_skipped_and_counted_on_request(tmp_path):
    (path := tmp_path / "transfers.csv").write_text(ROWS + "c,,5\nc,a,\n")
    assert "--skip-incomplete" in signn_error("inspect", path)
    summary = signn_json("inspect", path, "--skip-incomplete")
    assert (summary["edges"], summary["skipped_rows"]) == (5, 2)


def test_a_later_row_with_the_same_key_replaces_the_earlier(tmp_path):
    header = "id,src,dst,time,fee,fraud\n"
    write_files(tmp_path, d1=f"{header}7,a,b,1,2.5,1\n8,b,c,2,4,0\n", d2=f"{header}7,a,b,1,3.5,\n")
    graph = sg.read_edges(tmp_path, key="id", edge_features="fee", edge_label="fraud")
    assert (graph.edge_features["fee"].tolist(), graph.edge_label.tolist()) == ([3.5, 4], [1, 0])
    with pytest.raises(sg.InputError, match="also the key of another edge"):
        sg.read_edges(pd.DataFrame({"src": "a", "dst": ["b", "c"], "time": [1, 2]}), key="src")
