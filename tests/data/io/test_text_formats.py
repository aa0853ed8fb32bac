"""Each variant of a text file gives the same graph, or an error that names the cause."""

import csv
import gzip
import io
import time
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import signn_sj as sg
from tests.helpers import edge_rows, label_map

CLEAN = "source,target,date,weight\nJosé,Ann Lee,2024-01-05,1.5\nAnn Lee,007,2024-02-13,2\n007,NA,2024-03-01,1250.25\n"
DATES = ["2024-01-05", "2024-02-13", "2024-03-01"]
LABELS = "person,team\nJosé,red\nAnn Lee,bleu foncé\n007,red\n"


def replace_dates(*cells):
    text = CLEAN
    for clean, cell in zip(DATES, cells, strict=True):
        text = text.replace(clean, cell)
    return text


def quote_cells(text):
    return "".join(
        ",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in text.splitlines()
    )


LAYOUTS = {
    "semicolons": lambda t: t.replace(",", ";").replace(".", ","),
    "tabs": lambda t: t.replace(",", "\t"),
    "bars": lambda t: t.replace(",", "|"),
    "spaces": lambda t: quote_cells(t).replace(",", " "),
    "aligned": lambda t: quote_cells(t).replace(",", "  \t ").replace("\n", " \n  "),
    "crlf": lambda t: t.replace("\n", "\r\n"),
    "cr": lambda t: t.replace("\n", "\r"),
    "bom": lambda t: "\ufeff" + t,
    "quotes": quote_cells,
    "padded": lambda t: t.replace(",", " , "),
    "blank rows": lambda t: "\n" + t.replace("\n", "\n\n  \n" + "," * t.split("\n")[0].count(",") + "\n"),
    "title": lambda t: "Calls, first quarter\n\n" + t,
    "padded title": lambda t: "Calls 2024" + "," * t.split("\n")[0].count(",") + "\n" + t,
    "comments": lambda t: '# exported "today\n' + t.replace("\n007", "\n# checked, twice\n007"),
    "upper case": lambda t: t.replace(t.split("\n")[0], t.split("\n")[0].upper()),
    "trailing separator": lambda t: t.replace("\n", ",\n"),
    "no last newline": str.rstrip,
    "row index": lambda t: "".join(f"{i or ''},{line}\n" for i, line in enumerate(t.splitlines())),
    "reversed rows": lambda t: "\n".join([t.splitlines()[0], *t.splitlines()[:0:-1]]),
}  # fmt: skip
VALUE_FORMATS = {
    "day first": replace_dates("05/01/2024", "13/02/2024", "01/03/2024"),
    "month first": replace_dates("1/5/24", "2/13/24", "3/1/24"),
    "dots": replace_dates("05.01.2024", "13.02.2024", "1.3.2024"),
    "compact": replace_dates("20240105", "20240213", "20240301"),
    "spreadsheet days": replace_dates("45296", "45335", "45352"),
    "words": replace_dates('"Jan 5, 2024"', "13 February 2024", "1-Mar-24"),
    "clock": replace_dates("1/5/2024 12:00 AM", "2/13/2024 12:00 AM", "3/1/2024 0:00"),
    "zones": replace_dates("2024-01-05T01:00:00+01:00", "2024-02-13T00:00Z", "2024/03/01"),
    "thousands": CLEAN.replace("1250.25", '"1,250.25"'),
    "columns moved": "Weight,When,Callee,Caller\n" + "".join(",".join(r.split(",")[::-1]) + "\n" for r in CLEAN.splitlines()[1:]),
    "other names": CLEAN.replace("source,target,date", "wer,wen,wann"),
}  # fmt: skip


def assert_clean(graph):
    days = [datetime.fromisoformat(d).replace(tzinfo=UTC).timestamp() for d in DATES]
    assert edge_rows(graph) == sorted(
        zip(["José", "Ann Lee", "007"], ["Ann Lee", "007", "NA"], days, strict=True)
    )
    assert graph.weight[graph.time.argsort()].tolist() == [1.5, 2, 1250.25]
    assert str(graph.timeline) == "every 1mo from 2024-01-01 UTC"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(read, layout):
    graph = read(LAYOUTS[layout](CLEAN), labels=LAYOUTS[layout](LABELS))
    assert_clean(graph)
    assert label_map(graph) == {"José": "red", "Ann Lee": "bleu foncé", "007": "red"}


@pytest.mark.parametrize("value_format", VALUE_FORMATS)
def test_value_formats(read, value_format):
    assert_clean(read(VALUE_FORMATS[value_format]))


