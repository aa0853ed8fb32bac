"""The report's sections on spikes. The recorded columns determine which sections appear."""

from itertools import islice

import numpy as np
import pandas as pd

from signn_sj.analysis import figures, paper
from signn_sj.analysis.energy import ENERGY_COSTS, tabulate_operations
from signn_sj.analysis.formatting import add_time_column, convert_to_days
from signn_sj.analysis.neurons import NeuronCensus, learned_rates
from signn_sj.analysis.page import Page
from signn_sj.analysis.rates import SpikeCounter
from signn_sj.analysis.recording import get_recorder
from signn_sj.checkpoint.storage import Json
from signn_sj.data.graph import TemporalGraph
from signn_sj.engine.store import FeatureStore
from signn_sj.model import Model
from signn_sj.models.recording.recorder import Collector, RecordedLayer
from signn_sj.nn import BLIFNode
from signn_sj.utils.array_types import Array

TSNE_POINTS = 2500
_MAX_PLOTTED_NODES = 5
_CORRELATION_TITLES = {
    "rate_all": "the rate over all nodes",
    "rate_existing": "the rate over existing nodes",
    "existing_share": "the number of existing nodes",
}


def add_spike_sections(
    page: Page, model: Model, features: FeatureStore, traces: pd.DataFrame
) -> Json:
    """Record the whole graph once, and add the sections. Returns their main values."""
    graph = features.graph
    recorder = get_recorder(model)
    counter = SpikeCounter(recorder, features, ["snapshot", "class"])
    channel_counter = SpikeCounter(recorder, features, ["channel"])
    census = NeuronCensus(recorder)
    vectors = paper.SpikeVectors(recorder, features)
    collectors: list[Collector] = [counter.add_record, channel_counter.add_record]
    if recorder.has_regular_steps:
        collectors += [census.add_record, vectors.add_record]
    operation_counts = None
    if recorder.can_count_operations:
        operation_counts = recorder.count_operations(features, collectors)
    else:
        recorder.record_spikes(features, collectors)

    layer_columns = [recorder.stack_column, "layer"]
    summary = _add_rates(page, counter, layer_columns)
    summary |= _add_rates_over_time(page, graph, counter, layer_columns)
    _add_channels(page, model, graph, channel_counter.to_table([*layer_columns, "channel"]), census)
    _add_traces(page, graph, recorder.layers[0], traces)
    if recorder.has_regular_steps:
        summary |= _add_embeddings(page, model, graph, vectors.to_array())
    if operation_counts is not None:
        operations = tabulate_operations(recorder, operation_counts)
        summary |= _add_energy(page, recorder.layers[0], operations)
    return summary


def _add_rates(page: Page, counter: SpikeCounter, layer_columns: list[str]) -> Json:
    by_layer, by_class, overall = map(counter.to_table, (layer_columns, ["class"], []))
    steps = (
        "over the nodes that have had an edge by then. The rate over all nodes also counts the "
        "silent time before that"
        if "rate_all" in overall
        else "and it steps only when its node or its pair has an event"
    )
    page.begin_section(
        "Firing rates",
        f"The firing rate is the share of a neuron's steps at which it spikes, {steps}.",
    )
    page.save_tables(rates_by_layer=by_layer, rates_by_class=by_class, rates_by_overall=overall)
    by_class = by_class.fillna({"class": "no label"})
    for table in (by_layer, by_class) if len(by_class) > 1 else (by_layer,):
        if "negative" in table:
            table["negative_share"] = table["negative"] / table["spikes"]
        columns = "granularity memory layer class rate_existing rate_all negative_share spikes"
        page.add_table(table, columns)
    return overall.filter(like="rate_").iloc[0].to_dict()


def _add_rates_over_time(
    page: Page, graph: TemporalGraph, counter: SpikeCounter, layer_columns: list[str]
) -> Json:
    """Plot each layer's rate, or the graph's growth if there is a rate over all nodes."""
    rates = counter.to_table([*layer_columns, "snapshot"])
    if "rate_all" not in rates:
        page.save_tables(rates_by_snapshot=rates)
        figure = figures.plot_rates_over_time(add_time_column(graph.timeline, rates))
        page.add_figure("rates", "Firing rate over time", figure)
        return {}
    page.begin_section(
        "Firing and growth",
        "The paper's Figure 7 shows the firing rate following the graph's growth. A rate over all "
        "nodes rises whenever nodes join, whatever the neurons do, so the rate over existing nodes "
        "is the control. Both are of the finest granularity.",
    )
    rates = counter.to_table(["granularity", "snapshot"])
    growth = paper.tabulate_growth(graph, rates)
    correlation = paper.growth_correlation(growth)
    page.save_tables(rates_by_snapshot=rates, growth=growth, growth_correlation=correlation)
    figure = figures.plot_growth(add_time_column(graph.timeline, growth))
    page.add_figure("growth", "Firing rate and growth over time", figure)
    page.add_table(
        correlation.replace(_CORRELATION_TITLES), "degree_increment_with pearson spearman"
    )
    pearson = correlation.set_index("degree_increment_with")["pearson"]
    return {"growth_correlation": {key: None if np.isnan(r) else r for key, r in pearson.items()}}


