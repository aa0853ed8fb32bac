"""Structural rules of the package. The layer contract is in pyproject.toml."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

import signn_sj
from signn_sj.tasks import TASKS

PACKAGE = Path(signn_sj.__file__).parent


@pytest.fixture(scope="module")
def syntax_trees():
    return {
        path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text("utf-8"))
        for path in PACKAGE.rglob("*.py")
    }


def test_modules_have_no_import_cycle():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    graph = pytest.importorskip("grimp").build_graph("signn_sj", cache_dir=None)
    modules = graph.modules - {"signn_sj"}  # The root package re-exports the public API lazily.
    imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
    graphlib.TopologicalSorter(imports).prepare()  # Raises `CycleError`, which lists the cycle.


def find_violations(syntax_trees, is_violation, allowed_prefixes):
    return [
        f"{path}:{node.lineno}"
        for path, tree in syntax_trees.items()
        if not path.startswith(allowed_prefixes)
        for node in ast.walk(tree)
        if is_violation(node)
    ]


def is_task_name_comparison(node):
    if not isinstance(node, ast.Compare):
        return False
    constants = {child.value for child in ast.walk(node) if isinstance(child, ast.Constant)}
    return bool(constants & TASKS.keys()) and "task" in ast.unparse(node)


def test_only_tasks_and_migrations_compare_a_task_name(syntax_trees):
    allowed = "tasks/", "checkpoint/migrations"
    assert find_violations(syntax_trees, is_task_name_comparison, allowed) == []


def is_encoder_kind_check(node):
    if isinstance(node, ast.Attribute):
        return node.attr in ("reads_events", "snapshot_inputs", "event_inputs")
    is_type_check = isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
    return is_type_check and ast.unparse(node.args[0]).endswith("encoder")


def test_only_models_and_the_engine_check_the_kind_of_encoder(syntax_trees):
    assert find_violations(syntax_trees, is_encoder_kind_check, ("models/", "engine/")) == []


def test_class_names_are_unique(syntax_trees):
    paths_by_name = defaultdict(list)
    for path, tree in syntax_trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                paths_by_name[node.name].append(path)
    assert {name: paths for name, paths in paths_by_name.items() if len(paths) > 1} == {}