def test_gzip(read):
    assert_clean(read(gzip.compress(CLEAN.encode()), "edges.csv.gz"))


def test_other_encodings(read):
    assert_clean(read(CLEAN.encode("cp1252"), encoding="cp1252"))
    assert_clean(read(CLEAN.encode("utf-16"), encoding="utf-16"))


def test_parquet_and_dataframes(read):
    frame = pd.read_csv(io.StringIO(CLEAN), keep_default_na=False, parse_dates=["date"])
    assert_clean(read(frame.to_parquet(), "edges.parquet"))
    assert_clean(sg.read_edges(frame.astype({"source": "category"})))
    assert_clean(sg.read_edges(frame.set_index("date").tz_localize("UTC").tz_convert("Asia/Tokyo")))


def test_the_machines_time_zone_does_not_matter(read, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Pacific/Auckland")
        time.tzset()
        graphs = [read(CLEAN), read(VALUE_FORMATS["words"])]
    time.tzset()
    for graph in graphs:
        assert_clean(graph)


def test_integer_ids_that_pandas_wrote_as_floats(read):
    assert edge_rows(read("1,2.0,0\n2,10.0,0\n")) == [("1", "2", 0), ("2", "10", 0)]


def test_snap_style_text(read):
    graph = read(
        "# Undirected graph\n# Nodes: 3 Edges: 2\n# "
        "FromNodeId\tToNodeId\tTime\n1\t2\t10\n2\t3\t11\n"
    )
    assert edge_rows(graph) == [("1", "2", 10), ("2", "3", 11)]


def test_a_percent_sign_starts_a_comment(read):
    assert edge_rows(read("% konect\n1 2 1 1200000000\n")) == [("1", "2", 1.2e9)]


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7"],
        ["NA", "nan"],
        ["1e5", "100000"],
        ["0x1F", "31"],
        ["-0", "0"],
        ["#a", "1"],
        ["9007199254740993", "9007199254740992"],
        ["9999999999999999998", "9999999999999999999"],
    ],
)
def test_ids_stay_distinct_and_as_typed(read, ids):
    graph = read(
        "{},{},1\n{},{},2\n".format(*ids, *ids[::-1]), labels="id,label\n{},a\n{},b\n".format(*ids)
    )
    assert label_map(graph) == dict(zip(ids, "ab", strict=True))
    assert (graph.num_nodes, graph.num_edges) == (2, 2)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (replace_dates("05/01/2024", "03/02/2024", "01/03/2024"), {}, "line 2.*'05/01/2024'.*date_order=.dmy.* or .date_order=.mdy"),
        (replace_dates("13/01/2024", "02/13/2024", "01/03/2024"), {}, "line 3.*order of the other rows"),
        (replace_dates("2024-01-05", "2024-02-30", "2024-03-01"), {}, "line 3.*2024-02-30"),
        (replace_dates("2024-01-05", "", "2024-03-01"), {}, "line 3.*empty cell"),
        (replace_dates("2024-01-05", "today", "2024-03-01"), {}, "line 3.*today"),
        (replace_dates("10:00", "11:00", "12:00"), {}, "line 2.*`time=`"),
        (replace_dates("1", "2", "soon"), {}, "line 4.*soon"),
        ("a;b;time\n1;2;1.234\n1;3;2.500\n", {}, "line 2.*`decimal="),
        ("a,b,time\n1,2,3\n\n# note\n1,2\n4,5,6\n", {}, "line 5: 2 cells"),
        ("a,b,time\n1,2,3\n\n,2,4\n", {}, "line 4.*not a valid id"),
        ("source,target,amount\n1,2,3\n", {}, "`time=`.*amount"),
        ("source,target,date,time\n1,2,2024-01-01,10:00\n", {}, "date and time.*`time=`"),
        ("call,a,b,time\n0,1,2,3\n", {}, "`src=` and `dst=`"),
        ("1 2 3 4\n5 6 7 8\n", {}, "counted from 1"),
        ("1 2 3\n4 5 6\n", {"time": 2}, "column 2 looks like nodes"),
        ("src,dst,time\n4,5,6\n", {"time": "dst"}, "column dst looks like nodes"),
        (CLEAN, {"time": "tag"}, "no column 'tag'"),
        (CLEAN, {"time": "source", "src": "source"}, "two roles"),
        (CLEAN, {"every": "1s"}, "the limit is 1,000"),
        (CLEAN.replace(",2\n", ",-2\n"), {}, "line 3.*weight=.none"),
        (CLEAN.encode("utf-16-le").replace(b"\xe9", b"e"), {}, "is not text.*UTF-8"),
        ("José,Bo,1\n".encode("cp1252") + "José,Al,2\n".encode(), {}, "one encoding"),
        (CLEAN, {"encoding": "klingon"}, "klingon"),
        ("", {}, "no rows"),
        ("1,2,3,4\n5,6,7,8\nsrc,dst,time\n", {}, "no edges"),
        ("source,target,time\n", {}, "no edges"),
        (CLEAN, {"labels": "id,label\nZoe,red\n"}, "none of its nodes"),
        (CLEAN, {"labels": "id,label\n007,red\n007,blue\n"}, "'007' has two labels"),
        (CLEAN, {"labels": "id,city,team\n007,Oslo,red\n"}, "`label=`.*city"),
        (CLEAN, {"features": "id,fee\n007,$5\n"}, "line 2, column fee.*without a unit"),
        (CLEAN, {"features": "id,x\n007,1\n007,2\n"}, "line 3.*conflicting features"),
        ("1,1,0\n", {"src_type": "user", "dst_type": "item", "labels": "1,a\n"}, "`node_type=`"),
        ("1,1,0\n", {"src_type": "user"}, "both node types"),
    ],
)  # fmt: skip
def test_messages_name_the_cause(read, text, options, message):
    with pytest.raises(sg.InputError, match=message):
        read(text, **options)


