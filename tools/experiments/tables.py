"""The score tables of the documentation: which models are trained on which cases."""

from typing import NamedTuple

from tools.experiments.records import Run

_SINGLE_SEED_CASES = ("tmall_60", "tmall_80")


class Column(NamedTuple):
    title: str
    case: str
    scores: str  # One or two keys of a record's scores.
    settings: str = ""  # They follow those of each row.


class ModelRow(NamedTuple):
    """The scores of one model, averaged over `seed_count` seeds."""

    label: str
    model: str
    settings: str = ""
    seed_count: int = 1
    case_prefix: str | tuple[str, ...] = ""  # Restricts the row to the cases that start with it.
    single_seed_prefix: str | tuple[str, ...] = _SINGLE_SEED_CASES  # Cases that get only seed 0.

    def list_runs(self, column: Column) -> list[Run]:
        if not column.case.startswith(self.case_prefix):
            return []
        seed_count = 1 if column.case.startswith(self.single_seed_prefix) else self.seed_count
        settings = f"{self.settings} {column.settings}".strip()
        return [Run(column.case, self.model, settings, seed) for seed in range(seed_count)]


class BaselineRow(NamedTuple):
    """The scores of a baseline, from the report of the table's first `ModelRow`."""

    label: str
    name: str


class PublishedRow(NamedTuple):
    """Scores from a publication."""

    label: str
    cells: tuple[str, ...]


class Table(NamedTuple):
    title: str
    columns: list[Column]
    rows: list[ModelRow | BaselineRow | PublishedRow]
    is_transposed: bool = False

    @property
    def model_rows(self) -> list[ModelRow]:
        return [row for row in self.rows if isinstance(row, ModelRow)]

    def list_runs(self) -> list[Run]:
        return [run for row in self.model_rows for c in self.columns for run in row.list_runs(c)]


def _create_model_rows(names: str) -> list[ModelRow]:
    return [ModelRow(f"`{name}`", name) for name in names.split()]


def _create_sweep_rows(
    model: str, key: str, values: str, seed_count: int = 1, case_prefix: str = ""
) -> list[ModelRow]:
    """Return a row for each of `values`. `*` marks the default, whose runs other tables share."""
    rows = []
    for value in values.split():
        override = "" if value.endswith("*") else f"{key}={value}"
        label = f"`{key}={value.rstrip('*')}`"
        rows.append(ModelRow(label, model, override, seed_count, case_prefix))
    return rows


def _create_f1_columns(*extra_columns: Column, case: str = "dblp_rebuilt_40") -> list[Column]:
    return [
        Column("Macro-F1", case, "macro_f1"),
        Column("Micro-F1", case, "micro_f1"),
        *extra_columns,
    ]


def _create_ablation_columns(percent: int) -> list[Column]:
    return [
        Column("DBLP", f"dblp_{percent}", "macro_f1 micro_f1"),
        Column("Tmall, 4 epochs", f"tmall_{percent}", "macro_f1 micro_f1", "epochs=4"),
    ]


def _create_ratio_columns(scores: str) -> list[Column]:
    return [
        Column(f"{name} {percent}%", f"{name.lower()}_{percent}", scores)
        for name in ("DBLP", "Tmall")
        for percent in (40, 60, 80)
    ]


def _create_published_row(label: str, cells: str) -> PublishedRow:
    return PublishedRow(label, tuple(cells.split()))


def _create_dataset_columns(scores: str) -> list[Column]:
    names = ("wikipedia", "uci", "enron")
    return [Column(f"`{name}`", f"{name}_dyglib", scores) for name in names]


