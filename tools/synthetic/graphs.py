"""Write a seeded synthetic graph in the file format of the paper's Tmall or Patent.

Nodes are added at a constant rate while the edges of a time step grow linearly. Degrees follow a power law,
seven edges in ten stay within a planted class, and ids are shuffled to remove memory locality.
"""

import argparse
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv


class GraphSize(NamedTuple):
    node_count: int
    edge_count: int
    step_count: int
    class_count: int
    label_count: int
    hub_degree: int = 0  # Edges to a single node, in addition to `edge_count`.

    def scale_counts(self, factor: float) -> Self:
        counts = ("node_count", "edge_count", "label_count", "hub_degree")
        return self._replace(**{name: round(getattr(self, name) * factor) for name in counts})


TMALL = GraphSize(577_314, 4_807_545, 186, 5, 81_380)
PATENT = GraphSize(2_738_012, 13_960_811, 25, 6, 2_738_012)
_HOMOPHILY = 0.7


def generate_graph(size: GraphSize, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return edges (src, dst, time from 0) in time order, and labels (node, label from 0)."""
    rng = np.random.default_rng(seed)
    progress = np.sqrt(np.arange(1, size.edge_count + 1) / size.edge_count)
    # Each edge adds at most one node, so no node is isolated.
    node_counts = np.minimum(
        np.ceil(progress * size.node_count), np.arange(2, size.edge_count + 2)
    ).astype(int)
    adds_node = np.diff(node_counts, prepend=0) > 0
    src = np.where(
        adds_node, node_counts - 1, (node_counts * rng.random(size.edge_count) ** 0.7).astype(int)
    )
    dst = (node_counts * rng.random(size.edge_count) ** 2.5).astype(int)
    same_class_dst = dst - dst % size.class_count + src % size.class_count
    dst = np.where(
        (rng.random(size.edge_count) < _HOMOPHILY) & (same_class_dst < node_counts),
        same_class_dst,
        dst,
    )
    time = np.ceil(progress * size.step_count).astype(int) - 1
    hub_edges = np.flatnonzero(adds_node)[len(np.flatnonzero(adds_node)) - size.hub_degree :]
    rows = np.sort(np.concatenate([np.arange(size.edge_count), hub_edges]))
    dst = np.where(np.diff(rows, prepend=-1) == 0, 0, dst[rows])
    ids = rng.permutation(size.node_count)
    labelled = rng.permutation(size.node_count)[: size.label_count]
    edges = pd.DataFrame({"src": ids[src[rows]], "dst": ids[dst], "time": time[rows]})
    return edges, pd.DataFrame({"node": ids[labelled], "label": labelled % size.class_count})


def write_tmall(directory: Path, edges: pd.DataFrame, labels: pd.DataFrame) -> None:
    _write_lines(directory / "tmall.txt", edges, " ")
    _write_lines(directory / "node2label.txt", labels, " ")


def write_patent(directory: Path, edges: pd.DataFrame, labels: pd.DataFrame) -> None:
    first_number = 3_000_000
    date = (1975 + edges["time"]) * 10_000 + 107
    originals = {f"original_{end}": edges[end] + first_number for end in ("src", "dst")}
    _write_lines(
        directory / "patent_edges.json", edges.assign(time=date, **originals), ", ", "[", "]"
    )
    nodes = labels[["node"]].assign(
        original=labels["node"] + first_number, date=date.iloc[0], label=labels["label"] + 1
    )
    _write_lines(directory / "patent_nodes.json", nodes.sort_values("node"), ", ", "[", "]")


def _write_lines(
    path: Path, table: pd.DataFrame, separator: str, prefix: str = "", suffix: str = ""
) -> None:
    cells = (column.cast(pa.string()) for column in pa.table(table.reset_index(drop=True)).columns)
    lines = pc.binary_join_element_wise(
        prefix, pc.binary_join_element_wise(*cells, separator), suffix, ""
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="|", quoting_style="none")
    pyarrow.csv.write_csv(pa.table({"line": lines}), path, options)


def write_features(path: Path, snapshot_count: int, node_count: int, width: int = 80) -> None:
    """Write uniform noise in the shape of the published `.npy` files."""
    array = np.lib.format.open_memmap(path, "w+", np.float32, (snapshot_count, node_count, width))
    for t, step in enumerate(array):
        np.random.default_rng(t).random(dtype=np.float32, out=step)


# Each format's size, its writer, and the number of time steps in a snapshot.
FORMATS = {"tmall": (TMALL, write_tmall, 10), "patent": (PATENT, write_patent, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=FORMATS)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument(
        "--scale", type=float, default=1.0, help="factor for the node, edge and label counts"
    )
    parser.add_argument("--classes", type=int)
    parser.add_argument("--hub", type=int, default=0, help="give one node this many neighbours")
    parser.add_argument("--features", action="store_true", help="also write a .npy of 80 columns")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    size, write, steps_per_snapshot = FORMATS[args.format]
    size = size.scale_counts(args.scale)._replace(
        class_count=args.classes or size.class_count, hub_degree=args.hub
    )
    write(args.output_directory, *generate_graph(size, args.seed))
    if args.features:
        write_features(
            args.output_directory / f"{args.format}.npy",
            -(-size.step_count // steps_per_snapshot),
            size.node_count,
        )


if __name__ == "__main__":
    main()
