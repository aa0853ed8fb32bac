"""The page of `signn anomalies`. Its summary lists the flagged nodes and snapshots."""

from typing import Any

from signn_sj.analysis.anomalies import (
    BASELINE_WINDOW,
    MIN_BASELINE_SNAPSHOTS,
    MIN_FLAGGED_SCORE,
    Anomalies,
)
from signn_sj.analysis.figures import plot_anomaly_scores
from signn_sj.analysis.formatting import (
    add_time_column,
    describe_graph,
    format_count,
    format_time,
    get_start_times,
)
from signn_sj.analysis.page import Page
from signn_sj.checkpoint.storage import Json
from signn_sj.data.graph import TemporalGraph

_MAX_CARDS = 10
_MAX_NODE_ROWS = 200
_MAX_SUMMARY_SNAPSHOTS = 5
_COUNT_BASED_NOTE = (
    " This checkpoint is not a link model of signn_event, so the surprise comes from counting each "
    "node's earlier partners. For the model's own, train one with --task link."
)


def write_anomaly_page(
    page: Page, result: Anomalies, graph: TemporalGraph, is_filtered: bool, is_model_based: bool
) -> Json:
    """Write the page, and return the JSON summary. `is_filtered` means that `nodes` was given."""
    timeline = graph.timeline
    start_times = get_start_times(timeline, range(len(result.snapshots) + 1))
    starts = [format_time(timeline, time) for time in start_times]
    nodes = result.nodes.sort_values("score", ascending=False)
    page.save_tables(snapshots=result.snapshots, nodes=nodes)

    lead = _summarize_result(result, is_filtered)
    findings = _list_findings(result, starts)
    page.begin_summary(lead)
    if len(findings) > _MAX_CARDS:
        note = f"These are the {_MAX_CARDS} highest scores. The tables have the others."
        page.add_text(note, "note")
    page.add_cards(format_finding_cards(findings))
    page.add_text(describe_graph(graph) + ("" if is_model_based else _COUNT_BASED_NOTE), "note")

    page.begin_section(
        "Scores over time",
        "Each event is scored by how unlikely its two nodes were to meet, given the snapshots before "
        "its own. A score is in standard deviations above the usual of the last "
        f"{BASELINE_WINDOW} snapshots. Nothing below {MIN_FLAGGED_SCORE:.0f} is flagged, and a node "
        "must also stand out from the highest scores that are usual. The scores are about who meets "
        "whom, and not about how much traffic there is.",
    )
    top_nodes = nodes.groupby("snapshot", as_index=False)[["score", "flagged", "threshold"]].max()
    snapshots = result.snapshots.assign(threshold=MIN_FLAGGED_SCORE, start=starts[:-1])
    for name, caption, table in (
        ("nodes", "The highest score of a node", top_nodes),
        ("snapshots", "The score of the whole snapshot", snapshots),
    ):
        page.add_figure(name, caption, plot_anomaly_scores(add_time_column(timeline, table)))

    page.begin_section(
        "Nodes",
        "A node scores high if it meets more unexpected partners in one snapshot than is usual, both "
        f"for the graph and for that node. {page.directory.name}/nodes.csv has all rows. Choose "
        "nodes with --nodes.",
    )
    page.add_table(
        nodes.assign(start=nodes["snapshot"].map(snapshots["start"]))[:_MAX_NODE_ROWS],
        "node node_type start score flagged partners new_partners surprise with_whom",
    )
    page.begin_section(
        "Snapshots",
        "A snapshot scores high if many of its events are stray edges. A stray edge is an unexpected "
        "event that is neither repeated nor answered, although both of its nodes are busy with others.",
    )
    page.add_table(snapshots, "start score flagged edges stray_edges unseen_pairs")

    top_snapshots = [
        {"snapshot": t, "start": timeline.format_time(timeline.get_start(t)), "score": score}
        for t, score in snapshots["score"].dropna().nlargest(_MAX_SUMMARY_SNAPSHOTS).items()
    ]
    return {"summary": lead, "flagged": findings, "snapshots": top_snapshots} | page.write()


def format_finding_cards(findings: list[Json]) -> list[dict[str, str]]:
    """Return the labeled lines of the first findings, for both the page and the terminal."""
    return [
        {
            "Who": f"{finding['who']} (score {finding['score']:.1f})",
            "When": finding["when"],
            "With": finding["with_whom"],
            "Why": finding["why"],
        }
        for finding in findings[:_MAX_CARDS]
    ]


def _list_findings(result: Anomalies, starts: list[str]) -> list[Json]:
    """Describe each flagged snapshot and node, in descending order of `score`."""
    findings = []
    for table, describe in ((result.snapshots, _describe_snapshot), (result.nodes, _describe_node)):
        for row in table[table["flagged"]].to_dict("records"):
            t = row["snapshot"]
            period = f"{starts[t]} to {starts[t + 1]}"
            findings.append({"snapshot": t, "score": row["score"], "when": period} | describe(row))
    return sorted(findings, key=lambda finding: -finding["score"])


def _describe_snapshot(row: dict[Any, Any]) -> dict[str, str]:
    return {
        "who": "the traffic as a whole",
        "with_whom": f"above all {row['with_whom']}",
        "why": f"{row['stray_edges']:.0%} of its {format_count(row['edges'], 'event')} are single, "
        f"unexpected ones between busy nodes. {row['usual_stray_edges']:.0%} is usual.",
    }


def _describe_node(row: dict[Any, Any]) -> dict[str, str]:
    name = f"{row['node_type']}:{row['node']}" if "node_type" in row else row["node"]
    return {
        "who": f"node {name}",
        "with_whom": f"{format_count(row['partners'], 'partner')}, above all {row['with_whom']}",
        "why": f"{row['new_partners']:,} of them are new to it. A typical one had a chance of 1 in "
        f"{2 ** row['surprise']:,.0f}, where 1 in {2 ** row['usual_surprise']:,.0f} is usual.",
    }


def _summarize_result(result: Anomalies, is_filtered: bool) -> str:
    if result.snapshots["score"].isna().all():
        return (
            "The history is too short to say what is unusual. Scores need more than "
            f"{MIN_BASELINE_SNAPSHOTS + 1} snapshots with events."
        )
    flagged = result.nodes[result.nodes["flagged"]]
    node_count = len(flagged.filter(["node", "node_type"]).drop_duplicates())
    snapshot_count = int(result.snapshots["flagged"].sum())
    scope = " Only the chosen nodes are listed." if is_filtered else ""
    if not node_count + snapshot_count:
        return f"Nothing is unusual: no node and no snapshot was flagged.{scope}"
    repeats = f" ({len(flagged):,} times in all)" if len(flagged) > node_count else ""
    return (
        f"Flagged for unusual contacts: {format_count(node_count, 'node')}{repeats} and "
        f"{format_count(snapshot_count, 'whole snapshot')}.{scope}"
    )
