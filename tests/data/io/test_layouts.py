"""Published layouts need no options, and an ambiguous file raises an error that names one."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import signn_sj as sg
from tests.helpers import edge_rows, label_map, signn, signn_json

RNG = np.random.default_rng(0)
SRC, DST = RNG.integers(1, 13, (2, 90))
TIME = 7000 + 20 * np.arange(90)


def format_rows(pattern, header="", time=TIME, src=SRC, dst=DST):
    rows = zip(src, dst, time, strict=True)
    cells = (
        {"s": s, "d": d, "t": t, "n": n, "m": n + 1, "r": 1 + n * 7 % 5}
        for n, (s, d, t) in enumerate(rows)
    )
    return header + "".join(pattern.format(**row) + "\n" for row in cells)


def get_expected_rows(time=TIME):
    return sorted(zip(map(str, SRC), map(str, DST), time.tolist(), strict=True))


UNTYPED_LAYOUTS = {
    "SNAP": format_rows("{s} {d} {t}"),
    "SNAP, named": format_rows("{s}\t{d}\tx{n}\t{t}", "SOURCE_SUBREDDIT\tTARGET_SUBREDDIT\tPOST_ID\tTIMESTAMP\n"),
    "KONECT": format_rows("{s} {d}  1 {t}", "% sym positive\n% 90 12 12\n"),
    "Network Repository": format_rows("{s} {d}\t1 {t}"),
    "SocioPatterns": format_rows("{t} {s} {d}"),
    "SocioPatterns, with classes": format_rows("{t}\t{s}\t{d}\t3B\t4A"),
    "SocioPatterns, named": format_rows("{t},{s},{d}", "t,i,j\n"),
    "SocioPatterns, with days": format_rows("{n},{t},22,{s},{d}", ",contact_time,day,id1,id2\n"),
    "DyGLib": format_rows("{n},{s},{d},{t}.0,0.0,{m}", ",u,i,ts,label,idx\n"),
    "TGB": format_rows("{t},{s},{d},AB1,", "day,src,dst,callsign,typecode\n"),
    "TGB, relations": format_rows("{t},{s},{d},{r}", "ts,head,tail,relation_type\n"),
    "TGB, trade": format_rows("{t},{s},{d},0.5", "year,nation,trading nation,weight\n"),
    "R": format_rows('"{m}" {s} {d} {t}', '"src" "dst" "time"\n'),
    "pandas, no names": format_rows("{n},{s},{d},{t}", ",0,1,2\n"),
    "two roles": format_rows("{s},{d},{t}", "winner_id,loser_id,time\n"),
    "ends moved": format_rows("{d},{t},{s},x", "to_account,time,from_account,memo\n"),
    "floats joined": format_rows("{s},{d},{t}", "src,dst,time\n", TIME[:45], SRC[:45], DST[:45]) + format_rows("{s}.0,{d},{t}", "", TIME[45:], SRC[45:], DST[45:]),
}  # fmt: skip
BIPARTITE_LAYOUTS = {
    "JODIE": (format_rows("{s},{d},{t},0,0.5,0.1,0.2", "user_id,item_id,timestamp,state_label,comma_separated_list_of_features\n"), "user", "item"),
    "JODIE, one more": (format_rows("{s},{d},{t},0,0.5,0.1", "user_id,item_id,timestamp,state_label,features\n"), "user", "item"),
    "KONECT": (format_rows("{s} {d} 1 {t}", "% bip unweighted\n"), "left", "right"),
    "MovieLens": (format_rows("{s},{d},{r},{t}", "userId,movieId,rating,timestamp\n"), "user", "movie"),
    "MovieLens, tags": (format_rows("{s},{d},dark,{t}", "userId,movieId,tag,timestamp\n"), "user", "movie"),
    "MovieLens, colons": (format_rows("{s}::{d}::{r}::{t}"), "user", "movie"),
    "TGB": (format_rows("{t},{s},{d},7,-1", "ts,user,subreddit,num_words,score\n"), "user", "subreddit"),
    "SNAP's MOOC": (format_rows("{n}\t{s}\t{d}\t{t}", "ACTIONID\tUSERID\tTARGETID\tTIMESTAMP\n"), "user", "target"),
    "a shop": (format_rows("{t};{s};{d}", "Time;Customer ID;Product ID\n"), "customer", "product"),
}  # fmt: skip


@pytest.mark.parametrize("name", UNTYPED_LAYOUTS)
def test_layouts_with_one_node_type(read, name):
    graph = read(UNTYPED_LAYOUTS[name])
    assert (edge_rows(graph), graph.num_nodes) == (get_expected_rows(), 12)


@pytest.mark.parametrize("name", BIPARTITE_LAYOUTS)
def test_layouts_with_two_node_types(read, name):
    text, *types = BIPARTITE_LAYOUTS[name]
    graph = read(text)
    assert (edge_rows(graph), graph.num_nodes) == (get_expected_rows(), 24)
    assert [graph.node_types[graph.node_type[end[0]]] for end in (graph.src, graph.dst)] == types
    assert read(text, src_type="none").num_nodes == 12


def test_konect_declares_its_direction_and_weights(read):
    text = format_rows("{s} {d} {r} {t}", "% asym posweighted\n")
    assert (read(text).directed, read(text).weight.max()) == (True, 5)
    overridden = read(text, directed=False, weight="none")
    assert (overridden.directed, overridden.weight) == (False, None)


@pytest.mark.parametrize("start", [2 * 10**8, 95 * 10**7, 21 * 10**8, 9 * 10**11, 17 * 10**14])
def test_unix_times_of_any_decade_and_unit_are_found_unsorted(read, start):
    time = start + RNG.permutation(90) * (start // 10**4)
    assert edge_rows(read(format_rows("{s} {d} {r}.25 {t}", time=time))) == get_expected_rows(time)


@given(st.integers(0, 2**16), st.sampled_from([(0, 1, 2), (2, 0, 1)]), st.sampled_from([0, 1, 2, None]), st.sampled_from([1, 20, 10**9]))  # fmt: skip
def test_without_a_header_the_time_column_is_correct_or_ambiguous(seed, order, sorted_by, start):
    rng = np.random.default_rng(seed)
    nodes, rows = rng.integers(5, 300), rng.integers(30, 600)
    frame = pd.DataFrame(rng.integers(nodes, size=(rows, 2)))
    frame[2] = start + rng.integers(rng.integers(8, 10**5), size=rows)
    if order[0] == 2 or sorted_by is not None:  # Those who write the time first sort by it.
        frame = frame.sort_values(2 if order[0] == 2 else sorted_by)
    try:
        graph = sg.read_edges(pd.DataFrame(frame[list(order)].to_numpy()))
    except sg.InputError as error:
        assert "`time=" in str(error)  # noqa: PT017
    else:
        assert graph.time.tolist() == frame[2].tolist()


SEPARATE_ID_RANGES = {
    "src": np.arange(300) % 25,
    "dst": RNG.permutation(300) % 60,
    "time": 10**9 + np.arange(300),
}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_rows("{s}\t{d}\t{r}\t{t}"), "two node types.*src_type"),
        (format_rows("{s} {d} {t}", **SEPARATE_ID_RANGES), "two node types.*src_type"),
        (format_rows("{s},{d},{t}", "doctor_id,ward_id,time\n"), "two node types.*src_type"),
        (format_rows("{s} {d} {r}"), "ratings or weights.*`time=3`"),
        (format_rows("{n} {s} {d} {t}"), "`time=`, `src=` and `dst=`"),
        (format_rows("{s} {r}00 {d} {t}"), "`src=` and `dst=`"),
        (format_rows("{s},{d},{t},0.5", "src,dst,time\n", src=RNG.permutation(90)), "3 names for 4 columns"),
        (format_rows("{s},{d},{s},{t}", "userID,artistID,tagID,timestamp\n"), "userID and artistID, or"),
        (format_rows("{s},{d},{r},2024-01-0{r}", "src,dst,time,created\n"), "time and created could each"),
        (format_rows("{s},{d},2020,{r},{n}", "src,dst,year,month,day\n"), "year and month and day could"),
        (format_rows("{s},{d},{t}", "u,i,ts\n", **SEPARATE_ID_RANGES), "two node types.*src_type"),
        (format_rows("{s} {d} 2024-01-05 10:00", "src dst time\n"), "dates contain the separator"),
        ("src,dst,time\n1,2,1\n2,NULL,2\n", "id NULL is a null marker"),
        ("src,dst,time\n1,2,1600000000\n2,3,1600000001000\n", "line 3.*different units"),
        (format_rows("{s} {d} 1", "% sym unweighted\n"), "has none"),
        (format_rows("{s} {d} -1 {t}", "% sym dynamic\n"), "removes an edge"),
        ("src,dst,time\nann,17,1\n17.0,bo,2\n", "'17' and '17.0' may be one node"),
        ("src,dst,time\nzo\u00eb,bo,1\nzoe\u0308,bo,2\n", "may be one node"),
        ("src,dst,time\n12,1.23457E+11,1\n", "spreadsheet has rounded"),
        ('src,dst,time\na,b,1\nc,"d,2\ne,f",3\n', "line 3.*quote"),
        ('src,dst,time,note\na,b,1,ok\nc,d,2,"5 inch\ne,f,3,fine\ng,h,4,6"\n', "line 3.*quote"),
    ],
    ids=lambda text: text[:30],
)  # fmt: skip
def test_ambiguous_files_are_rejected(read, text, message):
    with pytest.raises(sg.InputError, match=message):
        read(text)


@pytest.mark.parametrize("header", ["", "tag1,tag2,year\n"])
def test_ids_that_read_like_a_header_are_ids(read, header):
    graph = read(header + "cat,dog,2001\nvideo,game,2002\nuser,item,2003\nsky,sun,2004\n")
    assert (graph.num_edges, graph.typed) == (4, False)


def test_reciprocal_ratings_have_one_node_type(read):
    src, dst = np.arange(100), np.arange(100) + 1
    text = format_rows(
        "{s},{d},{r},{t}", "", 10**9 + np.arange(200), np.r_[src, dst], np.r_[dst, src]
    )
    assert read(text).num_nodes == 101


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        ("user_id,group\n1,a\n2,b\n", "user"),
        ("Item,group\n1,a\n2,b\n", "item"),
        ("node,label\n1,a\n3,b\n", "item"),
        ("node,label\n1,a\n2,b\n", "user"),
    ],
)
def test_a_label_file_finds_its_node_type(read, labels, kind):
    graph = read("user,item,time\n1,1,0\n2,2,0\n1,3,1\n", labels=labels)
    assert {graph.node_types[t] for t in graph.node_type[graph.labels >= 0]} == {kind}


@pytest.mark.parametrize("header", ["von,nach", "road_a,road_b"])
def test_an_unknown_header_above_untimed_edges_is_no_edge(read, header):
    graph = read(f"{header}\nelm,oak\noak,fir\n", signals="time,elm,oak\n0,1,2\n1,2,3\n")
    assert sorted(graph.ids) == ["elm", "fir", "oak"]


def test_a_row_that_begins_every_snapshot_file_is_rejected(tmp_path):
    for day, edge in enumerate(["elm,oak", "oak,fir"]):
        (tmp_path / f"day{day}.csv").write_text(f"von,nach\n{edge}\n")
    with pytest.raises(sg.InputError, match="begins with von and nach"):
        sg.read_edges(tmp_path)
    assert [sg.read_edges(tmp_path, src=a, dst=b).num_nodes for a, b in (("von", "nach"), (1, 2))] == [3, 5]  # fmt: skip


def test_inspect_shows_each_columns_role(tmp_path):
    (edges := tmp_path / "e.csv").write_text(BIPARTITE_LAYOUTS["MovieLens"][0])
    (labels := tmp_path / "l.csv").write_text("userId,name,label\n1,x,a\n2,y,b\n")
    summary = signn_json("inspect", edges, "--labels", labels)
    assert summary["columns"] == {"userId": "src", "movieId": "dst", "rating": "ignored", "timestamp": "time"}  # fmt: skip
    assert summary["label_columns"] == {"userId": "node", "name": "ignored", "label": "label"}


def test_train_shows_each_columns_role(tmp_path):
    (edges := tmp_path / "e.csv").write_text(BIPARTITE_LAYOUTS["MovieLens"][0])
    train = ("train", edges, "--out", tmp_path / "run", "--epochs", 1, "--set", "encoder=none")
    assert "src = userId; dst = movieId; time = timestamp; ignored: rating" in signn(*train)[2]


def test_ids_that_differ_in_letter_case_are_distinct_and_reported(read, tmp_path):
    assert label_map(read("Ann,ann,0\n", labels="Ann,a\nann,b\n")) == {"Ann": "a", "ann": "b"}
    assert "'Ann' and 'ann' are two nodes" in signn("inspect", tmp_path / "edges.csv")[1]


def test_a_label_id_in_another_letter_case_is_rejected(read):
    with pytest.raises(sg.InputError, match="'BO' where the edges have 'Bo'"):
        read("Ann,Bo,0\n", labels="Ann,a\nBO,b\n")


def test_the_shared_wikipedia_and_enron_files_need_no_options(data):
    graphs = [
        sg.read_edges(data / name) for name in ("wikipedia/wikipedia.csv", "enron/ml_enron.csv")
    ]
    assert [(g.num_nodes, g.num_edges) for g in graphs] == [(9227, 157474), (184, 125235)]


ENTITIES = RNG.integers(30, size=(2, 90)) + np.array([[100], [500]])
PAIRS = np.indices((5, 5)).reshape(2, -1) + 70
SHIFTED = {"src": 40 + np.arange(200) % 14, "dst": 48 + RNG.permutation(200) % 13}


@pytest.mark.parametrize(
    ("text", "advice", "node_count"),
    [
        (format_rows("e{s} r{r} e{d} {t}", src=ENTITIES[0], dst=ENTITIES[1]), {"src": 1, "dst": 3}, len(np.unique(ENTITIES))),
        (format_rows("{s},{d},{t}.5", time=RNG.permutation(900)[:25], src=PAIRS[0], dst=PAIRS[1]), {"time": 3}, 5),
        (format_rows("{s},{t},{n}.99", "member,time,total\n"), {"src": "member", "dst": "none"}, 12),
        (format_rows("{s},{d},{t}", time=10**9 + np.arange(200), **SHIFTED), {"src_type": "user", "dst_type": "item"}, 27),
    ],
    ids=["quadruples", "distances", "one node", "two kinds"],
)  # fmt: skip
def test_the_options_that_an_error_suggests_resolve_it(read, text, advice, node_count):
    with pytest.raises(sg.InputError) as error:
        read(text)
    assert all(
        f"`{name}={value}`" in str(error.value).replace('"', "") for name, value in advice.items()
    )
    assert read(text, **advice).num_nodes == node_count