_FIRING_RATE = Column("Firing rate", "dblp_rebuilt_40", "spike_rate")
_PROPAGATION = BaselineRow("Label propagation", "label_propagation")
_RECENCY = BaselineRow("Recency", "recency")
_TREES = BaselineRow("Boosted trees", "boosted_trees")
_SIGNN = ModelRow("`signn`", "signn", seed_count=3)
_PLUS = ModelRow("`signn_plus`", "signn_plus", seed_count=3)
_PLUS_HEAD = ModelRow("Its head alone", "signn_plus", "encoder=none", seed_count=3)
_EVENT = ModelRow("`signn_event`", "signn_event", seed_count=3)
_EVENT_TWIN = ModelRow("Its twin without spikes", "signn_event", "activation=none")
_EVENT_HEAD = ModelRow("Its head alone", "signn_event", "encoder=none")
_EVENTS = [_EVENT, _EVENT_TWIN, _EVENT_HEAD]
_NO_LABELS = "label_inputs=false propagation=false"
_DEEPWALK = "structure=deepwalk"
_TWO_LAYERS = "hidden=16,32"
_PEERS = "graphsage gat evolvegcn_h evolvegcn_o dyngem jodie dyrep tgat"
_REDUCED_TGAT = "structure_dims=80 structure_decay=0 epochs=10"
_OUTCOMES = ("signs", "silence", "bans", "fraud", "churn", "contagion", "noise")
_TUNED_TWIN = ModelRow(
    "Its twin without spikes, tuned",
    "signn",
    "activation=none dropout=0",
    seed_count=3,
    case_prefix=("dblp", "tmall_40"),
    single_seed_prefix="tmall",
)
_PAPER_ROWS: list[ModelRow | BaselineRow] = [
    _SIGNN._replace(label="`signn`, the paper's method"),
    _TUNED_TWIN,
    ModelRow("`mlp`, on the same features", "mlp", seed_count=3, single_seed_prefix="tmall"),
    _PROPAGATION._replace(label="Label propagation, the simple baseline"),
    _PLUS._replace(label="`signn_plus`, the default on DBLP", case_prefix="dblp"),
    _PLUS_HEAD._replace(case_prefix="dblp"),
    _EVENT._replace(label="`signn_event`, the default on Tmall", case_prefix="tmall"),
    _EVENT_HEAD._replace(case_prefix="tmall"),
]
EXPLAINED_CASES = ("signs", "silence", "churn", "contagion")