def test_date_order_resolves_an_ambiguous_date(read):
    assert [read("1,2,05/01/2024\n", date_order=o).time[0] for o in ("dmy", "mdy")] == [
        1704412800,
        1714521600,
    ]


def test_decimal_resolves_an_ambiguous_number(read):
    assert [read("1;2;1.234\n", decimal=mark).time[0] for mark in ".,"] == [1.234, 1234]


def test_weight_none_ignores_the_weight_column(read):
    assert read(CLEAN, weight="none").weight is None


def test_missing_labels(read):
    edges = "a,b,0\nc,d,0\n"
    assert label_map(read(edges, labels="id,y\na,1.0\nb,\nc,NA\nd,2.0\n")) == {"a": "1", "d": "2"}
    assert label_map(read(edges, labels="a,EU\nb,\nc,NA\n")) == {"a": "EU", "c": "NA"}
    assert label_map(sg.read_edges(pd.DataFrame([(1, 2, 0)]), labels={1: 5, 2: None})) == {"1": "5"}


@pytest.mark.parametrize("name", ["team", "label"])
def test_the_label_column_never_becomes_a_feature(tmp_path, name):
    (people := tmp_path / "people.csv").write_text(f"id,age,{name}\n1,30,0\n2,,1\n")
    (copy := tmp_path / "copy.csv").write_text(people.read_text())
    for features in (people, copy):
        graph = sg.read_edges(
            pd.DataFrame([(1, 2, 0)]), labels=people, features=features, label=name
        )
        assert graph.features.names == ("age",)
        np.testing.assert_array_equal(graph.features.values, [[30], [np.nan]])
    labels = pd.DataFrame({"id": [1, 2], name: [0, 1]})
    assert sg.read_edges(
        pd.DataFrame([(1, 2, 0)]), labels=labels, features=copy
    ).features.names == ("age",)


def test_a_feature_may_be_called_y(read):
    assert read("1,2,0\n", labels="id,team\n1,a\n", features="id,x,y\n1,2,3\n").features.names == (
        "x",
        "y",
    )


ids = st.text("abé7 0,;\"'-.", min_size=1, max_size=5).filter(lambda s: s == s.strip())


@given(
    st.lists(st.tuples(ids, ids, st.integers(0, 40)), min_size=1, max_size=30),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_csv_module_output_round_trips(tmp_path_factory, rows, separator, newline):
    path = tmp_path_factory.mktemp("csv") / "edges.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator, lineterminator=newline).writerows(
            [("src", "dst", "time"), *rows]
        )
    assert edge_rows(sg.read_edges(path)) == sorted(rows)


@given(st.binary(max_size=60) | st.text('12a,; \t\n"#/.-', max_size=60).map(str.encode))
def test_any_bytes_give_a_graph_or_a_message(tmp_path_factory, content):
    (path := tmp_path_factory.mktemp("junk") / "edges.csv").write_bytes(content)
    try:
        assert sg.read_edges(path).num_edges > 0
    except sg.InputError as error:
        assert "edges.csv" in str(error) or "limit" in str(error)  # noqa: PT017