def _add_channels(
    page: Page, model: Model, graph: TemporalGraph, rates: pd.DataFrame, census: NeuronCensus
) -> None:
    page.begin_section(
        "Channels",
        "Tau is how much of the input a step takes in, and gamma is how much of the threshold it "
        "keeps, as in the paper's Table 3. A neuron may have neither.",
    )
    learned = learned_rates(model)
    channels = learned.merge(rates, "left")
    layer_columns = [census.recorder.stack_column, "layer"]
    means = learned.groupby(layer_columns[0], as_index=False)[["tau", "gamma"]].mean()
    page.save_tables(
        rates_by_channel=rates, channels=channels, learned=learned, learned_means=means
    )
    if "time_constant" in channels:
        page.add_text("Each channel sums its spikes into a trace with a learned time constant.")
        constants, unit = convert_to_days(graph.timeline, channels["time_constant"])
        figure = figures.plot_time_constants(channels.assign(time_constant=constants), unit)
        page.add_figure("channels", "Each channel's firing rate and time constant", figure)
    else:
        page.add_figure("channels", "Each channel's firing rate", figures.plot_sorted_rates(rates))
        if learned["gamma"].notna().any():
            figure = figures.plot_learned_rates(learned)
            page.add_figure("learned", "Each channel's learned tau and gamma", figure)

    by_layer = learned.groupby(layer_columns)[["tau", "gamma"]].mean()
    if census.counts:
        neurons = census.to_table()
        totals = neurons.groupby(layer_columns).sum()
        shares = totals[["silent", "saturated"]].div(totals["nodes"], axis=0)
        page.save_tables(neurons=neurons, neuron_shares=shares.reset_index())
        page.add_text("The table has the shares of all nodes' neurons that never or always fire.")
        by_layer = by_layer.join(shares)
    page.add_table(by_layer.reset_index(), "granularity memory layer tau gamma silent saturated")


def _add_traces(
    page: Page, graph: TemporalGraph, layer: RecordedLayer, traces: pd.DataFrame
) -> None:
    neuron = layer.neuron
    if "voltage" in traces:
        moment = "before" if isinstance(neuron, BLIFNode) else "after"
        description = (
            f"the finest granularity. Its neuron is a {type(neuron).__name__}, and the voltage is "
            f"that {moment} any reset"
        )
    else:
        description = "a node's memory, with the slowest channel at the bottom"
    page.begin_section(
        "Single nodes",
        f"This is the first layer of {description}. Choose other nodes with --nodes.",
    )
    page.save_tables(traces=traces)
    first_layer = traces[traces.filter(["granularity", "layer"]).eq(1).all(axis=1)]
    id_columns = traces.filter(["node_type", "node"]).columns.tolist()
    by_node = add_time_column(graph.timeline, first_layer).groupby(id_columns)
    for i, (node_id, steps) in enumerate(islice(by_node, _MAX_PLOTTED_NODES), 1):
        page.add_subheading(f"Node {':'.join(map(str, node_id))}")
        page.add_figure(f"node_{i}", "Its spikes", figures.plot_raster(steps))
        if "trace" in steps:
            figure = figures.plot_traces(steps)
            page.add_figure(f"node_{i}_traces", "Its traces after each event", figure)
        if "voltage" in steps:
            rates = steps["spike"].abs().groupby(steps["channel"]).mean()
            channel = (rates - 0.5).abs().idxmin()  # It shows both spikes and silent steps.
            is_bidirectional = isinstance(neuron, BLIFNode) and neuron.bidirectional
            figure = figures.plot_voltage(steps[steps["channel"] == channel], is_bidirectional)
            page.add_figure(f"node_{i}_voltage", f"The voltage of its channel {channel}", figure)


def _add_embeddings(page: Page, model: Model, graph: TemporalGraph, vectors: Array) -> Json:
    from sklearn.manifold import TSNE

    part, nodes = paper.get_held_out_nodes(model, graph)
    if len(nodes) < 5 or len(set(graph.labels[model.split.nodes(graph, "train")])) < 2:
        return {}
    nodes = np.random.default_rng(0).permutation(nodes)[:TSNE_POINTS]
    page.begin_section(
        "Classes in the spikes alone",
        "As in the paper's Figure 6, each node is described by how often its last layer's neurons "
        f"fired. The table scores a linear classifier of that on the {part} nodes, in percent.",
    )
    tsne = TSNE(perplexity=min(30, len(nodes) / 4), init="random", random_state=0)
    points = tsne.fit_transform(vectors[nodes])
    labels = pd.Series(graph.classes).iloc[graph.labels[nodes]].reset_index(drop=True)
    caption = f"A t-SNE map of {len(nodes):,} {part} nodes, by class"
    page.add_figure("tsne", caption, figures.plot_classes(points, labels))
    coordinates = graph.node_table(nodes).assign(label=labels, x=points[:, 0], y=points[:, 1])
    probe = paper.linear_probe(model, graph, vectors)
    page.save_tables(tsne=coordinates, linear_probe=probe)
    page.add_table(probe, "classifier macro_f1 micro_f1")
    return {"linear_probe_micro_f1": float(probe["micro_f1"].iloc[0])}


def _add_energy(page: Page, layer: RecordedLayer, operations: pd.DataFrame) -> Json:
    page.begin_section(
        "Operations and energy",
        "The energy is an estimate for one pass of the encoder over the graph, on hardware that "
        f"skips zeros. It takes {ENERGY_COSTS.e_mac_pj} pJ for a multiply-add and "
        f"{ENERGY_COSTS.e_ac_pj} pJ for an addition. The head, memory traffic, sigmoids and "
        f"exponentials are not counted. A neuron update counts as {layer.update_cost.macs} "
        f"multiply-adds and {layer.update_cost.additions} additions. A gated spike is not binary, "
        "so it still costs a multiplication.",
    )
    if layer.trace_rate is not None:
        page.add_text("The leak of a trace is one more multiply-add.")
    page.save_tables(operations=operations)
    counts = "dense_macs nonzero_macs additions neuron_updates"
    page.add_table(operations, f"granularity memory layer energy_pj plain_energy_pj {counts}")
    return operations[["energy_pj", "plain_energy_pj"]].sum().add_prefix("estimated_").to_dict()