TABLES = {
    "paper_micro": Table(
        "Micro-F1, by the share of labels used",
        _create_ratio_columns("micro_f1"),
        [
            _create_published_row("SiGNN, as published", "75.4 77.0 79.2 66.4 68.2 69.6"),
            _create_published_row("DyG-WM, as published in 2026", "75.8 77.5 78.4 61.9 63.7 65.1"),
            *_PAPER_ROWS,
        ],
    ),
    "paper_macro": Table(
        "Macro-F1",
        _create_ratio_columns("macro_f1"),
        [
            _create_published_row("SiGNN, as published", "74.7 76.7 78.7 62.5 64.4 66.1"),
            *_PAPER_ROWS,
        ],
    ),
    "plus": Table(
        "`dblp_rebuilt` at 40%",
        _create_f1_columns(),
        [
            _PLUS,
            ModelRow("Its twin without spikes", "signn_plus", "activation=none", 3),
            ModelRow("Without labels as inputs", "signn_plus", "label_inputs=false", 3),
            ModelRow("Without propagation at the head", "signn_plus", "propagation=false", 3),
            ModelRow("Without either use of labels", "signn_plus", _NO_LABELS, 3),
            _PLUS_HEAD,
            _PROPAGATION,
        ],
    ),
    "event_nodes": Table(
        "`dblp_rebuilt` at 40%",
        _create_f1_columns(Column("Multiply-adds", "dblp_rebuilt_40", "dense_macs")),
        [
            *(row._replace(seed_count=3) for row in _EVENTS),
            ModelRow(f"`signn_event` with `{_NO_LABELS}`", "signn_event", _NO_LABELS, 3),
            ModelRow("That model's twin", "signn_event", f"{_NO_LABELS} activation=none", 3),
            _SIGNN,
            _PROPAGATION,
        ],
    ),
    "tgb": Table(
        "`wikipedia` under `tgb`",
        [Column("MRR", "wikipedia_tgb", "mrr"), Column("Hits@10", "wikipedia_tgb", "hits_at_10")],
        [
            *_EVENTS,
            _RECENCY,
            BaselineRow("EdgeBank", "edgebank"),
            PublishedRow("TPNet, as published", ("0.827", "")),
        ],
    ),
    "dyglib": Table(
        "AP with random / historical negatives",
        _create_dataset_columns("ap_random ap_historical"),
        [
            *_EVENTS,
            _RECENCY,
            BaselineRow("EdgeBank", "edgebank"),
            BaselineRow("EdgeBank of the latest events", "edgebank_window"),
            BaselineRow("EdgeBank of the latest interval", "edgebank_interval"),
            BaselineRow("EdgeBank of repeated pairs", "edgebank_repeats"),
            PublishedRow(
                "TPNet, as published", ("0.993 / 0.816", "0.974 / 0.863", "0.929 / 0.808")
            ),
            PublishedRow("PINT, as published", ("0.985 / 0.913", "0.965 / 0.940", "0.922 / 0.854")),
            PublishedRow(
                "DyG-Mamba, as published", ("0.991 / 0.821", "0.968 / 0.830", "0.932 / 0.774")
            ),
        ],
    ),
    "dyglib_inductive": Table(
        "AP on new nodes / with inductive negatives",
        _create_dataset_columns("ap_new_nodes ap_inductive"),
        [*_EVENTS, _RECENCY],
    ),
    "links_headline": Table(
        "Future links",
        [
            Column("`wikipedia`, MRR", "wikipedia_tgb", "mrr"),
            *(c._replace(title=f"{c.title}, AP") for c in _create_dataset_columns("ap_random")),
        ],
        [
            PublishedRow(
                "The best published: TPNet or DyG-Mamba", ("0.827", "0.993", "0.974", "0.932")
            ),
            _RECENCY._replace(label="Recency, the simple baseline"),
            _EVENT,
            _EVENT_TWIN,
            _EVENT_HEAD,
        ],
    ),
    "outcomes": Table(
        "PR-AUC / ROC-AUC",
        [Column(f"`{case}`", case, "pr_auc roc_auc") for case in _OUTCOMES],
        [*_EVENTS, _TREES, BaselineRow("Trees on the head's inputs", "informed_trees")],
        is_transposed=True,
    ),
    "amounts": Table(
        "RMSE / MAE",
        [
            Column(f"`{case}`", case, "rmse mae")
            for case in ("spending", "skewed_spending", "cdnow")
        ],
        [*_EVENTS, _TREES, BaselineRow("Each node's own past mean", "own_past_mean")],
        is_transposed=True,
    ),
    "explanations": Table(
        "`signn_event`",
        [Column(f"`{case}`", case, "explained_ratio") for case in EXPLAINED_CASES],
        [_EVENT._replace(label="The named events against random ones", seed_count=1)],
    ),
    "forecasts": Table(
        "MSE / MAE, one step ahead",
        [Column(f"`{case}`", case, "mse mae") for case in ("chickenpox", "england_covid")],
        [
            ModelRow("`blocks`", "blocks", seed_count=3),
            ModelRow("`spiking_blocks`", "spiking_blocks", seed_count=3),
            *_create_sweep_rows("blocks", "loss", "mse", seed_count=3),
            *_create_sweep_rows("blocks", "temporal", "lstm gru convlstm"),
            *_create_sweep_rows("blocks", "aggregator", "gcn gat"),
            BaselineRow("The linear model", "linear_on_8_lags"),
            BaselineRow("Persistence", "persistence"),
        ],
    ),
    "los_loop": Table(
        "`los_loop`, in miles an hour",
        [Column("RMSE", "los_loop", "rmse_in_unit"), Column("MAE", "los_loop", "mae_in_unit")],
        [
            ModelRow("`blocks`", "blocks"),
            BaselineRow("The linear model", "linear_on_12_lags"),
            BaselineRow("Persistence", "persistence"),
        ],
    ),
    "neurons": Table(
        "Macro-F1 / Micro-F1 at 40%",
        _create_ablation_columns(40),
        [
            *_create_sweep_rows("signn", "neuron", "blif* lif"),
            *_create_sweep_rows("signn", "neuron", "one_sided_blif plif if", case_prefix="dblp"),
            ModelRow("No spikes", "signn", "activation=none"),
            _PROPAGATION,
        ],
    ),
    "granularities": Table(
        "Macro-F1 / Micro-F1 at 60%",
        _create_ablation_columns(60),
        [*_create_sweep_rows("signn", "granularities", "1 2 3* 4 5"), _PROPAGATION],
    ),
    "merge": Table(
        "Macro-F1 / Micro-F1 at 40%",
        _create_ablation_columns(40),
        [*_create_sweep_rows("signn", "merge", "average* max concat attention"), _PROPAGATION],
    ),
    "aggregators": Table(
        "`signn` on `dblp_rebuilt` at 40%, 8 epochs",
        [column._replace(settings="epochs=8") for column in _create_f1_columns()],
        [*_create_sweep_rows("signn", "aggregator", "mean* sum gcn gat pool lstm"), _PROPAGATION],
    ),
    "penalty": Table(
        "`signn_plus` on `dblp_rebuilt` at 40%",
        _create_f1_columns(_FIRING_RATE),
        [
            *_create_sweep_rows("signn_plus", "spike_penalty", "0* 0.003 0.01 0.03 0.3"),
            _PROPAGATION,
        ],
    ),
    "energy": Table(
        "One pass over `dblp_rebuilt`",
        [
            Column("Multiply-adds", "dblp_rebuilt_40", "dense_macs"),
            _FIRING_RATE,
            Column("Estimated energy", "dblp_rebuilt_40", "energy_pj"),
            Column("Without spikes", "dblp_rebuilt_40", "plain_energy_pj"),
        ],
        [row._replace(seed_count=1) for row in (_SIGNN, _PLUS, _EVENT)],
    ),
    "sparse": Table(
        "`signn_event` on `uci` under `dyglib`",
        [
            Column("AP, random / historical", "uci_dyglib", "ap_random ap_historical"),
            Column("Firing rate", "uci_dyglib", "spike_rate"),
            Column("Estimated energy", "uci_dyglib", "energy_pj"),
        ],
        [
            ModelRow(
                "Two sparse layers",
                "signn_event",
                f"{_TWO_LAYERS} activation=spikes spike_penalty=25",
            ),
            ModelRow("Their twin without spikes", "signn_event", f"{_TWO_LAYERS} activation=none"),
            _EVENT._replace(label="The default, with one layer"),
            _EVENT_TWIN,
            _RECENCY,
        ],
    ),
    "peers": Table(
        "Macro-F1 / Micro-F1 at 40%",
        [Column(name, f"{name.lower()}_40", "macro_f1 micro_f1") for name in ("DBLP", "Tmall")],
        [
            _SIGNN,
            ModelRow("`spikenet`", "spikenet"),
            *(
                row._replace(case_prefix="dblp")
                for row in _create_model_rows(f"deepwalk node2vec {_PEERS}")
            ),
            ModelRow("`tgat`, reduced", "tgat", _REDUCED_TGAT, case_prefix="tmall"),
            _PROPAGATION,
        ],
    ),
    "snapshot_links": Table(
        "Links on `uci`, by snapshot",
        [
            Column("MRR", "uci_links", "mrr"),
            Column("Hits@10", "uci_links", "hits_at_10"),
            Column("AP, random", "uci_links", "ap_random"),
            Column("AP, historical", "uci_links", "ap_historical"),
        ],
        [
            *_EVENTS,
            _PLUS._replace(seed_count=1),
            _PLUS_HEAD._replace(seed_count=1),
            BaselineRow("Decayed counts", "decayed_counts"),
            BaselineRow("Seen before", "seen_before"),
            ModelRow("`jodie` with `pair_history=true`", "jodie", "pair_history=true"),
            *_create_model_rows(f"signn spikenet {_PEERS}"),
        ],
    ),
    "times": Table(
        "Event times on `uci`",
        [
            Column("MAE, days", "uci_times", "mae_days"),
            Column("Median error, hours", "uci_times", "median_error_hours"),
        ],
        [
            *_EVENTS,
            _PLUS._replace(seed_count=1),
            _PLUS_HEAD._replace(seed_count=1),
            BaselineRow("The median of all gaps", "median_gap"),
            BaselineRow("The pair's median gap", "pair_median_gap"),
        ],
    ),
    "deepwalk": Table(
        "`dblp_rebuilt` at 40%, with DeepWalk features",
        _create_f1_columns(),
        [
            ModelRow(
                "`signn`, `weight_decay=0.3`", "signn", f"{_DEEPWALK} weight_decay=0.3 fanout=2"
            ),
            ModelRow("`spikenet`", "spikenet", _DEEPWALK),
            _PROPAGATION,
        ],
    ),
}
