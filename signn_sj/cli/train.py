"""`signn train`"""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from signn_sj.cli.common import CommandResult, get_read_options, get_set_options, validate_unset
from signn_sj.cli.inspect import describe_dataset, get_column_roles
from signn_sj.cli.scores import describe_scores
from signn_sj.data.io.options import CONFIRMATIONS
from signn_sj.data.io.read import open_graph
from signn_sj.errors import InputError
from signn_sj.factory import load_pretrained
from signn_sj.recipes import validate_names
from signn_sj.tasks import TASKS, default_task
from signn_sj.training import train
from signn_sj.training.seeds import summarize_seeds
from signn_sj.utils.zoo_index import CONFIG_FILE, SEED_DIRECTORY_PREFIX


def run_train(args: Namespace) -> CommandResult:
    settings = _parse_settings(args)
    task = args.task or settings.get("task")
    settings.pop("task", None)
    validate_names(args.model, task, settings)  # Fail before the slow read.
    if not args.init:
        validate_unset(args, "without --init", *CONFIRMATIONS)
    runs = _plan_runs(args)
    initial_model = load_pretrained(args.init) if args.init else None
    graph = (initial_model.read if initial_model else open_graph)(
        args.data, **get_read_options(args)
    )
    print(describe_dataset(graph), file=sys.stderr)

    if not initial_model:
        _validate_label_options(args, task or default_task(graph))

    reports = []
    for out, seed in runs.items():
        model = train(
            graph,
            args.model,
            task=task,
            out=out,
            train_ratio=args.train_ratio,
            test_from=args.test_from,
            split=args.split,
            init=initial_model,
            device=args.device,
            engine=args.engine,
            resume=args.resume,
            overwrite=args.overwrite,
            **settings | seed,
        )
        reports.append(model.report | {"seed": model.settings.seed})

    report = summarize_seeds(reports) if len(reports) > 1 else reports[0]
    scores = describe_scores(report, model.settings.model, model.task)
    return report | get_column_roles(graph), f"{scores}\nSaved in {', '.join(map(str, runs))}"


def _validate_label_options(args: Namespace, task_name: str) -> None:
    task = TASKS[task_name]
    is_read = {"labels": task.reads_node_classes}
    is_read |= dict.fromkeys(("edge_label", "edge_sign"), task.reads_edge_classes)
    unread = [name for name in is_read if not is_read[name] and getattr(args, name) != "none"]
    validate_unset(args, f"for the task {task_name}", *unread)


def _plan_runs(args: Namespace) -> dict[Path, dict[str, Any]]:
    """Map each run's output directory to its `seed` setting, if any."""
    if len(args.seed) < 2:
        return {args.out: {"seed": args.seed[0]} if args.seed else {}}
    if len(set(args.seed)) < len(args.seed):
        raise InputError("--seed has a number twice, which would give two identical runs.")
    if (args.out / CONFIG_FILE).exists():
        raise InputError(f"{args.out} holds a checkpoint. Choose another --out for several seeds.")
    return {args.out / f"{SEED_DIRECTORY_PREFIX}{seed}": {"seed": seed} for seed in args.seed}


def _parse_settings(args: Namespace) -> dict[str, Any]:
    if malformed := [item for item in args.set if "=" not in item or item.startswith("model=")]:
        raise InputError(f"--set takes settings as KEY=VALUE, not {malformed[0]!r}.")
    pairs = [item.split("=", 1) for item in args.set]
    flags = get_set_options(args, "epochs", "protocol", "horizon")
    names = [name for name, _ in pairs] + [*flags, *get_set_options(args, "task")]
    names += ["seed"] if args.seed else []
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The setting {repeated[0]} is given twice. Keep one value.")
    return dict(pairs) | flags
