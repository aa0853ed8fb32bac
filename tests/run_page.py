"""Run a page's `sh` and `python` examples in order, in a process that has not imported signn_sj."""

import multiprocessing
import re
import shlex
import sys
from unittest import mock

EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.S | re.M)
_SLOW_IMPORTS = ["torch._dynamo", "numba", "pandas", "matplotlib.pyplot", "sklearn.ensemble"]


def run_commands(code):
    from signn_sj.cli import main

    limit_trees = mock.patch("signn_sj.evaluation.baselines.trees.MAX_ROUNDS", 20)
    limit_tsne_points = mock.patch("signn_sj.analysis.spike_report.TSNE_POINTS", 100)
    with limit_trees, limit_tsne_points:
        for line in code.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert (program, main(arguments)) == ("signn", 0), line


def run_examples(page, log_path):
    sys.stderr = log_path.open("w", buffering=1, encoding="utf-8")
    assert not {"signn_sj", "dgl", "spikingjelly"} & sys.modules.keys()
    sys.modules["matplotlib"].use("agg")
    namespace = {}
    for language, code in EXAMPLE.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            run_commands(code)


def run_in_subprocess(page, log_path):
    """Return the exit code. The fork server has imported only third-party libraries."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_SLOW_IMPORTS)
    process = context.Process(target=run_examples, args=(page, log_path))
    process.start()
    process.join()
    return process.exitcode
