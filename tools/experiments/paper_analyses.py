"""Reproduce the paper's Table 3 and Figures 6 and 7, on `signn.dblp_40` and `signn.tmall_40`.

It writes results/paper_analyses.csv, and docs/growth.png. Tmall needs 25 GB of scratch files.
"""

import argparse

import signn_sj as sg
from signn_sj import analysis
from signn_sj.analysis import figures
from signn_sj.analysis.formatting import add_time_column
from signn_sj.analysis.paper import SpikeVectors, tabulate_growth
from signn_sj.analysis.rates import SpikeCounter
from signn_sj.analysis.recording import get_recorder
from tools.experiments import records

_PUBLISHED = {
    "signn.dblp_40": {"tau": "0.55, 0.57, 0.58", "gamma": "0.76, 0.69, 0.73"},
    "signn.tmall_40": {"tau": "0.65, 0.66, 0.65", "gamma": "0.58, 0.46, 0.43"},
}
_PLOTTED_CHECKPOINT = "signn.dblp_40"
_RATE_AXES = ["granularity", "snapshot"]
_CORRELATES = {
    "rate_all": "the firing rate over all nodes",
    "existing_share": "the number of existing nodes",
    "rate_existing": "the firing rate over existing nodes",
}


def analyze_checkpoint(name: str) -> dict[str, str]:
    """Return the table's cells by row label. Both figures share one pass over all nodes."""
    model = sg.load_pretrained(name)
    graph = model.read()
    cells = {}
    means = analysis.learned_rates(model).groupby("granularity").mean()
    for rate, published in _PUBLISHED[name].items():
        measured = ", ".join(f"{mean:.2f}" for mean in means[rate])
        cells[f"Table 3: the mean {rate} of each granularity"] = measured
        cells[f"The paper's {rate}"] = published

    recorder, features = get_recorder(model), model.features(graph)
    counter = SpikeCounter(recorder, features, _RATE_AXES)
    vectors = SpikeVectors(recorder, features)
    recorder.record_spikes(features, [counter.add_record, vectors.add_record])

    growth = tabulate_growth(features.graph, counter.to_table(_RATE_AXES))
    pearson = analysis.growth_correlation(growth).set_index("degree_increment_with")["pearson"]
    for column, description in _CORRELATES.items():
        cells[f"Figure 7: Pearson's r of growth and {description}"] = f"{pearson[column]:.2f}"
    if name == _PLOTTED_CHECKPOINT:
        figure = figures.plot_growth(add_time_column(graph.timeline, growth))
        figure.savefig(records.ROOT / "docs/growth.png", dpi=110)

    probe = analysis.linear_probe(model, graph, vectors.to_array())
    for classifier, score in zip(probe["classifier"], probe["micro_f1"], strict=True):
        cells[f"Figure 6: Micro-F1 of the {classifier}"] = f"{score:.1f}"
    return cells


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    columns = [analyze_checkpoint(name) for name in _PUBLISHED]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    header = ["Analysis", *(f"`{name}`" for name in _PUBLISHED)]
    records.report_table("paper_analyses", [header, *rows])


if __name__ == "__main__":
    main()
