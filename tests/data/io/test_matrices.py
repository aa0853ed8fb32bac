import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import signn_sj as sg

IDS = [907, 15, 322, 48, 5, 761, 86, 230]
WEIGHTS = np.roll(np.diag(np.arange(1, 9) / 4), 1, 1)  # A ring, one way round.
VALUES = np.arange(40).reshape(5, 8) + 0.5
MATRIX = pd.DataFrame(WEIGHTS + WEIGHTS.T + np.eye(8), IDS, IDS)
SIGNALS = pd.DataFrame(VALUES, columns=IDS)
TIMED = SIGNALS.rename_axis("time").to_csv()


def get_weighted_edges(graph):
    ends = np.stack([graph.ids[graph.src], graph.ids[graph.dst]], 1)
    pairs = ends if graph.directed else np.sort(ends)
    return sorted(zip(map(tuple, pairs.tolist()), graph.weight, strict=True))


RING = sorted((tuple(sorted((IDS[i], IDS[(i + 1) % 8]))), (i + 1) / 4) for i in range(8))
MATRIX_WITHOUT_IDS = MATRIX.to_csv(header=False, index=False)


@pytest.mark.parametrize(
    ("matrix", "signals"),
    [
        (MATRIX.to_csv(), TIMED),
        (MATRIX[::-1].to_csv(index_label="sensor"), TIMED),
        (MATRIX.replace(0, None).to_csv(sep=";", decimal=","), TIMED),
        (MATRIX.to_csv(index=False), TIMED),
        (MATRIX.assign(sensor=np.array(IDS, float)).to_csv(index=False), TIMED),
        (MATRIX.assign(sensor=IDS)[::-1].to_csv(index=False), TIMED),
        (MATRIX.to_csv().replace("\n", ",\n"), TIMED),
        (MATRIX_WITHOUT_IDS.replace("\n", ",\n"), TIMED),
        (MATRIX_WITHOUT_IDS, TIMED),
        (MATRIX_WITHOUT_IDS, SIGNALS.to_csv()),
        (MATRIX_WITHOUT_IDS, SIGNALS.to_csv(index=False)),
        (MATRIX_WITHOUT_IDS.replace(",", " "), SIGNALS.to_csv(index=False, sep="\t")),
    ],
)
def test_a_matrix_in_common_formats(matrix, signals, read):
    graph = read(matrix, signals=signals)
    assert not graph.directed
    assert get_weighted_edges(graph) == RING
    np.testing.assert_array_equal(graph.signals.values[:, graph.find(IDS), 0], VALUES)


def test_reordered_rows_of_a_matrix_whose_ids_count_from_zero(read):
    matrix = pd.DataFrame(MATRIX.to_numpy())
    signals = pd.DataFrame(VALUES).rename_axis("time").to_csv()
    assert get_weighted_edges(read(matrix[::-1].to_csv(), signals=signals)) == get_weighted_edges(
        read(matrix.to_csv(), signals=signals)
    )


def test_a_matrix_as_a_dataframe():
    assert (
        get_weighted_edges(sg.read_edges(MATRIX[::-1], signals=SIGNALS.rename_axis("time"))) == RING
    )
    assert (
        get_weighted_edges(sg.read_edges(pd.DataFrame(MATRIX.to_numpy()), signals=SIGNALS)) == RING
    )


def test_nodes_are_numbered_without_any_header(read):
    graph = read(MATRIX_WITHOUT_IDS, signals=SIGNALS.to_csv(header=False, index=False))
    assert graph.ids.tolist() == list(range(8))
    np.testing.assert_array_equal(graph.signals.values[..., 0], VALUES)


@given(arrays(float, (8, 8), elements=st.sampled_from([0, 0, 0.5, 2])), st.booleans())
def test_a_matrix_round_trips_through_its_edges(weights, is_symmetric):
    weights = weights + WEIGHTS
    weights = weights + weights.T if is_symmetric else weights
    graph = sg.read_edges(pd.DataFrame(weights, IDS, IDS), signals=SIGNALS.rename_axis("time"))
    actual = np.zeros((8, 8))
    actual[graph.src, graph.dst] = graph.weight
    actual = actual if graph.directed else actual + actual.T
    indices = graph.find(IDS)
    np.testing.assert_array_equal(actual[indices][:, indices], weights * (1 - np.eye(8)))


@pytest.mark.parametrize(
    ("matrix", "signals", "message"),
    [
        ("0,1,0\n1,0,2\n0,2,0\n", "time,0,1,2\n0,1,2,3\n", "list of edges or an adjacency matrix"),
        (MATRIX_WITHOUT_IDS, "time,node,value\n0,1,2\n", "a column for each of its 8 rows"),
        (MATRIX_WITHOUT_IDS, SIGNALS.astype(int).to_csv(index=False), "may be ids or signals"),
        (
            MATRIX_WITHOUT_IDS,
            TIMED.replace(",".join(map(str, IDS)), "1,0,2,3,4,5,6,7"),
            "order of its rows",
        ),
        (MATRIX.assign(sum=1).to_csv(), TIMED, "'sum' names only a row or only a column"),
        ((-MATRIX).to_csv(), TIMED, "is not a valid weight"),
        ((0 * MATRIX).to_csv(), TIMED, "no edges"),
    ],
)
def test_an_ambiguous_or_invalid_matrix_is_rejected(matrix, signals, message, read):
    with pytest.raises(sg.InputError, match=message):
        read(matrix, signals=signals)


def test_los_loops_files_are_the_dataset(data):
    directory = data / "los_loop"
    graph = sg.read_edges(directory / "los_adj.csv", signals=directory / "los_speed.csv")
    named = sg.load_dataset("los_loop")
    assert get_weighted_edges(graph) == get_weighted_edges(named)
    np.testing.assert_allclose(graph.signals.values, named.signals.values)
